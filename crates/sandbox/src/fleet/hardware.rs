//! What a provider gives a machine, and the Talos images that it can run.

use std::net::Ipv4Addr;

use clap::{Args, ValueEnum};
use semver::Version;
use serde::{Deserialize, Serialize};
use url::Url;
use uuid::Uuid;

use butler_model::Mac;
use butler_spec::BootFrom;

/// The Image Factory's schematic with no extensions. Any other is taken to hold the guest agent.
const PLAIN_SCHEMATIC: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

#[derive(Clone, Debug)]
pub struct Hardware {
    pub name: String,
    /// Nil if the firmware gives none.
    pub uuid: Uuid,
    pub mac: Mac,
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
    pub usb: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum BootDevice {
    Disk,
    Cdrom,
}

/// A build of Talos, as an ISO or installed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub version: Version,
    pub platform: Platform,
    pub guest_agent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "lower")]
pub enum Platform {
    Metal,
    NoCloud,
    Hcloud,
}

impl Disk {
    pub fn new(device: String, bytes: u64) -> Self {
        Self {
            device,
            bytes,
            id: None,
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

impl Image {
    pub const STOCK: Self = Self {
        version: Version::new(1, 12, 6),
        platform: Platform::Metal,
        guest_agent: false,
    };

    /// A disk image's size to its guest, from Talos 1.11. Two boot loaders take nearly all of it.
    pub const DISK_BYTES: u64 = 4247 << 20;

    /// Reads `…/image/<schematic>/<version>/<platform>-amd64.<extension>`, or a release's
    /// `…/<version>/metal-amd64.<extension>`.
    pub fn from_url(url: &Url, kind: BootFrom) -> Option<Self> {
        let mut segments = url.path_segments()?.rev();
        let ending = format!("-amd64.{}", kind.extension());
        let platform = Platform::named(segments.next()?.strip_suffix(&ending)?)?;
        Self::new(segments.next()?, platform, segments.next())
    }

    /// Reads `…/[<platform>-]installer[/<schematic>]:<version>`.
    pub fn from_installer(reference: &str) -> Option<Self> {
        let (repository, tag) = reference.split('@').next()?.rsplit_once(':')?;
        let platform = (repository.split('/'))
            .find_map(|segment| Platform::named(segment.strip_suffix("-installer")?));
        Self::new(
            tag,
            platform.unwrap_or(Platform::Metal),
            repository.rsplit('/').next(),
        )
    }

    fn new(tag: &str, platform: Platform, schematic: Option<&str>) -> Option<Self> {
        Some(Self {
            version: tag.strip_prefix('v')?.parse().ok()?,
            platform,
            guest_agent: schematic
                .is_some_and(|id| id.len() == PLAIN_SCHEMATIC.len() && id != PLAIN_SCHEMATIC),
        })
    }
}

impl Platform {
    fn named(name: &str) -> Option<Self> {
        Self::from_str(name, false).ok()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Metal => "metal",
            Self::NoCloud => "nocloud",
            Self::Hcloud => "hcloud",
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_iso_and_its_installer_are_the_same_image() {
        let schematic = "c".repeat(64);
        let url = format!("https://factory.test/image/{schematic}/v1.11.6/nocloud-amd64.iso");
        let iso = Image::from_url(&url.parse().unwrap(), BootFrom::Iso).unwrap();
        assert!(iso.guest_agent);
        assert_eq!((iso.platform, iso.version.minor), (Platform::NoCloud, 11));
        let installer = format!("factory.test:8443/nocloud-installer/{schematic}:v1.11.6");
        assert_eq!(Image::from_installer(&installer), Some(iso));
    }

    #[test]
    fn plain_images_have_no_guest_agent() {
        let plain = format!("factory.test/metal-installer/{PLAIN_SCHEMATIC}:v1.12.6");
        for installer in [&plain, "registry.test/siderolabs/installer:v1.12.6"] {
            assert_eq!(Image::from_installer(installer), Some(Image::STOCK));
        }
    }
}
