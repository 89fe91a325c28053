//! A node's domain and its volumes, from creation to deletion.
//!
//! The volumes are created before the domain and deleted after it, so no domain ever starts on a
//! blank disk in place of its own. What a kill leaves in between goes with the cluster's storage.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::definition::Definition;
use super::domain::Domain;
use super::pool::{Format, Pool};
use super::virsh::Content;
use super::volumes::Volumes;
use super::{Libvirt, domain_name, network, seed};
use butler_model::{Claim, NodeName};
use butler_ports::{Hypervisor, MachineOrder, PortError, Result};
use butler_spec::BootFrom;

impl Libvirt {
    pub(super) async fn define(&self, claim: &Claim, order: &MachineOrder) -> Result<()> {
        if Domain::find(&self.virsh, claim.uuid).await?.is_some() {
            return Ok(());
        }
        (self.require_free_names(&claim.cluster.name, [&claim.node])).await?;
        let (machine, volumes) = (&order.machine, Volumes::of(claim));
        let mut cards = machine.cards_on(&self.usual_card());
        if self.settings.bridge.is_none() {
            let wanted = order.address.as_ref().ok_or_else(|| {
                let cause = format!("{} was planned for a bridge", claim.node);
                PortError::refused(cause, "put `bridge` back in the file")
            })?;
            cards[0].mac = Some(network::mac_of(wanted.address.addr()));
        }
        let pool = self.open_storage(claim, None).await?;
        let address = (order.address.as_ref()).filter(|_| self.settings.bridge.is_some());
        if let Some(address) = address {
            let iso = seed::iso(&claim.node, address);
            (pool.store(&volumes.seed(), Format::Empty, Content::Bytes(&iso))).await?;
        }
        // A disk that is there already has never had a domain, and a copy may have been cut short.
        let (image, disk) = (self.image_at(&order.image)?, volumes.boot());
        let (kind, image) = (image.kind, image.volume(claim.cluster.id));
        let home = self.open_storage(claim, machine.storage.as_ref()).await?;
        match kind {
            BootFrom::Disk => home.copy((&pool, &image), &disk, machine.disk).await?,
            BootFrom::Iso => home.provide(&disk, machine.disk).await?,
        }
        let mut data_disks = Vec::new();
        for (index, wanted) in machine.extra_disks.iter().enumerate() {
            let storage = wanted.storage.as_ref().or(machine.storage.as_ref());
            let (home, name) = (
                self.open_storage(claim, storage).await?,
                volumes.data(index),
            );
            home.provide(&name, wanted.size).await?;
            data_disks.push(home.path_of(&name));
        }
        let definition = Definition {
            claim,
            machine,
            emulate: self.settings.emulate,
            cards,
            disk: home.path_of(&disk),
            data_disks,
            iso: (kind == BootFrom::Iso).then(|| pool.path_of(&image)),
            seed: address.map(|_| pool.path_of(&volumes.seed())),
        };
        self.virsh.submit(&["define"], &definition.to_xml()).await
    }

    pub(super) async fn undefine(&self, claim: &Claim) -> Result<()> {
        let domain = Domain::find(&self.virsh, claim.uuid).await?;
        if domain.as_ref().is_some_and(|it| !it.carries(claim)) {
            return Ok(());
        }
        // First, so that a pool which cannot be had leaves the machine whole.
        Pool::open(
            &self.virsh,
            &self.pool_name(&claim.cluster),
            claim.cluster.id,
        )
        .await?;
        let (pools, volumes) = (Pool::all(&self.virsh).await?, Volumes::of(claim));
        let disks = domain.iter().flat_map(Domain::disks);
        for disk in disks.filter(|it| volumes.include(it.volume())) {
            let home = pools.iter().find(|it| it.has_folder_of(disk));
            home.map_or(Ok(()), Pool::require_usable)?;
        }
        self.stop(claim).await?;
        if self.ours(claim).await?.is_some() {
            // A TPM's state goes without being asked for.
            let undefine = [
                "undefine",
                &claim.uuid.to_string(),
                "--managed-save",
                "--snapshots-metadata",
                "--checkpoints-metadata",
                "--nvram",
            ];
            self.virsh.change(&undefine).await?;
        }
        // The file may no longer name the pools that they are in.
        for pool in pools.iter().filter(|it| it.is_usable()) {
            pool.delete_unused(|it| volumes.include(it)).await?;
        }
        Ok(())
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
        Ok(addresses_in(&table, &mac.to_string()))
    }

    pub(super) async fn require_free_names(
        &self,
        cluster: &str,
        nodes: impl IntoIterator<Item = &NodeName>,
    ) -> Result<()> {
        let names = self.virsh.list(&["list", "--all", "--name"]).await?;
        let mut wanted = nodes.into_iter().map(|it| domain_name(cluster, it));
        match wanted.find(|it| names.contains(it)) {
            None => Ok(()),
            Some(name) => Err(PortError::refused(
                format!("the name {name} is taken by another domain"),
                "butler leaves it alone: rename that domain, or the cluster, the pool or the node",
            )),
        }
    }

    pub(super) async fn ours(&self, claim: &Claim) -> Result<Option<Domain>> {
        let domain = Domain::find(&self.virsh, claim.uuid).await?;
        Ok(domain.filter(|it| it.carries(claim)))
    }

    /// The pool of this name, or else the cluster's.
    pub(super) async fn open_storage(
        &self,
        claim: &Claim,
        name: Option<&String>,
    ) -> Result<Pool<'_>> {
        let name = (name.cloned()).unwrap_or_else(|| self.pool_name(&claim.cluster));
        let pool = Pool::open(&self.virsh, &name, claim.cluster.id).await?;
        pool.ok_or_else(|| Pool::missing(&name))
    }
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
}
