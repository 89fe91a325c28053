//! A node's domain and its volumes, from creation to deletion.
//!
//! The volumes are created before the domain and deleted after it, so no domain ever starts on a
//! blank disk in place of its own. What a kill leaves in between goes with the cluster's storage.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::definition::{Attachment, Definition};
use super::domain::Domain;
use super::pool::{Format, Pool};
use super::virsh::Content;
use super::{Libvirt, network, seed, storage};
use butler_model::{Claim, NodeName};
use butler_ports::{MachineOrder, MachineStatus, PortError, Result};
use butler_spec::BootFrom;

/// What a domain is doing.
#[derive(Debug, PartialEq, Eq)]
enum Power {
    On,
    Off,
    /// Its memory is kept, and this command lets it go on.
    Held(&'static str),
    Crashed,
    Changing(String),
}

impl Power {
    /// From `domstate --reason`.
    fn parse(text: &str) -> Self {
        let (state, reason) = text.split_once(" (").unwrap_or((text, ""));
        match (state, reason.trim_end_matches(')')) {
            ("running" | "idle", _) => Self::On,
            ("shut off", _) => Self::Off,
            ("crashed", _) | ("paused", "crashed") => Self::Crashed,
            ("paused", "starting up" | "shutting down" | "migrating" | "saving" | "dumping")
            | ("paused", "creating snapshot" | "post-copy") => Self::Changing(text.to_owned()),
            ("paused", _) => Self::Held("resume"),
            ("pmsuspended", _) => Self::Held("dompmwakeup"),
            _ => Self::Changing(text.to_owned()),
        }
    }
}

impl Libvirt {
    pub(super) async fn status(&self, claim: &Claim) -> Result<MachineStatus> {
        let Some(domain) = Domain::find(&self.virsh, claim.uuid).await? else {
            return Ok(MachineStatus::Absent);
        };
        let name = &domain.name;
        if !domain.carries(claim) {
            let what = format!("the domain {name} lacks butler's mark");
            return Ok(MachineStatus::Foreign(what));
        }
        Ok(match self.power(claim).await? {
            Power::On => MachineStatus::On,
            Power::Off | Power::Held(_) | Power::Crashed => MachineStatus::Off,
            Power::Changing(how) => MachineStatus::Busy(format!("the domain {name} is {how}")),
        })
    }

    pub(super) async fn define(&self, claim: &Claim, order: &MachineOrder) -> Result<()> {
        if Domain::find(&self.virsh, claim.uuid).await?.is_some() {
            return Ok(());
        }
        self.require_free_names([&claim.node]).await?;
        let attachment = match (&self.settings.bridge, &order.address) {
            (Some(bridge), _) => Attachment::Bridge(bridge),
            (None, Some(wanted)) => Attachment::Nat(wanted.address.addr()),
            (None, None) => {
                let cause = format!("{} was planned for a bridge", claim.node);
                return Err(PortError::refused(cause, "put `bridge` back in the file"));
            }
        };
        let pool = self.open_pool(claim).await?;
        let pool = pool.ok_or_else(|| Pool::missing(&self.pool_name(&claim.cluster)))?;
        let [disk, seed] = volumes(claim);
        let address = (order.address.as_ref()).filter(|_| self.settings.bridge.is_some());
        if let Some(address) = address {
            let iso = seed::iso(&claim.node, address);
            pool.store(&seed, Format::Empty, Content::Bytes(&iso))
                .await?;
        }
        // A disk that is there already has never had a domain, and a copy may have been cut short.
        let image = self.image.volume(claim.cluster.id);
        match self.image.kind {
            BootFrom::Disk => pool.copy(&image, &disk, order.disk).await?,
            BootFrom::Iso if pool.volumes().await?.contains(&disk) => {}
            BootFrom::Iso => pool.create(&disk, Format::Qcow2(order.disk)).await?,
        }
        let definition = Definition {
            claim,
            order,
            emulate: self.settings.emulate,
            attachment,
            disk: pool.path_of(&disk),
            iso: (self.image.kind == BootFrom::Iso).then(|| pool.path_of(&image)),
            seed: address.map(|_| pool.path_of(&seed)),
        };
        self.virsh.submit(&["define"], &definition.to_xml()).await
    }

    pub(super) async fn start(&self, claim: &Claim) -> Result<()> {
        if self.ours(claim).await?.is_none() {
            return Err(PortError::Unavailable("its domain is gone".into()));
        }
        match self.power(claim).await? {
            Power::On | Power::Changing(_) => Ok(()),
            Power::Off => self.command("start", claim).await,
            Power::Held(command) => self.command(command, claim).await,
            Power::Crashed => {
                self.command("destroy", claim).await?;
                self.command("start", claim).await
            }
        }
    }

