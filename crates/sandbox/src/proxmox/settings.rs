//! A VM's configuration: what the API accepts, how it stores it, and the hardware that results.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::Value;
use uuid::Uuid;

use super::call::{ApiError, Call};
use super::storage;
use crate::fleet::{BootDevice, Disk, Hardware, Image, mac_from, random_uuid};

const COUNTS: [&str; 5] = ["cores", "sockets", "vcpus", "balloon", "cpuunits"];
const FLAGS: [&str; 7] = [
    "onboot",
    "numa",
    "tablet",
    "kvm",
    "protection",
    "start",
    "ciupgrade",
];
const FREE_TEXT: [&str; 14] = [
    "description",
    "cpu",
    "machine",
    "vga",
    "serial0",
    "hotplug",
    "startup",
    "rng0",
    "nameserver",
    "searchdomain",
    "citype",
    "ciuser",
    "efidisk0",
    "pool",
];
const CONTROLLERS: [&str; 6] = [
    "lsi",
    "lsi53c810",
    "virtio-scsi-pci",
    "virtio-scsi-single",
    "megasas",
    "pvscsi",
];
const NIC_MODELS: [&str; 5] = ["virtio", "e1000", "e1000e", "rtl8139", "vmxnet3"];
/// The CPU types below x86-64-v2. The first is the API's default.
const OLD_CPUS: [&str; 8] = [
    "kvm64", "kvm32", "qemu64", "qemu32", "486", "pentium", "core2duo", "Conroe",
];

const UNITS: [(&str, u32); 5] = [("T", 40), ("G", 30), ("M", 20), ("K", 10), ("", 0)];

