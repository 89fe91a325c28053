//! Whether the account holds the privileges that docs/proxmox.md lists.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use serde::de::IgnoredAny;

use super::api::Request;
use super::image::Image;
use super::{Proxmox, lookup};
use butler_ports::{Finding, PortError, Result, Work};

const ON_VMS: [&str; 10] = [
    "VM.Allocate",
    "VM.Audit",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
    "VM.PowerMgmt",
];
const GUEST_AGENT: &str = "VM.GuestAgent.Audit";
const DOWNLOAD: &str = "Sys.AccessNetwork";

/// The bridge is left out: its path depends on its zone, and its own check sees only usable ones.
pub async fn check(proxmox: &Proxmox, work: &Work) -> Result<Finding> {
    let mut needs: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    let mut need = |path, privileges: &[_]| needs.entry(path).or_default().extend(privileges);
    let (settings, vm) = (&proxmox.settings, next_vm(proxmox).await?);
    need(vm.clone(), &ON_VMS);
    if (work.machines.iter()).any(|machine| machine.shape.static_address.is_none()) {
        need(vm, &[GUEST_AGENT]);
    }
    let storage = |name| format!("/storage/{name}");
    need(storage(&settings.storage), &["Datastore.AllocateSpace"]);
    if let Image::Download(_) = proxmox.image {
        need(
            storage(&settings.iso_storage),
            &["Datastore.AllocateTemplate"],
        );
        for host in &settings.hosts {
            need(format!("/nodes/{host}"), &[DOWNLOAD]);
        }
    }

    let held = try_join_all(needs.keys().map(|path| held_on(proxmox, path))).await?;
    let lacks = |((path, needed), held): ((_, &Vec<&str>), _)| {
        let lacking = lacking(needed, &held).join(", ");
        (!lacking.is_empty()).then(|| format!("{lacking} on {path}"))
    };
    let lacks: Vec<_> = needs.iter().zip(held).filter_map(lacks).collect();
    if lacks.is_empty() {
        return Ok(Finding::Fine("the account may create and start VMs".into()));
    }
    Err(PortError::refused(
        format!("the account lacks {}", lacks.join("; ")),
        "grant them as docs/proxmox.md shows, to the token itself if it has separate privileges",
    ))
}

/// The path of the first VM to be made. Grants may be for single ids.
async fn next_vm(proxmox: &Proxmox) -> Result<String> {
    let guests = lookup::guests(&proxmox.api).await?;
    let taken: BTreeSet<_> = guests.iter().map(|guest| guest.vmid).collect();
    let ids = proxmox.settings.vm_ids;
    let free = (ids.from..=ids.to).find(|id| !taken.contains(id));
    Ok(format!("/vms/{}", free.unwrap_or(ids.from)))
}

async fn held_on(proxmox: &Proxmox, path: &str) -> Result<BTreeSet<String>> {
    // The value beside a privilege says only whether it propagates.
    type ByPath = BTreeMap<String, BTreeMap<String, IgnoredAny>>;
    let request = Request::get(&["access", "permissions"]).with("path", path);
    let by_path: ByPath = proxmox.api.call(request).await?;
    Ok(by_path
        .into_values()
        .flat_map(BTreeMap::into_keys)
        .collect())
}

fn lacking<'a>(needed: &[&'a str], held: &BTreeSet<String>) -> Vec<&'a str> {
    let has = |privilege: &str| held.contains(privilege);
    let has_substitute = |privilege: &str| match privilege {
        GUEST_AGENT => has("VM.GuestAgent.Unrestricted") || has("VM.Monitor"),
        DOWNLOAD => has("Sys.Audit") && has("Sys.Modify"),
        _ => false,
    };
    let lacks = |privilege: &&str| !has(privilege) && !has_substitute(privilege);
    needed.iter().copied().filter(lacks).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_privileges_of_proxmox_8_will_do() {
        let held = ["VM.Audit", "VM.Monitor", "Sys.Audit"]
            .map(String::from)
            .into();
        let needed = ["VM.Allocate", "VM.Audit", GUEST_AGENT, DOWNLOAD];
        assert_eq!(lacking(&needed, &held), ["VM.Allocate", DOWNLOAD]);
    }
}