    /// Pulls the plug.
    pub(super) async fn stop(&self, claim: &Claim) -> Result<()> {
        match self.ours(claim).await?.is_some() && self.power(claim).await? != Power::Off {
            true => self.command("destroy", claim).await,
            false => Ok(()),
        }
    }

    pub(super) async fn undefine(&self, claim: &Claim) -> Result<()> {
        let domain = Domain::find(&self.virsh, claim.uuid).await?;
        if domain.is_some_and(|it| !it.carries(claim)) {
            return Ok(());
        }
        // First, so that a pool which cannot be had leaves the machine whole.
        let pool = self.open_pool(claim).await?;
        self.stop(claim).await?;
        if self.ours(claim).await?.is_some() {
            let uuid = claim.uuid.to_string();
            let all = [
                "--managed-save",
                "--snapshots-metadata",
                "--checkpoints-metadata",
            ];
            (self
                .virsh
                .change(&[&["undefine", &uuid], &all[..]].concat()))
            .await?;
        }
        match pool {
            Some(pool) => pool.delete_unused(|it| volumes(claim).contains(it)).await,
            None => Ok(()),
        }
    }

    pub(super) async fn reported_addresses(&self, claim: &Claim) -> Result<Vec<Ipv4Addr>> {
        let domain = self.ours(claim).await?;
        let Some(mac) = domain.as_ref().and_then(Domain::mac) else {
            return Ok(Vec::new());
        };
        if self.settings.bridge.is_none() {
            return Ok(Vec::from_iter(network::address_of(mac)));
        }
        // This fails until the guest's agent runs.
        let uuid = claim.uuid.to_string();
        let ask = ["domifaddr", &uuid, "--source", "agent", "--full"];
        let table = self.virsh.read(&ask).await.unwrap_or_default();
        Ok(addresses_in(&table, mac))
    }

    pub(super) async fn require_free_names(
        &self,
        nodes: impl IntoIterator<Item = &NodeName>,
    ) -> Result<()> {
        let names = self.virsh.list(&["list", "--all", "--name"]).await?;
        let is_taken = |node: &&NodeName| names.iter().any(|it| it == node.as_str());
        match nodes.into_iter().find(is_taken) {
            None => Ok(()),
            Some(node) => Err(PortError::refused(
                format!("the name {node} is taken by another domain"),
                "butler leaves it alone: rename that domain, or the cluster or its pool",
            )),
        }
    }

    async fn ours(&self, claim: &Claim) -> Result<Option<Domain>> {
        let domain = Domain::find(&self.virsh, claim.uuid).await?;
        Ok(domain.filter(|it| it.carries(claim)))
    }

    async fn open_pool(&self, claim: &Claim) -> Result<Option<Pool<'_>>> {
        let name = self.pool_name(&claim.cluster);
        Pool::open(&self.virsh, &name, claim.cluster.id).await
    }

    async fn power(&self, claim: &Claim) -> Result<Power> {
        let uuid = claim.uuid.to_string();
        let state = self.virsh.read(&["domstate", &uuid, "--reason"]).await?;
        Ok(Power::parse(state.trim()))
    }

    async fn command(&self, command: &str, claim: &Claim) -> Result<()> {
        self.virsh.change(&[command, &claim.uuid.to_string()]).await
    }
}

/// The names of a machine's disk, and of the seed that it may have.
fn volumes(claim: &Claim) -> [String; 2] {
    let prefix = storage::prefix(claim.cluster.id);
    let stem = format!("{prefix}{}-{}", claim.node, claim.placement.id);
    [format!("{stem}.qcow2"), format!("{stem}.cidata.iso")]
}

/// From the table of `domifaddr --full`.
fn addresses_in(table: &str, mac: &str) -> Vec<Ipv4Addr> {
    let address = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [_, card, "ipv4", address] if card.eq_ignore_ascii_case(mac) => {
            Some(address.parse::<Ipv4Net>().ok()?.addr())
        }
        _ => None,
    };
    let addresses = table.lines().filter_map(address);
    addresses.filter(|it| !it.is_link_local()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_addresses_of_the_first_card_count() {
        let table = " lo      00:00:00:00:00:00    ipv4         127.0.0.1/8\n \
                     enp1s0  52:54:00:12:34:56    ipv4         192.0.2.31/24\n \
                     enp1s0  52:54:00:12:34:56    ipv6         fe80::1/64\n \
                     cni0    6a:01:02:03:04:05    ipv4         10.16.0.1/24\n";
        let found = addresses_in(table, "52:54:00:12:34:56");
        assert_eq!(found, [Ipv4Addr::new(192, 0, 2, 31)]);
    }

    #[test]
    fn a_pause_that_ends_by_itself_is_waited_for() {
        assert_eq!(Power::parse("paused (I/O error)"), Power::Held("resume"));
        let starting = "paused (starting up)";
        assert_eq!(Power::parse(starting), Power::Changing(starting.into()));
    }
}
