//! The changes that Talos takes without a reboot, and does not act on until the next one.

use ipnet::IpNet;
use serde_json::Value;

use super::Settings;
use super::tree::{items, take};

/// Until 1.14 Talos reboots by itself for these, where they stand in the main document.
const READ_AT_BOOT: [&str; 4] = [
    "/machine/disks",
    "/machine/env",
    "/machine/files",
    "/machine/systemDiskEncryption",
];

/// Talos never restarts etcd or a service whose environment changed, and never unloads a module.
pub fn waits_for_reboot(live: &Settings, new: &Settings) -> bool {
    let [loaded, listed] = [live, new].map(modules);
    let [was, is] = [live, new].map(|it| Vec::from_iter(it.of_kind("SecurityProfileConfig")));
    READ_AT_BOOT.iter().any(|it| live.get(it) != new.get(it))
        || restarts_etcd(live, new)
        || loaded.iter().any(|it| !listed.contains(it))
        || was != is
}

/// What etcd advertises does follow at once, and it goes on listening where it did.
fn restarts_etcd(live: &Settings, new: &Settings) -> bool {
    let [(was, had), (is, has)] = [live, new].map(|config| {
        let mut etcd = config.get("/cluster/etcd").clone();
        let subnets = take(&mut etcd, "/advertisedSubnets").unwrap_or_default();
        let subnets: Vec<IpNet> = items(&subnets)
            .filter_map(|it| it.as_str()?.parse().ok())
            .collect();
        (etcd, subnets)
    });
    let is_covered = |subnet| had.iter().any(|it| it.contains(subnet));
    let listens_there = had.is_empty() || (!has.is_empty() && has.iter().all(is_covered));
    was != is || !listens_there
}

/// Each one's name and parameters.
fn modules(config: &Settings) -> Vec<(&Value, &Value)> {
    (items(config.get("/machine/kernel/modules")))
        .chain(config.of_kind("KernelModuleConfig"))
        .map(|it| (&it["name"], &it["parameters"]))
        .collect()
}
