//! What a machine is made of, as far as the journal has to know.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::{Digest, HostId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shape {
    pub cpu: u32,
    pub memory_mib: u64,
    pub disk_gib: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub static_address: Option<Ipv4Addr>,
    /// They hold the user's data, which no wipe of Talos touches.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extra_disks_gib: Vec<u64>,
    /// At a provider that sells fixed sizes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_type: Option<String>,
    /// The machine, if it existed before and is only lent to the cluster. It has no sizes then.
    #[serde(rename = "borrowed", default, skip_serializing_if = "Option::is_none")]
    pub inventory_host: Option<HostId>,
    #[serde(flatten)]
    pub board: Board,
    /// Stands for its cards, its PCI devices and its disks' options, if the file names any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub devices: Option<Digest>,
}

/// Talos is installed for one board, and its disk keys may be sealed to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Board {
    #[serde(skip_serializing_if = "Firmware::is_bios")]
    pub firmware: Firmware,
    /// Unset, it is the provider's usual one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chipset: Option<Chipset>,
    #[serde(skip_serializing_if = "Not::not")]
    pub tpm: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Firmware {
    #[default]
    Bios,
    Uefi,
    /// UEFI, with room for the keys that Talos' image enrols.
    SecureBoot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Chipset {
    I440fx,
    Q35,
}

impl Shape {
    /// Whether a machine can go from this to `other`, and keep all that is on its disks.
    pub fn can_become(&self, other: &Self) -> bool {
        let disks = |it: &Self| [&[it.disk_gib][..], &it.extra_disks_gib].concat();
        let (have, want) = (disks(self), disks(other));
        (self.static_address, &self.server_type, self.board)
            == (other.static_address, &other.server_type, other.board)
            && have.len() <= want.len()
            && have.iter().zip(want).all(|(has, wants)| *has <= wants)
    }
}

impl Firmware {
    pub fn is_bios(&self) -> bool {
        *self == Self::Bios
    }
}

impl fmt::Display for Firmware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bios => "BIOS",
            Self::Uefi => "UEFI",
            Self::SecureBoot => "UEFI with Secure Boot",
        })
    }
}

impl fmt::Display for Chipset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::I440fx => "i440fx",
            Self::Q35 => "q35",
        })
    }
}
