//! What butler reads of a domain.

use serde::Deserialize;
use uuid::Uuid;

use super::virsh::Virsh;
use butler_model::Claim;
use butler_ports::Result;

#[derive(Debug, Deserialize)]
pub struct Domain {
    #[serde(rename = "@type")]
    kind: String,
    pub name: String,
    pub uuid: Uuid,
    #[serde(default)]
    metadata: Metadata,
    #[serde(default)]
    devices: Devices,
}

#[derive(Debug, Default, Deserialize)]
struct Metadata {
    #[serde(rename = "butler-claim")]
    claim: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Devices {
    disk: Vec<Disk>,
    interface: Vec<Interface>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Disk {
    #[serde(default)]
    source: Source,
    backing_store: Option<Box<Disk>>,
}

#[derive(Debug, Deserialize)]
struct Interface {
    mac: Option<Mac>,
    #[serde(default)]
    source: Source,
}

#[derive(Debug, Deserialize)]
struct Mac {
    #[serde(rename = "@address")]
    address: String,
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

    /// Of its first interface.
    pub fn mac(&self) -> Option<&str> {
        Some(&self.devices.interface.first()?.mac.as_ref()?.address)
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
