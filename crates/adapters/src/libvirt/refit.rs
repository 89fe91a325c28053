//! Giving a domain other hardware.
//!
//! Volumes are grown or made first, and one `define` then changes all else, so a kill leaves nothing
//! that the same call does not finish. It is libvirt's own XML that is edited: every device stays
//! in its slot, and what others have added stays too.

use super::devices::{self, BOOT_DISK};
use super::domain::{Disk, Domain};
use super::pool::Pool;
use super::volumes::Volumes;
use super::xml::{self, Element, element};
use super::{Libvirt, definition, host, network, own_name};
use butler_model::Claim;
use butler_ports::{Hypervisor, PortError, Result};
use butler_spec::{Card, Machine, Size};

const PUT_BACK: &str =
    "put that back with `virsh edit`, or get a new machine with `butler node replace`";

/// A volume that has to be made, grown or attached.
struct Need {
    pool: String,
    volume: String,
    size: Size,
    /// Its place among the data disks, if the domain lacks it.
    missing_at: Option<usize>,
}

impl Libvirt {
    pub(super) async fn require_refittable(&self, claim: &Claim, wanted: &Machine) -> Result<()> {
        let domain = Domain::measure(&self.virsh, claim).await?;
        self.require_butlers_layout(&domain, wanted)?;
        self.require_board(domain.board(), wanted.cpu).await?;
        self.check_bridges(&[wanted]).await?;
        let total = host::memory(&self.virsh).await?.total;
        if wanted.memory > total {
            let cause = format!(
                "{} of memory is more than the host's {total}",
                wanted.memory
            );
            return Err(PortError::refused(cause, "lower `memory`"));
        }
        self.needs(claim, &domain, wanted).await.map(drop)
    }

    pub(super) async fn redefine(&self, claim: &Claim, wanted: &Machine) -> Result<()> {
        let domain = Domain::measure(&self.virsh, claim).await?;
        self.require_off(claim).await?;
        self.require_butlers_layout(&domain, wanted)?;
        let needs = self.needs(claim, &domain, wanted).await?;
        // A host that shuts down may save its guests, which then wake with the hardware they had.
        self.command("managedsave-remove", claim).await?;
        let mut attached = Vec::new();
        for need in needs {
            let pool = self.open_storage(claim, Some(&need.pool)).await?;
            pool.provide(&need.volume, need.size).await?;
            attached.extend(need.missing_at.map(|it| (it, pool.path_of(&need.volume))));
        }
        let uuid = claim.uuid.to_string();
        // Without the last, a console's password would be lost.
        let dump = ["dumpxml", &uuid, "--inactive", "--security-info"];
        let text = self.virsh.read(&dump).await?;
        let (domain, mut root) = (xml::parse::<Domain>(&text)?, Element::parse(&text)?);
        resize(&mut root, &domain, wanted);
        let network = own_name(&claim.cluster.name);
        let cards = keeping_macs(wanted.cards_on(&self.usual_card()), &domain.cards(&network));
        for all in root.all_mut("devices") {
            for (element, disk) in all.all_mut("disk").zip(domain.disks()) {
                if let Some(wanted) = disk.data_index().and_then(|it| wanted.extra_disks.get(it)) {
                    devices::set_options(element, wanted.options);
                }
            }
            for (index, path) in &attached {
                devices::add_data_disk(all, *index, path, wanted.extra_disks[*index].options);
            }
            devices::set_cards(all, &cards, &network);
        }
        self.virsh.submit(&["define"], &root.to_string()).await
    }

