//! Whether each host has the PCI devices for its machines. Proxmox would tell only at their start.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;

use super::api::{Api, Request};
use super::config::Properties;
use super::demand::{Demand, Tally};
use super::{READS_AT_ONCE, devices, lookup};
use crate::list;
use butler_model::{Identity, NodeName};
use butler_ports::{Finding, PortError, Result};

#[derive(Deserialize)]
struct Mapping {
    id: String,
    /// An entry for each device.
    #[serde(default)]
    map: Vec<String>,
    #[serde(default)]
    checks: Vec<Remark>,
}

#[derive(Deserialize)]
struct Remark {
    severity: String,
    message: String,
}

/// A type of mediated device.
#[derive(Deserialize)]
struct Share {
    r#type: String,
    available: usize,
}

/// Whose devices are counted as they will be, not as they are.
pub struct Neighbours<'a> {
    /// Its VMs need theirs even while they are off.
    pub cluster: &'a Identity,
    /// These nodes are about to get new machines, and their old ones go first.
    pub leaving: Vec<&'a NodeName>,
    pub in_transition: bool,
}

/// `None` if no machine asks for a device.
pub async fn check(
    api: &Api,
    demands: &[Demand],
    neighbours: &Neighbours<'_>,
) -> Result<Option<Finding>> {
    let (mut tally, mut hosts) = (Tally::default(), Vec::new());
    for demand in demands.iter().filter(|it| !it.devices.is_empty()) {
        count(api, demand, neighbours, &mut tally).await?;
        hosts.push(&demand.host.name);
    }
    if hosts.is_empty() {
        return Ok(None);
    }
    let fine = format!("they are free on {}", list(hosts));
    let hint = "add devices under Datacenter, Resource Mappings, and grant Mapping.Use on them; or \
                give the node another `host`";
    (tally.conclude(neighbours.in_transition, &fine, hint)).map(Some)
}

async fn count(
    api: &Api,
    demand: &Demand,
    neighbours: &Neighbours<'_>,
    tally: &mut Tally,
) -> Result<()> {
    let host = &demand.host.name;
    let request = Request::get(&["cluster", "mapping", "pci"]).with("check-node", host);
    let mappings: Vec<Mapping> = api.call(request).await?;
    let mut wanted = BTreeMap::<_, usize>::new();
    for device in &demand.devices {
        *wanted.entry((&device.mapping, &device.mdev)).or_default() += 1;
    }
    let held = held_on(api, host, neighbours).await?;
    for ((name, mdev), needed) in wanted {
        let mapping = mappings.iter().find(|it| it.id == *name);
        let all = mapping.map_or(0, |it| it.devices_on(host));
        if all == 0 {
            (tally.impossible).push(format!("{host} has no device of a usable mapping {name}"));
        } else if let Some(fault) = mapping.and_then(Mapping::fault) {
            (tally.impossible).push(format!("the mapping {name} is broken on {host}: {fault}"));
        } else if let Some(mdev) = mdev {
            count_shares(api, (host, name, mdev), needed, tally).await?;
        } else {
            let free = all.saturating_sub(held.iter().filter(|it| *it == name).count());
            let problem = format!(
                "{host} has {free} of its {all} devices in {name} free, and needs {needed}"
            );
            if needed > all {
                tally.impossible.push(problem);
            } else if needed > free {
                tally.short.push(problem);
            }
        }
    }
    Ok(())
}

async fn count_shares(
    api: &Api,
    (host, name, mdev): (&String, &String, &String),
    needed: usize,
    tally: &mut Tally,
) -> Result<()> {
    let request = Request::get(&["nodes", host, "hardware", "pci", name, "mdev"]);
    // Older releases list them only by a device's address.
    let Ok(shares) = api.ask::<Vec<Share>>(request).await? else {
        (tally.doubts).push(format!(
            "{host} does not say whether {name} has a {mdev} free"
        ));
        return Ok(());
    };
    let of_type = shares.iter().filter(|it| it.r#type == *mdev);
    match of_type.map(|it| it.available).reduce(usize::saturating_add) {
        None => {
            let types = list(shares.iter().map(|it| &it.r#type));
            (tally.impossible).push(format!(
                "{name} on {host} has no type {mdev}, only: {types}"
            ));
        }
        Some(free) if free < needed => {
            (tally.short).push(format!(
                "{name} on {host} has {free} {mdev} free, and needs {needed}"
            ));
        }
        Some(_) => {}
    }
    Ok(())
}

/// The mapping of each whole device that a VM holds, as far as the account can see.
async fn held_on(api: &Api, host: &str, neighbours: &Neighbours<'_>) -> Result<Vec<String>> {
    let held_by = |row: lookup::Row| async move {
        let vmid = row.vmid.to_string();
        let config = lookup::config(api, host, &vmid).await?.unwrap_or_default();
        let claim = (config.own_claim(&vmid)).filter(|it| it.cluster == *neighbours.cluster);
        let holds = claim.map_or(row.is_running(), |it| {
            !neighbours.leaving.contains(&&it.node)
        });
        let whole = (devices::pci(&config).into_iter()).filter(|it| holds && it.mdev.is_none());
        Ok::<_, PortError>(Vec::from_iter(whole.map(|it| it.mapping)))
    };
    (stream::iter(lookup::vms_on(api, host).await?).map(held_by))
        .buffered(READS_AT_ONCE)
        .try_concat()
        .await
}

impl Mapping {
    fn devices_on(&self, host: &str) -> usize {
        let is_here = |entry: &&String| Properties::new(entry).get("node") == Some(host);
        self.map.iter().filter(is_here).count()
    }

    fn fault(&self) -> Option<&str> {
        let error = self.checks.iter().find(|it| it.severity == "error");
        error.map(|it| it.message.trim())
    }
}
