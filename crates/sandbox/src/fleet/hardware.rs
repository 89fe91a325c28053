//! What a provider gives a machine.

use std::net::Ipv4Addr;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Image, Mainboard};
use butler_model::Mac;

#[derive(Clone, Debug)]
pub struct Hardware {
    pub name: String,
    /// Nil if the firmware gives none.
    pub uuid: Uuid,
    /// Of its first card, which has its address.
    pub mac: Mac,
    pub other_cards: Vec<Mac>,
    pub mainboard: Mainboard,
    /// The disks that Talos has a driver for.
    pub disks: Vec<Disk>,
    pub cdrom: Option<Image>,
    pub boot_order: Vec<BootDevice>,
    /// Whether the CPU is x86-64-v2 or better.
    pub modern_cpu: bool,
    pub networked: bool,
    /// Whether there is a port for the guest agent to talk on.
    pub agent_port: bool,
    /// The static address on its cloud-init drive.
    pub cloud_init: Option<Ipv4Addr>,
    pub cloud: CloudNetwork,
}

/// What a cloud puts around a machine. The sandbox opens no port at either address.
#[derive(Clone, Copy, Debug, Default, Args, Serialize, Deserialize)]
pub struct CloudNetwork {
    /// Its address on a second network, which its kubelet takes if its config says so
    #[arg(long, value_name = "ADDRESS")]
    pub private_address: Option<Ipv4Addr>,
    /// The address of a load balancer through which other nodes reach its Kubernetes API
    #[arg(long, value_name = "ADDRESS")]
    pub behind: Option<Ipv4Addr>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disk {
    pub device: String,
    pub bytes: u64,
    /// Its name in `/dev/disk/by-id`.
    pub id: Option<String>,
    pub serial: Option<String>,
    pub usb: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum BootDevice {
    Disk,
    Cdrom,
}

impl Disk {
    pub fn new(device: String, bytes: u64) -> Self {
        Self {
            device,
            bytes,
            id: None,
            serial: None,
            usb: false,
        }
    }

    pub fn link(&self) -> Option<String> {
        self.id.as_ref().map(|id| format!("/dev/disk/by-id/{id}"))
    }
}

impl Hardware {
    /// A machine with nothing to boot.
    pub fn bare(name: &str) -> Self {
        Self {
            name: name.into(),
            uuid: random_uuid(),
            mac: mac_from(random_uuid()),
            other_cards: Vec::new(),
            mainboard: Mainboard::default(),
            disks: vec![Disk::new("/dev/sda".into(), 20 << 30)],
            cdrom: None,
            boot_order: vec![BootDevice::Disk, BootDevice::Cdrom],
            modern_cpu: true,
            networked: true,
            agent_port: false,
            cloud_init: None,
            cloud: CloudNetwork::default(),
        }
    }

    /// A machine that boots Talos into maintenance mode.
    pub fn talos(name: &str) -> Self {
        Self {
            cdrom: Some(Image::STOCK),
            ..Self::bare(name)
        }
    }
}

/// A locally administered address, as hypervisors make them up.
pub fn mac_from(uuid: Uuid) -> Mac {
    let [.., a, b, c, d, e] = uuid.into_bytes();
    Mac([2, a, b, c, d, e])
}

pub fn random_uuid() -> Uuid {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes()).into_uuid()
}
