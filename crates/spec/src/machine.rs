//! A machine's hardware: as the file asks for it, and as a provider finds it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Size;
use butler_model::{Board, Digest, Mac, Shape};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub cpu: u32,
    pub memory: Size,
    pub disk: Size,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extra_disks: Vec<DataDisk>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_type: Option<String>,
    /// Where it is created, or the one that is borrowed. Unset, butler chooses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// For its disks. Unset, it is the provider's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub storage: Option<String>,
    /// The first has the node's address. Empty, there is one, as the provider's keys say.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cards: Vec<Card>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pci: Vec<Pci>,
    #[serde(flatten)]
    pub board: Board,
}

/// A disk that Talos leaves for the user's data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "WrittenDisk", into = "WrittenDisk")]
pub struct DataDisk {
    pub size: Size,
    /// Unset, it is the machine's.
    pub storage: Option<String>,
    pub options: DiskOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DiskOptions {
    /// Space that the guest frees goes back to the storage.
    #[serde(skip_serializing_if = "is_on")]
    pub discard: bool,
    /// Unset, it is the hypervisor's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<Cache>,
    /// The hypervisor's backups include it.
    #[serde(skip_serializing_if = "is_on")]
    pub backup: bool,
}

/// In QEMU's words, which Proxmox and libvirt share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cache {
    None,
    WriteThrough,
    WriteBack,
    DirectSync,
    Unsafe,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    /// Unset, it is the provider's network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bridge: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u16>,
    /// Unset, the provider chooses one, which the card then keeps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mac: Option<Mac>,
}

/// A device of the host's, by the name of its resource mapping.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pci {
    pub mapping: String,
    /// The type of mediated device, where machines share it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mdev: Option<String>,
}

/// A disk with nothing but a size is written as that size.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum WrittenDisk {
    Plain(Size),
    Full {
        size: Size,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        storage: Option<String>,
        #[serde(flatten)]
        options: DiskOptions,
    },
}

impl Machine {
    pub fn shape(&self) -> Shape {
        let options = Vec::from_iter(self.extra_disks.iter().map(|it| it.options));
        let is_plain = self.cards.is_empty()
            && self.pci.is_empty()
            && options.iter().all(|it| *it == DiskOptions::default());
        let devices = || Digest::of(json!([self.cards, self.pci, options]).to_string());
        Shape {
            cpu: self.cpu,
            memory_mib: self.memory.mib(),
            disk_gib: self.disk.gib(),
            extra_disks_gib: self.extra_disks.iter().map(|it| it.size.gib()).collect(),
            server_type: self.server_type.clone(),
            board: self.board,
            devices: (!is_plain).then(devices),
            ..Shape::default()
        }
    }

    /// Its cards, with what they leave open taken from the provider's own. Only the first one
    /// takes its VLAN.
    pub fn cards_on(&self, usual: &Card) -> Vec<Card> {
        let mut cards = self.cards.clone();
        cards.resize_with(cards.len().max(1), Card::default);
        for (index, card) in cards.iter_mut().enumerate() {
            if card.bridge.is_none() {
                card.bridge.clone_from(&usual.bridge);
                card.vlan = card.vlan.or(usual.vlan.filter(|_| index == 0));
            }
        }
        cards
    }

    /// Whether a second machine like it could not run beside it.
    pub fn is_exclusive(&self) -> bool {
        !self.pci.is_empty() || self.cards.iter().any(|it| it.mac.is_some())
    }

    fn cores(&self) -> String {
        match self.cpu {
            1 => "1 core".to_owned(),
            many => format!("{many} cores"),
        }
    }

    /// The boot disk's size, and then those of the others.
    pub fn disk_sizes(&self) -> impl Iterator<Item = Size> {
        (std::iter::once(self.disk)).chain(self.extra_disks.iter().map(|it| it.size))
    }
}

impl DataDisk {
    /// Starts the serial number of each, by which the guest and butler tell it from any other disk.
    pub const SERIAL: &str = "butler-data-";

    /// That of the machine's `index`th, from 0.
    pub fn serial(index: usize) -> String {
        format!("{}{}", Self::SERIAL, index + 1)
    }
}

impl Cache {
    pub const ALL: [Self; 5] = [
        Self::None,
        Self::WriteThrough,
        Self::WriteBack,
        Self::DirectSync,
        Self::Unsafe,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::WriteThrough => "writethrough",
            Self::WriteBack => "writeback",
            Self::DirectSync => "directsync",
            Self::Unsafe => "unsafe",
        }
    }
}

impl Default for DiskOptions {
    fn default() -> Self {
        Self {
            discard: true,
            cache: None,
            backup: true,
        }
    }
}

fn is_on(flag: &bool) -> bool {
    *flag
}

impl From<Size> for DataDisk {
    fn from(size: Size) -> Self {
        Self {
            size,
            ..Self::default()
        }
    }
}

impl From<WrittenDisk> for DataDisk {
    fn from(written: WrittenDisk) -> Self {
        match written {
            WrittenDisk::Plain(size) => size.into(),
            WrittenDisk::Full {
                size,
                storage,
                options,
            } => Self {
                size,
                storage,
                options,
            },
        }
    }
}

impl From<DataDisk> for WrittenDisk {
    fn from(disk: DataDisk) -> Self {
        match disk == disk.size.into() {
            true => Self::Plain(disk.size),
            false => Self::Full {
                size: disk.size,
                storage: disk.storage,
                options: disk.options,
            },
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let on = |storage: &Option<String>| {
            storage
                .iter()
                .map(|it| format!(" on {it}"))
                .collect::<String>()
        };
        match &self.server_type {
            Some(name) => f.write_str(name)?,
            None => {
                let (cores, memory, disk) = (self.cores(), self.memory, self.disk);
                write!(
                    f,
                    "{cores}, {memory} of memory, {disk} of disk{}",
                    on(&self.storage)
                )?;
            }
        }
        for disk in &self.extra_disks {
            write!(f, ", an extra disk of {}{}", disk.size, on(&disk.storage))?;
        }
        self.cards
            .iter()
            .try_for_each(|it| write!(f, ", a card on {it}"))?;
        self.pci
            .iter()
            .try_for_each(|it| write!(f, ", the device {it}"))?;
        if !self.board.firmware.is_bios() {
            write!(f, ", {}", self.board.firmware)?;
        }
        f.write_str(if self.board.tpm { ", a TPM" } else { "" })
    }
}

impl fmt::Display for DiskOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (discard, backup) = (self.discard, self.backup);
        let cache = self.cache.map_or("default", Cache::name);
        write!(f, "discard {discard}, cache {cache}, backup {backup}")
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.bridge.as_deref().unwrap_or("the provider's network"))?;
        self.vlan.map_or(Ok(()), |it| write!(f, " VLAN {it}"))?;
        self.mtu.map_or(Ok(()), |it| write!(f, " MTU {it}"))?;
        self.mac.map_or(Ok(()), |it| write!(f, " as {it}"))
    }
}

impl fmt::Display for Pci {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.mapping)?;
        (self.mdev.as_ref()).map_or(Ok(()), |it| write!(f, " ({it})"))
    }
}
