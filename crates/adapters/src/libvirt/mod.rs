//! Virtual machines under libvirt and QEMU, through `virsh`.

mod assets;
mod board;
mod bridge;
mod checks;
mod definition;
mod devices;
mod distro;
mod domain;
mod hardware;
mod host;
mod image;
mod machine;
mod network;
mod pool;
mod power;
mod refit;
mod routes;
mod seed;
mod storage;
mod virsh;
mod volumes;
mod xml;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use url::Url;
use uuid::Uuid;

use assets::Part;
use domain::Domain;
use image::Image;
use virsh::Virsh;

use butler_model::{Asset, Claim, Identity, NodeName, Placement};
use butler_ports::{
    ExtraDisk, Hypervisor, MachineOrder, MachineStatus, PortError, Presence, Provider, Result,
};
use butler_spec::{self as spec, Card, Machine, Spec};

/// More would only compete for the host's disk and cores.
const CONCURRENCY: usize = 4;

pub struct Libvirt {
    virsh: Virsh,
    settings: spec::Libvirt,
    addressing: spec::Network,
    images: Vec<Image>,
    /// The pools that machines and disks name as their `storage`.
    storages: BTreeSet<String>,
    /// How long a guest may take to shut down.
    shutdown_grace: Duration,
    /// The pool of each folder that a disk has been seen in, if it has one.
    pools_by_folder: Mutex<BTreeMap<String, Option<String>>>,
}

impl Libvirt {
    /// `notify` hears how far a download has come.
    pub fn new(settings: &spec::Libvirt, spec: &Spec, notify: fn(&str)) -> Result<Self> {
        let storages = spec.profiles().map(|it| &it.machine).flat_map(|machine| {
            let of_disks = machine.extra_disks.iter().map(|it| &it.storage);
            of_disks.chain([&machine.storage]).flatten().cloned()
        });
        Ok(Self {
            virsh: Virsh::new(&settings.uri)?,
            settings: settings.clone(),
            addressing: spec.network.clone(),
            images: Image::all(settings, spec, notify),
            storages: storages.collect(),
            // The rest of the step's time is for the disks and the start.
            shutdown_grace: spec.timeouts.machine.0 / 4,
            pools_by_folder: Mutex::default(),
        })
    }

    fn pool_name(&self, cluster: &Identity) -> String {
        (self.settings.pool.clone()).unwrap_or_else(|| own_name(&cluster.name))
    }

    fn other_pools(&self, cluster: &Identity) -> impl Iterator<Item = &String> {
        let usual = self.pool_name(cluster);
        self.storages.iter().filter(move |it| **it != usual)
    }

    fn image_at(&self, ordered: &Url) -> Result<&Image> {
        let image = self.images.iter().find(|it| it.stands_for(ordered));
        image.ok_or_else(|| {
            let cause = format!("{ordered} is no image that the file now names");
            PortError::refused(cause, "put back the node's extensions and `talos.version`")
        })
    }
}

/// Of a cluster's own network, and of its own pool. The UUID of each is the cluster's id.
fn own_name(cluster: &str) -> String {
    format!("butler-{cluster}")
}

/// All clusters on a host share one space of names. A name that the file gives a node is qualified
/// with a dot, which no cluster's or node's name has.
fn domain_name(cluster: &str, node: &NodeName) -> String {
    let rest = (node.as_str().strip_prefix(cluster)).and_then(|it| it.strip_prefix('-'));
    match rest.and_then(|it| it.rsplit_once('-')) {
        Some((_pool, number)) if number.parse::<u32>().is_ok() => node.to_string(),
        _ => format!("{cluster}.{node}"),
    }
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

    fn hypervisor(&self) -> Option<&dyn Hypervisor> {
        Some(self)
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

    /// Of a domain's volumes, only those that butler made are deleted.
    async fn extra_disks(&self, claim: &Claim) -> Result<Vec<ExtraDisk>> {
        self.data_volumes(claim).await
    }

    async fn delete(&self, claim: &Claim) -> Result<()> {
        self.undefine(claim).await
    }

    async fn addresses(&self, claim: &Claim) -> Result<Vec<Ipv4Addr>> {
        self.reported_addresses(claim).await
    }
}

#[async_trait]
impl Hypervisor for Libvirt {
    fn usual_card(&self) -> Card {
        Card {
            bridge: self.settings.bridge.clone(),
            ..Card::default()
        }
    }

    async fn hardware(&self, claim: &Claim) -> Result<Machine> {
        self.read_hardware(claim).await
    }

    async fn check_refit(&self, claim: &Claim, wanted: &Machine) -> Result<()> {
        self.require_refittable(claim, wanted).await
    }

    async fn shut_down(&self, claim: &Claim) -> Result<()> {
        self.wind_down(claim).await
    }

    async fn refit(&self, claim: &Claim, wanted: &Machine) -> Result<()> {
        self.redefine(claim, wanted).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_numbered_node_of_the_cluster_lends_its_domain_its_bare_name() {
        for (cluster, node, domain) in [
            ("lab", "lab-big-disks-12", "lab-big-disks-12"),
            ("lab", "hermes", "lab.hermes"),
            ("lab", "worker-1", "lab.worker-1"),
            ("lab", "lab-2-hermes", "lab.lab-2-hermes"),
            ("lab-2", "hermes", "lab-2.hermes"),
            ("la", "lab-cp-1", "la.lab-cp-1"),
        ] {
            assert_eq!(domain_name(cluster, &node.into()), domain);
        }
    }
}