#[derive(Clone, Debug, Default)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// Checks the parameters of a create call, and writes them as Proxmox would.
    pub fn parse(vmid: u32, call: &Call) -> Result<Self, ApiError> {
        let mut settings = Self::default();
        let mut disks = 0;
        for (key, value) in call.params.iter().filter(|(key, _)| *key != "vmid") {
            let stored = match is_drive(key) {
                true => allocate(vmid, key, value, &mut disks)?,
                false => normalize(key, value)?,
            };
            settings.0.insert(key.clone(), stored);
        }
        settings
            .0
            .entry("smbios1".into())
            .or_insert_with(|| format!("uuid={}", random_uuid()));
        Ok(settings)
    }

    /// A disk that is deleted or replaced stays as `unusedN`, until that is deleted too.
    pub fn change_drives(&mut self, vmid: u32, call: &Call) -> Result<(), ApiError> {
        let number = |volume: &str| volume.rsplit_once("-disk-")?.1.parse::<u32>().ok();
        let mut disks = self.volumes().filter_map(number).max().map_or(0, |n| n + 1);
        let deleted = call.get("delete").into_iter().flat_map(|it| it.split(','));
        let given = call.params.iter().filter(|(key, _)| *key != "delete");
        let changes =
            (deleted.map(|key| (key, None))).chain(given.map(|(key, it)| (&**key, Some(it))));
        for (key, drive) in changes {
            let old = match drive {
                Some(drive) if is_drive(key) => self
                    .0
                    .insert(key.into(), allocate(vmid, key, drive, &mut disks)?),
                None if is_drive(key) || is_numbered(key, "unused") => self.0.remove(key),
                _ => return Err(ApiError::parameter(key, "the sandbox changes only drives")),
            };
            if let Some(old) = old.filter(|it| is_drive(key) && it.contains("-disk-")) {
                let free = (0..=u8::MAX)
                    .map(|n| format!("unused{n}"))
                    .find(|it| !self.0.contains_key(it));
                self.0.extend(free.map(|key| (key, head(&old).into())));
            }
        }
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.0.insert(key.into(), value.into());
    }

    /// Removes a parameter that is an instruction to the create call rather than a setting.
    pub fn take_flag(&mut self, key: &str) -> bool {
        self.0.remove(key).is_some_and(|value| value == "1")
    }

    pub fn to_json(&self) -> serde_json::Map<String, Value> {
        let typed = |(key, text): (&String, &String)| {
            let is_number = COUNTS.contains(&key.as_str()) || FLAGS.contains(&key.as_str());
            let number = text.parse::<u64>().ok().filter(|_| is_number);
            (
                key.clone(),
                number.map_or_else(|| text.as_str().into(), Value::from),
            )
        };
        self.0.iter().map(typed).collect()
    }

    fn drives(&self) -> impl Iterator<Item = (&str, &str)> {
        let drives = self.0.iter().filter(|(key, _)| is_drive(key));
        drives.map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The disks that the VM owns.
    pub fn volumes(&self) -> impl Iterator<Item = &str> {
        (self
            .0
            .iter()
            .filter(|(key, _)| is_drive(key) || is_numbered(key, "unused")))
        .map(|(_, drive)| head(drive))
        .filter(|volume| volume.contains(":vm-"))
    }

    /// The ISO in its drive.
    pub fn iso(&self) -> Option<&str> {
        self.drives()
            .map(|(_, drive)| head(drive))
            .find(|volume| volume.contains(":iso/"))
    }

    pub fn size_of(&self, drive: &str) -> Option<u64> {
        bytes(option(self.get(drive)?, "size")?)
    }

    pub fn set_size(&mut self, drive: &str, bytes: u64) {
        if let Some(drive) = self.0.get_mut(drive) {
            *drive = format!("{},size={}", without(drive, "size"), size(bytes));
        }
    }

    pub fn bridge(&self) -> Option<&str> {
        option(self.get("net0")?, "bridge")
    }

    pub fn mac(&self) -> Option<&str> {
        Some(head(self.get("net0")?).split_once('=')?.1)
    }

    pub fn has_agent(&self) -> bool {
        self.get("agent")
            .is_some_and(|it| flag(option(it, "enabled").unwrap_or(head(it))) == Some("1"))
    }

    fn boot_order(&self) -> Option<impl Iterator<Item = &str>> {
        Some(option(self.get("boot")?, "order")?.split(';'))
    }

    pub fn missing_boot_device(&self) -> Option<&str> {
        self.boot_order()?.find(|device| self.get(device).is_none())
    }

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
        Hardware {
            name: self.get("name").unwrap_or_default().into(),
            uuid: uuid.unwrap_or_default(),
            cloud: Default::default(),
            mac: mac_from(uuid.unwrap_or_default()),
            disks: self.disks(),
            cdrom,
            boot_order: match self.boot_order() {
                Some(order) => order.filter_map(boot_device).collect(),
                None => vec![BootDevice::Disk, BootDevice::Cdrom],
            },
            modern_cpu: !OLD_CPUS.contains(&cpu),
            networked: self.bridge().is_some(),
            agent_port: self.has_agent(),
            cloud_init: self
                .get("ipconfig0")
                .and_then(static_address)
                .filter(|_| has_cloud_init),
        }
    }

    /// Talos has no driver for the default LSI controller, so it does not see disks on that.
    pub fn disks(&self) -> Vec<Disk> {
        let scsi_works = self.get("scsihw").is_some_and(|it| !it.starts_with("lsi"));
        let (mut sd, mut vd) = ('a'..='z', 'a'..='z');
        let disk = |(key, _): (&str, &str)| {
            let bytes = self.size_of(key)?;
            let device = match key.trim_end_matches(|c: char| c.is_ascii_digit()) {
                "scsi" if !scsi_works => return None,
                "virtio" => format!("/dev/vd{}", vd.next()?),
                _ => format!("/dev/sd{}", sd.next()?),
            };
            Some(Disk::new(device, bytes))
        };
        self.drives().filter_map(disk).collect()
    }
}

fn is_drive(key: &str) -> bool {
    ["scsi", "virtio", "sata", "ide"]
        .into_iter()
        .any(|bus| is_numbered(key, bus))
}

