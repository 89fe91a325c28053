//! Servers in Hetzner Cloud.

mod actions;
mod api;
mod assets;
mod catalog;
mod checks;
mod machine;
mod mark;
mod media;
mod public_iso;
mod rejection;
mod rules;
mod servers;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use async_trait::async_trait;
use ipnet::Ipv4Net;
use tokio::sync::Mutex;
use uuid::Uuid;

use actions::Action;
use api::Api;
use catalog::Catalog;
use media::Medium;
use public_iso::Releases;
use servers::Servers;

use super::batcher::Batcher;
use butler_model::{Asset, Claim, Identity, NodeName, Placement};
use butler_ports::{ExtraDisk, MachineOrder, MachineStatus, PortError, Presence, Provider, Result};
use butler_spec::{self as spec, Endpoint, Spec};

pub struct Hetzner {
    api: Api,
    settings: spec::Hetzner,
    subnet: Ipv4Net,
    balancer_type: String,
    releases: Releases,
    numbers: BTreeMap<NodeName, u32>,
    catalog: Catalog,
    /// By architecture.
    media: Mutex<BTreeMap<String, Medium>>,
    servers: Servers,
    actions: Batcher<u64, Action>,
    /// Of the network, the firewall and each placement group, which every new server names.
    ids: Mutex<BTreeMap<String, u64>>,
}

impl Hetzner {
    /// Reads the token and the CA file.
    pub fn new(settings: &spec::Hetzner, spec: &Spec) -> Result<Self> {
        let network = &spec.network;
        let (Some(subnet), Endpoint::LoadBalancer { load_balancer }) =
            (network.subnet, &network.endpoint)
        else {
            return Err(PortError::refused(
                "the cluster was not brought up on Hetzner",
                "put the provider back in the file as it was",
            ));
        };
        Ok(Self {
            api: Api::new(settings)?,
            settings: settings.clone(),
            subnet,
            balancer_type: load_balancer.r#type.clone(),
            releases: Releases::of(spec),
            numbers: (spec.pools.iter())
                .flat_map(|pool| pool.nodes.iter().map(|it| it.name.clone()).zip(1..))
                .collect(),
            catalog: Catalog::default(),
            media: Mutex::default(),
            servers: Servers::new(),
            actions: Batcher::new(),
            ids: Mutex::default(),
        })
    }

    fn location_for(&self, ordinal: usize) -> Result<&String> {
        let location = self.settings.locations.iter().cycle().nth(ordinal);
        location.ok_or_else(|| PortError::refused("there is no location", "fill in `locations`"))
    }
}

#[async_trait]
impl Provider for Hetzner {
    fn concurrency(&self) -> usize {
        self.settings.concurrency
    }

    /// A server keeps its public address for life, and no other machine can take it.
    fn sets_uuid(&self) -> bool {
        false
    }

    async fn marked(&self, cluster: &str) -> Result<Vec<Claim>> {
        let servers = self.servers.named(&self.api, cluster).await?;
        let claims = servers.iter().filter_map(|it| mark::claim(&it.labels));
        Ok(claims.collect())
    }

    async fn assets(&self, cluster: &Identity) -> Result<Vec<Asset>> {
        Ok(assets::of(cluster))
    }

    async fn observe_asset(&self, asset: &Asset) -> Result<Presence> {
        self.presence(asset).await
    }

    async fn create_asset(&self, asset: &Asset) -> Result<()> {
        self.build(asset).await
    }

    async fn delete_asset(&self, asset: &Asset) -> Result<()> {
        self.remove(asset).await
    }

    /// Hetzner numbers a server only when it makes it, so a place is a label of our own choosing.
    async fn place(&self, ordinal: usize, _: &BTreeSet<String>) -> Result<Placement> {
        self.zone().await?;
        let [.., a, b, c, d, e, f] = Uuid::new_v4().into_bytes();
        Ok(Placement {
            id: hex::encode([a, b, c, d, e, f]),
            host: self.location_for(ordinal)?.clone(),
        })
    }

    async fn observe(&self, claim: &Claim) -> Result<MachineStatus> {
        let Some(server) = self.servers.recent(&self.api, claim).await? else {
            return Ok(MachineStatus::Absent);
        };
        let busy = |how| MachineStatus::Busy(format!("server {} is {how}", server.id));
        Ok(match server.status.as_str() {
            "running" => MachineStatus::On,
            "off" if server.locked => busy("locked"),
            "off" => MachineStatus::Off,
            other => busy(other),
        })
    }

    async fn create(&self, claim: &Claim, order: &MachineOrder) -> Result<()> {
        self.order(claim, order).await
    }

    async fn power_on(&self, claim: &Claim) -> Result<()> {
        self.start(claim).await
    }

    async fn power_off(&self, claim: &Claim) -> Result<()> {
        self.stop(claim).await
    }

    /// Hetzner detaches the Volumes of a server that is deleted, and keeps them.
    async fn extra_disks(&self, _: &Claim) -> Result<Vec<ExtraDisk>> {
        Ok(Vec::new())
    }

    async fn delete(&self, claim: &Claim) -> Result<()> {
        self.discard(claim).await
    }

    async fn addresses(&self, claim: &Claim) -> Result<Vec<Ipv4Addr>> {
        let server = self.servers.recent(&self.api, claim).await?;
        Ok(Vec::from_iter(server.and_then(|it| it.public_address())))
    }

    async fn private_address(&self, claim: &Claim) -> Result<Option<Ipv4Addr>> {
        let server = self.servers.recent(&self.api, claim).await?;
        let address = server.and_then(|server| self.address_in_network(&server));
        address.map(Some).ok_or_else(|| {
            PortError::Unavailable(format!(
                "it has no address in {}; butler attaches a server that is switched off",
                self.subnet
            ))
        })
    }

    async fn eject(&self, claim: &Claim) -> Result<()> {
        self.detach_iso(claim).await
    }
}
