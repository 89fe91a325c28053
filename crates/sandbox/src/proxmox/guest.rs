//! The hardware that a VM's settings give its guest.

use super::property::{bytes, head, option};
use super::schema::{BUSES, static_address};
use super::settings::Settings;
use crate::fleet::{BootDevice, Disk, Firmware, Hardware, Image, Mainboard, mac_from};
use butler_model::Mac;

/// The CPU types below x86-64-v2. The first is the API's default.
const OLD_CPUS: [&str; 8] = [
    "kvm64", "kvm32", "qemu64", "qemu32", "486", "pentium", "core2duo", "Conroe",
];

impl Settings {
    pub fn hardware(&self, cdrom: Option<Image>) -> Hardware {
        let cpu = self
            .get("cpu")
            .map_or(OLD_CPUS[0], |it| option(it, "cputype").unwrap_or(head(it)));
        let uuid = self
            .get("smbios1")
            .and_then(|it| option(it, "uuid")?.parse().ok());
        let has_cloud_init = self.volumes().any(|volume| volume.ends_with("-cloudinit"));
        let boot_device = |key| match self.get(key)? {
            drive if head(drive).contains(":iso/") => Some(BootDevice::Cdrom),
            drive if head(drive).contains("-disk-") => Some(BootDevice::Disk),
            _ => None,
        };
        let mut macs = self.macs();
        Hardware {
            name: self.get("name").unwrap_or_default().into(),
            uuid: uuid.unwrap_or_default(),
            cloud: Default::default(),
            mac: macs.next().unwrap_or(mac_from(uuid.unwrap_or_default())),
            other_cards: macs.collect(),
            mainboard: Mainboard {
                firmware: self.firmware(),
                ..Mainboard::default()
            },
            disks: self.disks(),
            cdrom,
            boot_order: match self.boot_order() {
                Some(order) => order.filter_map(boot_device).collect(),
                None => vec![BootDevice::Disk, BootDevice::Cdrom],
            },
            modern_cpu: !OLD_CPUS.contains(&cpu),
            networked: self
                .get("net0")
                .and_then(|it| option(it, "bridge"))
                .is_some(),
            agent_port: self.has_agent(),
            cloud_init: self
                .get("ipconfig0")
                .and_then(static_address)
                .filter(|_| has_cloud_init),
        }
    }

    pub fn macs(&self) -> impl Iterator<Item = Mac> {
        (self.numbered("net").into_iter())
            .filter_map(|(_, it)| head(it).split_once('=')?.1.parse().ok())
    }

    /// Only the larger store for variables has room for keys.
    fn firmware(&self) -> Firmware {
        let store = |name| option(self.get("efidisk0")?, name);
        match (
            self.get("bios"),
            store("efitype"),
            store("pre-enrolled-keys"),
        ) {
            (Some("ovmf"), Some("4m"), Some("1")) => Firmware::VendorKeys,
            (Some("ovmf"), Some("4m"), _) => Firmware::SetupMode,
            (Some("ovmf"), ..) => Firmware::Uefi,
            _ => Firmware::Bios,
        }
    }

    /// Talos has no driver for the default LSI controller, so it does not see disks on that.
    pub fn disks(&self) -> Vec<Disk> {
        let scsi_works = self.get("scsihw").is_some_and(|it| !it.starts_with("lsi"));
        let (mut sd, mut vd) = ('a'..='z', 'a'..='z');
        let disk = |(key, drive): (&str, &str)| {
            let bytes = bytes(option(drive, "size")?)?;
            let device = match key.trim_end_matches(|c: char| c.is_ascii_digit()) {
                "scsi" if !scsi_works => return None,
                "virtio" => format!("/dev/vd{}", vd.next()?),
                _ => format!("/dev/sd{}", sd.next()?),
            };
            Some(Disk {
                serial: option(drive, "serial").map(|it| it.chars().take(20).collect()),
                ..Disk::new(device, bytes)
            })
        };
        let drives = BUSES.into_iter().flat_map(|bus| self.numbered(bus));
        drives.filter_map(disk).collect()
    }
}
