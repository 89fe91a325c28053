//! What butler reads of a domain.

use serde::Deserialize;
use uuid::Uuid;

use super::devices::BOOT_DISK;
use super::virsh::Virsh;
use super::xml;
use butler_model::{Board, Chipset, Claim, Firmware, Mac};
use butler_ports::{PortError, Result};
use butler_spec::{Cache, Card, DataDisk, DiskOptions, Size};

#[derive(Debug, Deserialize)]
pub struct Domain {
    #[serde(rename = "@type")]
    kind: String,
    pub name: String,
    pub uuid: Uuid,
    #[serde(default)]
    metadata: Metadata,
    /// In KiB.
    memory: u64,
    vcpu: Vcpu,
    #[serde(default)]
    cpu: Cpu,
    os: Os,
    #[serde(default)]
    devices: Devices,
}

#[derive(Debug, Default, Deserialize)]
struct Metadata {
    #[serde(rename = "butler-claim")]
    claim: Option<String>,
}

#[derive(Debug, Deserialize)]
struct Vcpu {
    #[serde(rename = "@current")]
    online: Option<u32>,
    #[serde(rename = "$text")]
    most: u32,
}

#[derive(Debug, Default, Deserialize)]
struct Cpu {
    numa: Option<Attributes>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Os {
    /// Before 9.2, libvirt shows this of a definition, and the loader's type while it runs.
    #[serde(rename = "@firmware")]
    firmware: String,
    #[serde(rename = "type")]
    kind: Attributes,
    loader: Attributes,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Devices {
    disk: Vec<Disk>,
    interface: Vec<Interface>,
    tpm: Vec<Attributes>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Disk {
    source: Source,
    backing_store: Option<Box<Disk>>,
    target: Attributes,
    driver: Attributes,
    serial: String,
    /// Zero unless the domain was [measured](Domain::measure).
    #[serde(skip)]
    pub size: Size,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Interface {
    mac: Attributes,
    source: Source,
    mtu: Attributes,
    vlan: Vlan,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Vlan {
    tag: Vec<Attributes>,
}

/// Those that butler reads, of whichever element. They stay text, so that no value in somebody
/// else's domain is an error.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Attributes {
    #[serde(rename = "@address")]
    address: String,
    #[serde(rename = "@cache")]
    cache: String,
    #[serde(rename = "@dev")]
    dev: String,
    #[serde(rename = "@discard")]
    discard: String,
    #[serde(rename = "@id")]
    id: String,
    #[serde(rename = "@machine")]
    machine: String,
    #[serde(rename = "@secure")]
    secure: String,
    #[serde(rename = "@size")]
    size: String,
    #[serde(rename = "@type")]
    kind: String,
}

/// Of a disk or of an interface.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Source {
    #[serde(rename = "@file")]
    file: String,
    #[serde(rename = "@volume")]
    volume: String,
    #[serde(rename = "@network")]
    network: String,
    #[serde(rename = "@bridge")]
    bridge: String,
}

pub fn gone() -> PortError {
    PortError::Unavailable("its domain is gone".into())
}

impl Domain {
    /// Each as it runs, or else as it is defined.
    pub async fn all(virsh: &Virsh) -> Result<Vec<Self>> {
        let uuids = virsh.uuids(&["list", "--all"]).await?;
        virsh.dump("dumpxml", &uuids).await
    }

    /// Each both as it runs and as it will next start, which may be with other devices.
    pub async fn all_versions(virsh: &Virsh) -> Result<Vec<Self>> {
        let running = virsh.uuids(&["list"]).await?;
        let mut all = Self::all(virsh).await?;
        all.extend(virsh.dump("dumpxml --inactive", &running).await?);
        Ok(all)
    }

    /// virsh reports every failed lookup alike, so only the list proves a domain absent.
    pub async fn find(virsh: &Virsh, uuid: Uuid) -> Result<Option<Self>> {
        if !virsh.uuids(&["list", "--all"]).await?.contains(&uuid) {
            return Ok(None);
        }
        Ok(virsh.dump("dumpxml", &[uuid]).await?.pop())
    }

    /// The claim's domain, with the sizes of its disks, over one connection.
    pub async fn measure(virsh: &Virsh, claim: &Claim) -> Result<Self> {
        const END: &str = "</domain>";
        let ask = format!("dumpxml {0}; domblkinfo {0} --all", claim.uuid);
        let answer = virsh.read(&[&ask]).await?;
        let (text, table) = answer.split_at(answer.rfind(END).ok_or_else(gone)? + END.len());
        let mut domain: Self = xml::parse(text)?;
        for row in table.lines() {
            if let [name, bytes, ..] = Vec::from_iter(row.split_whitespace())[..]
                && let Ok(bytes) = bytes.parse::<u64>()
                && let Some(disk) =
                    (domain.devices.disk.iter_mut()).find(|it| it.target.dev == name)
            {
                disk.size = Size::from_mib(bytes >> 20);
            }
        }
        domain.carries(claim).then_some(domain).ok_or_else(gone)
    }

    /// The claim that this very domain was made for. A clone has the metadata and another UUID.
    pub fn claim(&self) -> Option<Claim> {
        let claim: Claim = serde_json::from_str(self.metadata.claim.as_ref()?).ok()?;
        (claim.uuid == self.uuid).then_some(claim)
    }

    pub fn carries(&self, claim: &Claim) -> bool {
        (self.claim()).is_some_and(|it| (it.cluster.id, it.uuid) == (claim.cluster.id, claim.uuid))
    }

    pub fn is_emulated(&self) -> bool {
        self.kind == "qemu"
    }

    pub fn cores(&self) -> u32 {
        self.vcpu.online.unwrap_or(self.vcpu.most)
    }

    pub fn memory(&self) -> Size {
        Size::from_mib(self.memory >> 10)
    }

    pub fn has_numa_cells(&self) -> bool {
        self.cpu.numa.is_some()
    }

    pub fn board(&self) -> Board {
        let Os { kind, loader, .. } = &self.os;
        let is_uefi = self.os.firmware == "efi" || loader.kind == "pflash";
        Board {
            firmware: match (is_uefi, loader.secure == "yes") {
                (false, _) => Firmware::Bios,
                (true, false) => Firmware::Uefi,
                (true, true) => Firmware::SecureBoot,
            },
            chipset: (!kind.machine.contains("q35")).then_some(Chipset::I440fx),
            tpm: !self.devices.tpm.is_empty(),
        }
    }

    /// Of its first interface.
    pub fn mac(&self) -> Option<Mac> {
        self.devices.interface.first()?.mac.address.parse().ok()
    }

    /// One on `own_network` has no bridge. One on anything else that is no bridge has words for
    /// that, which no file can ask for.
    pub fn cards(&self, own_network: &str) -> Vec<Card> {
        let card = |it: &Interface| Card {
            bridge: match (it.source.network.as_str(), it.source.bridge.as_str()) {
                ("", "") => Some("no bridge".to_owned()),
                ("", bridge) => Some(bridge.to_owned()),
                (network, _) => (network != own_network).then(|| format!("the network {network}")),
            },
            vlan: it.vlan.tag.first().and_then(|tag| tag.id.parse().ok()),
            mtu: it.mtu.size.parse().ok(),
            mac: it.mac.address.parse().ok(),
        };
        self.devices.interface.iter().map(card).collect()
    }

    /// Its CDs too, in the order of its XML.
    pub fn disks(&self) -> &[Disk] {
        &self.devices.disk
    }

    pub fn boot_disk(&self) -> Option<&Disk> {
        self.disks().iter().find(|it| it.target.dev == BOOT_DISK)
    }

    pub fn data_disk(&self, index: usize) -> Option<&Disk> {
        (self.disks().iter()).find(|it| it.data_index() == Some(index))
    }

    /// A volume of butler's is known by its name, which has the cluster's id in it.
    pub fn uses_volume(&self, name: &str) -> bool {
        let chain =
            |disk| std::iter::successors(Some(disk), |it: &&Disk| it.backing_store.as_deref());
        let mut sources = self
            .devices
            .disk
            .iter()
            .flat_map(chain)
            .map(|it| &it.source);
        sources.any(|it| it.volume == name || it.file.rsplit('/').next() == Some(name))
    }

    pub fn uses_network(&self, name: &str, bridge: Option<&str>) -> bool {
        let mut sources = self.devices.interface.iter().map(|it| &it.source);
        sources.any(|it| it.network == name || Some(it.bridge.as_str()) == bridge)
    }
}

impl Disk {
    pub fn folder(&self) -> &str {
        self.source.file.rsplit_once('/').unwrap_or_default().0
    }

    /// The name of its file.
    pub fn volume(&self) -> &str {
        self.source.file.rsplit_once('/').unwrap_or_default().1
    }

    /// Its place among the machine's data disks, if it is one.
    pub fn data_index(&self) -> Option<usize> {
        let number: u8 = self.serial.strip_prefix(DataDisk::SERIAL)?.parse().ok()?;
        usize::from(number).checked_sub(1)
    }

    pub fn options(&self) -> DiskOptions {
        DiskOptions {
            discard: self.driver.discard == "unmap",
            cache: (Cache::ALL.into_iter()).find(|it| it.name() == self.driver.cache),
            ..DiskOptions::default()
        }
    }
}
