//! Virtual machines under libvirt and QEMU, through `virsh`.

mod assets;
mod checks;
mod definition;
mod distro;
mod domain;
mod host;
mod image;
mod machine;
mod network;
mod pool;
mod routes;
mod seed;
mod storage;
mod virsh;
mod xml;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use async_trait::async_trait;
use uuid::Uuid;

use assets::Part;
use domain::Domain;
use image::Image;
use virsh::Virsh;

use butler_model::{Asset, Claim, Identity, Placement};
use butler_ports::{ExtraDisk, MachineOrder, MachineStatus, Presence, Provider, Result};
use butler_spec::{self as spec, Spec};

/// More would only compete for the host's disk and cores.
const CONCURRENCY: usize = 4;

pub struct Libvirt {
    virsh: Virsh,
    settings: spec::Libvirt,
    addressing: spec::Network,
    image: Image,
}

impl Libvirt {
    /// `notify` hears how far a download has come.
    pub fn new(settings: &spec::Libvirt, spec: &Spec, notify: fn(&str)) -> Result<Self> {
        Ok(Self {
            virsh: Virsh::new(&settings.uri)?,
            settings: settings.clone(),
            addressing: spec.network.clone(),
            image: Image::new(settings, spec, notify),
        })
    }

    fn pool_name(&self, cluster: &Identity) -> String {
        (self.settings.pool.clone()).unwrap_or_else(|| own_name(&cluster.name))
    }
}

/// Of a cluster's own network, and of its own pool. The UUID of each is the cluster's id.
fn own_name(cluster: &str) -> String {
    format!("butler-{cluster}")
}

#[async_trait]
impl Provider for Libvirt {
    fn concurrency(&self) -> usize {
        CONCURRENCY
    }

    async fn marked(&self, cluster: &str) -> Result<Vec<Claim>> {
        let domains = Domain::all(&self.virsh).await?;
        let claims = domains.iter().filter_map(Domain::claim);
        Ok(claims.filter(|it| it.cluster.name == cluster).collect())
    }

    async fn assets(&self, cluster: &Identity) -> Result<Vec<Asset>> {
        Ok(self.assets_of(cluster))
    }

    async fn observe_asset(&self, asset: &Asset) -> Result<Presence> {
        self.presence(Part::of(asset)?).await
    }

    async fn create_asset(&self, asset: &Asset) -> Result<()> {
        self.build(Part::of(asset)?).await
    }

    async fn delete_asset(&self, asset: &Asset) -> Result<()> {
        self.remove(Part::of(asset)?).await
    }

    async fn other_user(&self, asset: &Asset) -> Result<Option<String>> {
        self.user_of(Part::of(asset)?).await
    }

    /// libvirt deduplicates on a domain's name and UUID, so a place is only a label.
    async fn place(&self, _: usize, _: &BTreeSet<String>) -> Result<Placement> {
        let [.., a, b, c, d, e, f] = Uuid::new_v4().into_bytes();
        Ok(Placement {
            id: hex::encode([a, b, c, d, e, f]),
            host: self.virsh.host().to_owned(),
        })
    }

    async fn observe(&self, claim: &Claim) -> Result<MachineStatus> {
        self.status(claim).await
    }

    async fn create(&self, claim: &Claim, order: &MachineOrder) -> Result<()> {
        self.define(claim, order).await
    }

    async fn power_on(&self, claim: &Claim) -> Result<()> {
        self.start(claim).await
    }

    async fn power_off(&self, claim: &Claim) -> Result<()> {
        self.stop(claim).await
    }

    /// Of a domain's volumes, only the disk and the seed that butler made are deleted.
    async fn extra_disks(&self, _: &Claim) -> Result<Vec<ExtraDisk>> {
        Ok(Vec::new())
    }

    async fn delete(&self, claim: &Claim) -> Result<()> {
        self.undefine(claim).await
    }

    async fn addresses(&self, claim: &Claim) -> Result<Vec<Ipv4Addr>> {
        self.reported_addresses(claim).await
    }
}
