//! Which settings the API accepts for a VM, and how it writes them down.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use uuid::Uuid;

use super::call::ApiError;
use super::property::{flag, has_only_options, head, option, size, without};
use super::storage;
use crate::fleet::Image;
use butler_model::Mac;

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
const FREE_TEXT: [&str; 13] = [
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
const PCI_OPTIONS: [&str; 5] = ["mapping", "mdev", "pcie", "rombar", "x-vga"];
/// With the values that each takes, where those are few.
const DRIVE_OPTIONS: [(&str, &str); 12] = [
    ("backup", "0 1"),
    ("cache", "none writethrough writeback directsync unsafe"),
    ("discard", "on ignore"),
    ("efitype", "2m 4m"),
    ("import-from", ""),
    ("iothread", "0 1"),
    ("media", "cdrom disk"),
    ("pre-enrolled-keys", "0 1"),
    ("serial", ""),
    ("size", ""),
    ("ssd", "0 1"),
    ("version", "v1.2 v2.0"),
];
pub const BUSES: [&str; 4] = ["ide", "sata", "scsi", "virtio"];
/// Of a volume that holds the firmware's variables or a TPM's state.
const SMALL_BYTES: u64 = 4 << 20;

/// The 3 of `net3`, if a VM has such a slot.
pub fn number_of(key: &str, kind: &str) -> Option<u8> {
    let last = match kind {
        "efidisk" | "tpmstate" => 0,
        "ide" => 3,
        "sata" => 5,
        "virtio" | "hostpci" => 15,
        "scsi" => 30,
        "net" => 31,
        _ => u8::MAX,
    };
    key.strip_prefix(kind)?
        .parse::<u8>()
        .ok()
        .filter(|it| *it <= last)
}

pub fn is_drive(key: &str) -> bool {
    is_firmware(key) || BUSES.iter().any(|bus| number_of(key, bus).is_some())
}

fn is_firmware(key: &str) -> bool {
    matches!(key, "efidisk0" | "tpmstate0")
}

/// The API sends it as one.
pub fn is_number(key: &str) -> bool {
    COUNTS.contains(&key) || FLAGS.contains(&key)
}

pub fn static_address(ipconfig: &str) -> Option<Ipv4Addr> {
    Some(option(ipconfig, "ip")?.parse::<Ipv4Net>().ok()?.addr())
}

/// Turns `storage:size` and `storage:cloudinit` into the volumes that would be made for them.
/// `old` is what the slot holds, and `disks` the number of the next volume.
pub fn allocate(
    vmid: u32,
    (key, drive): (&str, &str),
    old: Option<&str>,
    disks: &mut u32,
) -> Result<String, ApiError> {
    let invalid = || ApiError::parameter(key, "invalid format - unable to parse drive options");
    let options = drive.strip_prefix(head(drive)).unwrap_or_default();
    if !options.split(',').skip(1).all(is_drive_option) {
        return Err(invalid());
    }
    let volume = head(drive).trim_start_matches("file=");
    if volume == "none" {
        return Ok(drive.into());
    }
    if let Some(size) = old
        .filter(|it| head(it) == volume)
        .and_then(|it| option(it, "size"))
    {
        return Ok(format!("{volume}{},size={size}", without(options, "size")));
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
    let bytes = match (option(drive, "import-from"), gib) {
        (None, _) if is_firmware(key) => SMALL_BYTES,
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

fn is_drive_option(part: &str) -> bool {
    let allows = |(name, values): &(&str, &str)| {
        option(part, name)
            .is_some_and(|value| values.is_empty() || values.split(' ').any(|it| it == value))
    };
    DRIVE_OPTIONS.iter().any(allows)
}

pub fn normalize(key: &str, value: &str) -> Result<String, ApiError> {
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
        _ if number_of(key, "net").is_some() => nic(value),
        _ if number_of(key, "hostpci").is_some() && option(value, "mapping").is_none() => {
            let cause = format!("only root can set '{key}' config for non-mapped devices");
            return Err(ApiError::failed(cause));
        }
        _ if number_of(key, "hostpci").is_some() => keep_if(has_only_options(value, &PCI_OPTIONS)),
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
    let mac = mac.or(option(value, "macaddr"));
    let is_unicast =
        |text: &str| text.len() == 17 && text.parse().is_ok_and(|Mac(it)| it[0] & 1 == 0);
    let is_vlan = |tag: &str| tag.parse::<u16>().is_ok_and(|it| (1..=4094).contains(&it));
    let valid = NIC_MODELS.contains(&model)
        && options.iter().all(|it| has_only_options(it, &known))
        && mac.is_none_or(is_unicast)
        && option(value, "tag").is_none_or(is_vlan);
    let [_, a, b, c] = fastrand::u32(..).to_be_bytes();
    let generated = format!("BC:24:11:{a:02X}:{b:02X}:{c:02X}");
    let first = format!("{model}={}", mac.unwrap_or(&generated));
    valid.then(|| [vec![first.as_str()], options].concat().join(","))
}