fn is_numbered(key: &str, prefix: &str) -> bool {
    key.strip_prefix(prefix)
        .is_some_and(|number| number.parse::<u8>().is_ok())
}

/// The first part of `a,b=c,d=e`.
fn head(value: &str) -> &str {
    value.split(',').next().unwrap_or_default()
}

fn option<'a>(value: &'a str, name: &str) -> Option<&'a str> {
    value
        .split(',')
        .find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
}

fn without(value: &str, name: &str) -> String {
    Vec::from_iter(value.split(',').filter(|it| option(it, name).is_none())).join(",")
}

/// The image that a new drive is to be a copy of.
pub fn import_source(drive: &str) -> Option<&str> {
    option(drive, "import-from")
}

/// Reads `20G`. A bare number is in bytes.
pub fn bytes(size: &str) -> Option<u64> {
    let scaled = |(unit, shift)| Some((size.strip_suffix(unit)?, shift));
    let (number, shift) = UNITS.into_iter().find_map(scaled)?;
    number.parse::<u64>().ok()?.checked_mul(1 << shift)
}

/// In the largest unit that fits.
fn size(bytes: u64) -> String {
    let fits = |(_, shift): &(_, u32)| bytes.trailing_zeros() >= *shift;
    let (unit, shift) = UNITS.into_iter().find(fits).unwrap_or_default();
    format!("{}{unit}", bytes >> shift)
}

fn has_only_options(value: &str, known: &[&str]) -> bool {
    value.split(',').all(|part| {
        part.split_once('=')
            .is_some_and(|(name, _)| known.contains(&name))
    })
}

fn flag(value: &str) -> Option<&'static str> {
    match value {
        "1" | "on" | "yes" | "true" => Some("1"),
        "0" | "off" | "no" | "false" => Some("0"),
        _ => None,
    }
}

fn static_address(ipconfig: &str) -> Option<Ipv4Addr> {
    Some(option(ipconfig, "ip")?.parse::<Ipv4Net>().ok()?.addr())
}

/// Turns `storage:size` and `storage:cloudinit` into the volumes that would be made for them.
fn allocate(vmid: u32, key: &str, drive: &str, disks: &mut u32) -> Result<String, ApiError> {
    let invalid = || ApiError::parameter(key, "invalid format - unable to parse drive options");
    let options = drive.strip_prefix(head(drive)).unwrap_or_default();
    let volume = head(drive).trim_start_matches("file=");
    if volume == "none" {
        return Ok(drive.into());
    }
    let (storage, name) = volume.split_once(':').ok_or_else(invalid)?;
    if name.starts_with("iso/") {
        storage::require(storage, "iso")?;
        let is_cdrom = option(drive, "media") == Some("cdrom");
        return is_cdrom
            .then(|| format!("{volume}{options}"))
            .ok_or_else(invalid);
    }
    storage::require(storage, "images")?;
    if name == "cloudinit" {
        return Ok(format!("{storage}:vm-{vmid}-cloudinit,media=cdrom"));
    }
    let gib: u32 = name.parse().map_err(|_| invalid())?;
    let bytes = match (import_source(drive), gib) {
        (None, _) => u64::from(gib) << 30,
        (Some(source), 0) if source.contains(":import/") => Image::DISK_BYTES,
        (Some(source), 0) => {
            let problem = format!("{source} has wrong type - needs to be 'images' or 'import'");
            return Err(ApiError::parameter(key, problem));
        }
        (Some(_), _) => {
            let problem =
                "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>";
            return Err(ApiError::parameter(key, problem));
        }
    };
    let (number, options) = (
        std::mem::replace(disks, *disks + 1),
        without(options, "import-from"),
    );
    Ok(format!(
        "{storage}:vm-{vmid}-disk-{number}{options},size={}",
        size(bytes)
    ))
}