    /// Refuses a domain that was changed by hand in a way that no refit mends.
    fn require_butlers_layout(&self, domain: &Domain, wanted: &Machine) -> Result<()> {
        let address = domain.mac().and_then(network::address_of);
        let has_lease =
            (address.zip(self.addressing.subnet)).is_some_and(|(it, net)| net.contains(&it));
        let is_resized = (domain.cores(), domain.memory()) != (wanted.cpu, wanted.memory);
        let how = if domain.has_numa_cells() && is_resized {
            "NUMA cells, which fix its cores and its memory"
        } else if self.settings.bridge.is_none() && !has_lease {
            "lost the first card's MAC, by which it gets its address"
        } else {
            return Ok(());
        };
        let cause = format!("the domain {} has {how}", domain.name);
        Err(PortError::refused(cause, PUT_BACK))
    }

    async fn needs(&self, claim: &Claim, domain: &Domain, wanted: &Machine) -> Result<Vec<Need>> {
        let boot = domain.boot_disk().ok_or_else(|| {
            let cause = format!("the domain {} has lost its disk {BOOT_DISK}", domain.name);
            PortError::refused(cause, PUT_BACK)
        })?;
        let pools = Pool::all(&self.virsh).await?;
        let mut needs = Vec::from_iter(growth(&pools, boot, wanted.disk).await?);
        for (index, disk) in wanted.extra_disks.iter().enumerate() {
            if let Some(present) = domain.data_disk(index) {
                needs.extend(growth(&pools, present, disk.size).await?);
                continue;
            }
            // One that was detached by hand comes back with its data, wherever it lies.
            let volume = Volumes::of(claim).data(index);
            let storage = disk.storage.as_ref().or(wanted.storage.as_ref()).cloned();
            let home = holder(&pools, &volume).await?.or(storage);
            needs.push(Need {
                pool: home.unwrap_or_else(|| self.pool_name(&claim.cluster)),
                volume,
                size: disk.size,
                missing_at: Some(index),
            });
        }
        for need in &needs {
            let pool = pools.iter().find(|it| it.info.name == need.pool);
            let pool = pool.ok_or_else(|| Pool::missing(&need.pool))?;
            // butler starts its own.
            if pool.info.uuid != claim.cluster.id {
                pool.require_usable()?;
            }
        }
        Ok(needs)
    }
}

async fn growth(pools: &[Pool<'_>], disk: &Disk, size: Size) -> Result<Option<Need>> {
    if disk.size >= size {
        return Ok(None);
    }
    let volume = disk.volume().to_owned();
    match pools.iter().find(|it| it.has_folder_of(disk)) {
        Some(pool) if !pool.is_running || pool.holds(&volume).await? => Ok(Some(Need {
            pool: pool.info.name.clone(),
            volume,
            size,
            missing_at: None,
        })),
        _ => Err(PortError::refused(
            format!(
                "{}/{volume} is in no pool, so butler cannot grow it",
                disk.folder()
            ),
            "grow it yourself, or run `sudo virsh pool-refresh` for the pool of its folder",
        )),
    }
}

async fn holder(pools: &[Pool<'_>], volume: &str) -> Result<Option<String>> {
    for pool in pools {
        if pool.is_usable() && pool.holds(volume).await? {
            return Ok(Some(pool.info.name.clone()));
        }
    }
    Ok(None)
}

fn resize(root: &mut Element, domain: &Domain, wanted: &Machine) {
    if domain.memory() != wanted.memory {
        root.replace("memory", [definition::memory(wanted)]);
        root.replace("currentMemory", []);
    }
    if domain.cores() != wanted.cpu {
        root.replace("vcpu", [element("vcpu").text(wanted.cpu)]);
        root.replace("vcpus", []);
        for cpu in root.all_mut("cpu") {
            cpu.replace("topology", [definition::topology(wanted)]);
        }
    }
}

/// A card keeps its MAC, unless the file gives it another, or gives that one to another card.
fn keeping_macs(mut cards: Vec<Card>, present: &[Card]) -> Vec<Card> {
    let named = Vec::from_iter(cards.iter().filter_map(|it| it.mac));
    for (card, was) in cards.iter_mut().zip(present) {
        card.mac = card.mac.or(was.mac.filter(|it| !named.contains(it)));
    }
    cards
}
