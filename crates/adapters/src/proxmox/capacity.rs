//! Whether the new machines fit where they would be placed.

use std::collections::BTreeMap;

use super::api::is_set;
use super::checks::{Host, Storage};
use super::{Proxmox, lookup};
use butler_model::Shape;
use butler_ports::{Finding, PortError, Result, Work};

/// These reserve a whole disk when it is made. The rest fill it as it is written.
const THICK_STORAGES: [&str; 2] = ["lvm", "iscsi"];

#[derive(Default)]
struct Tally {
    /// What cannot work, whatever else is running.
    impossible: Vec<String>,
    /// What does not fit beside today's load.
    short: Vec<String>,
    doubts: Vec<String>,
}

pub async fn check(proxmox: &Proxmox, work: &Work) -> Result<Finding> {
    let settings = &proxmox.settings;
    let mut tally = Tally::default();
    // By host, or under `None` for a storage that all hosts share.
    let mut disks: BTreeMap<Option<String>, (Storage, u64)> = BTreeMap::new();
    for host in proxmox.usable_hosts().await? {
        let shapes: Vec<_> = (work.machines.iter())
            .filter(|machine| proxmox.host_for(machine.ordinal) == Some(&host.name))
            .map(|machine| &machine.shape)
            .collect();
        if shapes.is_empty() {
            continue;
        }
        tally.host(&host, &shapes);
        let mut storages = proxmox.disk_storages(&host.name).await?.into_iter();
        if let Some(storage) = storages.find(|storage| storage.name == settings.storage) {
            let owner = (!is_set(&storage.shared)).then_some(host.name);
            let (_, gib) = disks.entry(owner).or_insert((storage, 0));
            *gib += shapes.iter().map(|shape| shape.disk_gib).sum::<u64>();
        }
    }
    for (host, (storage, gib)) in &disks {
        tally.storage(host.as_deref(), storage, *gib);
    }

    let ids = settings.vm_ids.from..=settings.vm_ids.to;
    let guests = lookup::guests(&proxmox.api).await?;
    let taken = guests.iter().filter(|it| ids.contains(&it.vmid)).count();
    let (free, needed) = (ids.count().saturating_sub(taken), work.machines.len());
    if free < needed {
        (tally.short).push(format!("`vmIds` has {free} free, and {needed} are needed"));
    }
    tally.conclude(work)
}

impl Tally {
    fn host(&mut self, host: &Host, shapes: &[&Shape]) {
        let name = &host.name;
        let (Some(cores), Some(memory)) = (host.maxcpu, host.maxmem) else {
            let doubt = format!("the cores and memory of {name} are hidden without Sys.Audit");
            return self.doubts.push(doubt);
        };
        // Proxmox shares cores out freely, but starts no VM with more than the host has.
        let widest = shapes.iter().map(|shape| shape.cpu).max().unwrap_or(0);
        if widest > cores {
            (self.impossible).push(format!(
                "{name} has {cores} cores, and a machine needs {widest}"
            ));
        }
        let needed: u64 = shapes.iter().map(|shape| shape.memory_mib).sum();
        let free = memory.saturating_sub(host.mem.unwrap_or(0)) >> 20;
        if needed > free {
            let (free, needed) = (free >> 10, needed.div_ceil(1024));
            (self.short).push(format!(
                "{name} has {free} GiB of memory free, and needs {needed}"
            ));
        }
    }

    fn storage(&mut self, host: Option<&str>, storage: &Storage, needed: u64) {
        let Some(free) = storage
            .avail
            .map(|bytes| bytes >> 30)
            .filter(|it| *it < needed)
        else {
            return;
        };
        let place = host.map(|host| format!(" on {host}")).unwrap_or_default();
        let name = &storage.name;
        let problem = format!("{name}{place} has {free} GiB free, and the disks take {needed}");
        if THICK_STORAGES.contains(&storage.kind.as_str()) {
            self.short.push(problem);
        } else {
            self.doubts.push(format!("{problem} once they are full"));
        }
    }

    fn conclude(mut self, work: &Work) -> Result<Finding> {
        match work.in_transition {
            true => self.doubts.append(&mut self.short),
            false => self.impossible.append(&mut self.short),
        }
        if !self.impossible.is_empty() {
            return Err(PortError::refused(
                self.impossible.join("; "),
                "make the pools smaller, add hosts or free something. Proxmox counts a ZFS cache \
                 as used memory, so there may be more than it says",
            ));
        }
        Ok(match self.doubts.is_empty() {
            true => Finding::Fine("there is room for the new machines".into()),
            false => Finding::Doubtful(self.doubts.join("; ")),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use butler_model::Identity;
    use butler_spec::Version;

    const GIB: u64 = 1 << 30;

    /// Two machines of 4 cores, 8 GiB of memory and 50 GiB of disk.
    fn verdict(host: Value, (kind, free): (&str, u64), in_transition: bool) -> String {
        let shape = Shape {
            cpu: 4,
            memory_mib: 8192,
            ..Shape::default()
        };
        let storage = json!({"storage": "fast", "type": kind, "avail": free * GIB});
        let mut tally = Tally::default();
        tally.host(&from_value(host).unwrap(), &[&shape; 2]);
        tally.storage(None, &from_value(storage).unwrap(), 100);
        let work = Work {
            cluster: Identity {
                name: "lab".into(),
                id: uuid::Uuid::nil(),
            },
            machines: Vec::new(),
            in_transition,
            talos: None,
            kubernetes: Version::new(1, 34, 3),
            release: None,
            flux: false,
        };
        match tally.conclude(&work) {
            Ok(Finding::Fine(_)) => "fine".into(),
            Ok(Finding::Doubtful(doubt)) => format!("doubtful: {doubt}"),
            Ok(Finding::Pending { cause, .. }) => format!("pending: {cause}"),
            Err(error) => format!("refused: {error}"),
        }
    }

    fn host(used: u64) -> Value {
        json!({"node": "a", "maxcpu": 4, "maxmem": 32 * GIB, "mem": used * GIB})
    }

    #[test]
    fn only_a_thick_storage_must_hold_whole_disks() {
        assert_eq!(verdict(host(16), ("lvm", 100), false), "fine");
        assert!(verdict(host(0), ("lvm", 99), false).starts_with("refused: fast has 99 GiB"));
        assert!(verdict(host(0), ("lvmthin", 99), false).starts_with("doubtful"));
    }

    #[test]
    fn the_clusters_own_half_made_machines_refuse_nothing() {
        let short = "a has 15 GiB of memory free, and needs 16";
        let verdict = |in_transition| verdict(host(17), ("lvm", 100), in_transition);
        assert_eq!(verdict(false), format!("refused: {short}"));
        assert_eq!(verdict(true), format!("doubtful: {short}"));
    }

    #[test]
    fn hidden_figures_are_not_taken_for_room() {
        assert!(verdict(json!({"node": "a"}), ("lvm", 100), false).contains("Sys.Audit"));
    }
}
