//! `managementCluster.proxmox`.

use url::Url;

use super::{CERTIFICATE, OldCluster};
use crate::form::{Block, Key, List, Secret, Whole, block};
use crate::keys::proxmox::{ENDPOINT, ISO, ProxmoxKeys, USERNAME, VM_IDS, VmIdKeys, id};
use crate::problem::Report;
use crate::{Credential, Iso};

block! {
    pub(super) struct OldProxmox {
        /// The API.
        endpoint: Url = ENDPOINT,
        /// Who logs in.
        username: String = USERNAME,
        /// Their password.
        password: Credential = Secret { variable: "PROXMOX_PASSWORD" },
        /// The storage for disks.
        storage_location: String = id("local-lvm"),
        /// Its earlier name.
        vm_storage_name: String = id("local-lvm"),
        /// The lowest VMID.
        available_VM_id_start: u32 = Whole(VM_IDS.from..=VM_IDS.to),
        /// The highest VMID.
        available_VM_id_end: u32 = Whole(VM_IDS.from..=VM_IDS.to),
        /// The hosts.
        nodes: Vec<Key<String>> = List(id("pve1")),
    }
}

pub(super) fn translate(
    block: &Key<OldProxmox>,
    cluster: &OldCluster,
    report: &mut Report,
) -> Key<ProxmoxKeys> {
    let (old, place) = (block.keys().into_owned(), &block.place);
    report.warn(old.endpoint.problem(CERTIFICATE.0, CERTIFICATE.1));
    let storage = old.storage(report);
    let vm_ids = VmIdKeys {
        from: old.available_VM_id_start,
        to: old.available_VM_id_end,
    };
    let vm_ids_place = vm_ids.to.place.clone();
    let keys = ProxmoxKeys {
        endpoint: old
            .endpoint
            .required("set it, as in `https://pve.example.net:8006`", report),
        username: old.username.required("set it, as in `butler@pve`", report),
        password: old
            .password
            .required("set it, as in `{env: PROXMOX_PASSWORD}`", report),
        hosts: old.nodes,
        storage: storage.required("set it, as in `local-lvm`", report),
        iso: iso(cluster, report),
        vm_ids: Key::implied(vm_ids, &vm_ids_place),
        ..ProxmoxKeys::absent(place, false)
    };
    Key::implied(keys, place)
}

impl OldProxmox {
    fn storage(&self, report: &mut Report) -> Key<String> {
        match (&self.storage_location, &self.vm_storage_name) {
            (newer, older) if older.is_unset() => newer.clone(),
            (newer, older) if newer.is_unset() => older.clone(),
            (newer, older) => {
                report.warn(
                    older.problem("has no effect", "remove it; `storageLocation` replaced it"),
                );
                newer.clone()
            }
        }
    }
}

fn iso(cluster: &OldCluster, report: &mut Report) -> Key<Iso> {
    let first = cluster.image(report);
    first.clone().filter_map(|text| {
        let iso = (ISO.parse)(&text).ok();
        if iso.is_none() {
            let fix = "write it like `local:iso/talos.iso`, or leave it empty to download one";
            report.error(first.problem("is not the volume id of an ISO", fix));
        }
        iso
    })
}
