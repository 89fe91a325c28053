//! A VM's disks: the one that it boots from, and the others that Proxmox frees with it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::api::{Api, Request};
use super::lookup::Vm;
use super::task;
use butler_ports::{ExtraDisk, Result};
use butler_spec::Size;

const BOOT_DISK: &str = "scsi0";
const SLOTS: [&str; 5] = ["ide", "sata", "scsi", "unused", "virtio"];

type Config = BTreeMap<String, Value>;

pub fn boot_size(vm: &Vm) -> Option<Size> {
    option(&vm.config.scsi0, "size")?.parse().ok()
}

/// Proxmox makes an imported disk as large as its image, whatever the call that creates it says.
pub async fn grow(api: &Api, vm: &Vm, size: Size) -> Result<()> {
    if boot_size(vm).is_none_or(|it| it >= size) {
        return Ok(());
    }
    let request = Request::put(&vm.path(&["resize"]))
        .with("disk", BOOT_DISK)
        .with("size", format!("{}G", size.gib()))
        .with("digest", &vm.config.digest);
    task::perform(api, request).await
}

/// Those of the VM as it runs, and as it will once its pending changes are made.
pub async fn extra(api: &Api, vm: &Vm) -> Result<Vec<ExtraDisk>> {
    let mut disks = Vec::new();
    for current in [1, 0] {
        let request = Request::get(&vm.path(&["config"])).with("current", current);
        disks.extend(owned(&vm.id, &api.call(request).await?));
    }
    disks.sort_by(|a, b| a.id.cmp(&b.id));
    disks.dedup_by(|a, b| a.id == b.id);
    Ok(disks)
}

fn owned(vmid: &str, config: &Config) -> Vec<ExtraDisk> {
    let disk = |(key, drive): (&String, &Value)| {
        let slot = key.trim_end_matches(|c: char| c.is_ascii_digit());
        let drive = drive.as_str()?;
        let option = |name| option(drive, name);
        let volume = option("file").or(drive.split(',').find(|it| !it.contains('=')))?;
        let is_data = SLOTS.contains(&slot) && key != BOOT_DISK && option("media") != Some("cdrom");
        (is_data && owner(volume) == Some(vmid)).then(|| ExtraDisk {
            id: volume.to_owned(),
            size: option("size").and_then(|size| size.parse().ok()),
        })
    };
    config.iter().filter_map(disk).collect()
}

fn option<'a>(drive: &'a str, name: &str) -> Option<&'a str> {
    (drive.split(',')).find_map(|it| it.strip_prefix(name)?.strip_prefix('='))
}

/// A volume's name says whose it is. A host's device is nobody's, and a CSI driver's volumes are
/// those of a VMID that it keeps for them.
fn owner(volume: &str) -> Option<&str> {
    let (_, path) = volume
        .split_once(':')
        .filter(|_| !volume.starts_with('/'))?;
    let mut segments = path.rsplit('/');
    let name = segments.next()?;
    let folder = segments.next().filter(|it| it.parse::<u32>().is_ok());
    folder.or(name.split('-').nth(1))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_data_volumes_that_the_vm_owns_go_with_it() {
        let config = json!({
            "cores": 2,
            "description": "local-lvm:vm-800-disk-9",
            "efidisk0": "local-lvm:vm-800-disk-8,size=4M",
            "ide0": "local-lvm:vm-800-cloudinit,media=cdrom",
            "ide2": "local:iso/talos-800-a.iso,media=cdrom",
            "sata0": "nfs:100/base-100-disk-0.qcow2/800/data.qcow2,size=1T",
            "scsi0": "local-lvm:vm-800-disk-0,size=20G",
            "scsi1": "local-lvm:vm-800-disk-1,backup=0,size=500G",
            "scsi2": "local-lvm:vm-9999-pvc-1,size=8G",
            "scsi3": "/dev/disk/by-path/pci-0000:ata-800-1,size=4T",
            "scsihw": "virtio-scsi-pci",
            "unused0": "tank:vm-800-disk-2",
            "virtio0": "cache=none,file=tank:base-100-disk-0/vm-800-disk-3,size=512M",
        });
        let found = owned("800", &serde_json::from_value(config).unwrap());
        let found = found.iter().map(|it| (&*it.id, it.size.map(|it| it.mib())));
        let expected = [
            (
                "nfs:100/base-100-disk-0.qcow2/800/data.qcow2",
                Some(1 << 20),
            ),
            ("local-lvm:vm-800-disk-1", Some(500 << 10)),
            ("tank:vm-800-disk-2", None),
            ("tank:base-100-disk-0/vm-800-disk-3", Some(512)),
        ];
        assert_eq!(Vec::from_iter(found), expected);
    }
}