fn normalize(key: &str, value: &str) -> Result<String, ApiError> {
    let keep_if = |valid: bool| valid.then(|| value.to_owned());
    let stored = match key {
        "name" => keep_if(value.split('.').all(is_dns_label)),
        "tags" => tags(value),
        "description" => Some(value.trim_end().into()),
        "memory" => keep_if(value.parse::<u64>().is_ok_and(|mib| mib >= 16)),
        "scsihw" => keep_if(CONTROLLERS.contains(&value)),
        "bios" => keep_if(matches!(value, "seabios" | "ovmf")),
        "ostype" => keep_if(matches!(value, "l26" | "l24" | "other")),
        "boot" => keep_if(has_only_options(value, &["order"])),
        "agent" => keep_if(flag(option(value, "enabled").unwrap_or(head(value))).is_some()),
        "smbios1" => keep_if(is_smbios(value)),
        "ipconfig0" if static_address(value).is_some_and(|address| !address.is_loopback()) => {
            return Err(ApiError::parameter(
                key,
                "the sandbox has only addresses in 127.0.0.0/8",
            ));
        }
        "ipconfig0" => keep_if(
            has_only_options(value, &["ip", "gw", "ip6", "gw6"])
                && (option(value, "ip") == Some("dhcp") || static_address(value).is_some()),
        ),
        _ if is_numbered(key, "net") => nic(value),
        _ if COUNTS.contains(&key) => keep_if(
            value
                .parse::<u32>()
                .is_ok_and(|n| n > 0 || key == "balloon"),
        ),
        _ if FLAGS.contains(&key) => flag(value).map(str::to_owned),
        _ if FREE_TEXT.contains(&key) => keep_if(true),
        _ => return Err(ApiError::unknown_parameter(key)),
    };
    stored.ok_or_else(|| ApiError::parameter(key, format!("invalid format - not a valid {key}")))
}

fn is_dns_label(label: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    label.starts_with(edge) && label.ends_with(edge) && label.chars().all(|c| edge(c) || c == '-')
}

fn is_smbios(value: &str) -> bool {
    let fields = [
        "uuid",
        "base64",
        "family",
        "manufacturer",
        "product",
        "serial",
        "sku",
        "version",
    ];
    let is_uuid = |text: &str| Uuid::parse_str(text).is_ok() && text.len() == 36;
    has_only_options(value, &fields) && option(value, "uuid").is_none_or(is_uuid)
}

/// Tags come back in lower case, sorted, and joined with semicolons.
fn tags(value: &str) -> Option<String> {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let tags = value.split([';', ',', ' ']).filter(|tag| !tag.is_empty());
    let checked = tags.map(|tag| {
        let valid = tag.starts_with(word) && tag.chars().all(|c| word(c) || "+.-".contains(c));
        valid.then(|| tag.to_lowercase())
    });
    Some(Vec::from_iter(checked.collect::<Option<BTreeSet<_>>>()?).join(";"))
}

/// `virtio,bridge=vmbr0` becomes `virtio=<MAC>,bridge=vmbr0`.
fn nic(value: &str) -> Option<String> {
    let first = head(value).trim_start_matches("model=");
    let (model, mac) = first
        .split_once('=')
        .map_or((first, None), |(model, mac)| (model, Some(mac)));
    let options: Vec<&str> = value
        .split(',')
        .skip(1)
        .filter(|it| !it.starts_with("macaddr="))
        .collect();
    let known = [
        "bridge",
        "tag",
        "firewall",
        "mtu",
        "queues",
        "rate",
        "link_down",
        "trunks",
    ];
    let valid =
        NIC_MODELS.contains(&model) && options.iter().all(|it| has_only_options(it, &known));
    let [_, a, b, c] = fastrand::u32(..).to_be_bytes();
    let generated = format!("BC:24:11:{a:02X}:{b:02X}:{c:02X}");
    let first = format!(
        "{model}={}",
        mac.or(option(value, "macaddr")).unwrap_or(&generated)
    );
    valid.then(|| [vec![first.as_str()], options].concat().join(","))
}
