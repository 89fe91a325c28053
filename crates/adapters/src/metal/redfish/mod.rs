//! A machine's BMC, through Redfish. Every path but the service root's is a link that the BMC gave.

mod api;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tokio::sync::OnceCell;
use url::Url;

use api::{Api, Resource, link};

use crate::http;
use crate::poll::Poll;
use butler_model::{HostId, Mac};
use butler_ports::{BootOrder, MachineStatus, PortError, Result};
use butler_spec as spec;

const ROOT: &str = "/redfish/v1/";

/// Where Talos comes from.
#[derive(Clone)]
pub enum Medium {
    Iso(Url),
    /// The user's own PXE server.
    Network,
}

pub struct Redfish {
    api: Api,
    mac: Option<Mac>,
    medium: Medium,
    system: OnceCell<String>,
    drive: OnceCell<String>,
}

/// A client for each machine that has a BMC. Nothing is sent yet.
pub fn connect(settings: &spec::Metal, medium: &Medium) -> Result<BTreeMap<HostId, Redfish>> {
    let mut bmcs = BTreeMap::new();
    let mut shared = None;
    for host in &settings.hardware {
        let Some(bmc) = &host.bmc else { continue };
        let client = match (bmc.fingerprint, &shared) {
            (Some(fingerprint), _) => http::pinned(fingerprint)?,
            (None, Some(client)) => reqwest::Client::clone(client),
            (None, None) => (shared.insert(http::direct(settings.ca_file.as_deref())?)).clone(),
        };
        let path = bmc.url.path();
        let names_system = path.starts_with(ROOT) && path.trim_matches('/').split('/').count() > 3;
        let redfish = Redfish {
            api: Api::new(client, &host.hostname, bmc, medium)?,
            mac: host.mac,
            medium: medium.clone(),
            system: OnceCell::new_with(names_system.then(|| path.to_owned())),
            drive: OnceCell::new(),
        };
        bmcs.insert(host.id(), redfish);
    }
    Ok(bmcs)
}

impl Redfish {
    /// The service root answers without a login, so only the system proves one.
    pub async fn check(&self) -> Result<()> {
        self.system().await?;
        self.drive().await.map(drop)
    }

    pub async fn power(&self) -> Result<MachineStatus> {
        Ok(match self.system().await?.body["PowerState"].as_str() {
            Some("On") => MachineStatus::On,
            Some("Off") => MachineStatus::Off,
            _ => MachineStatus::Busy("its BMC reports it as neither on nor off".into()),
        })
    }

    /// Some BMCs refuse to switch on what is on.
    pub async fn power_on(&self) -> Result<()> {
        let system = self.system().await?;
        if system.body["PowerState"] != "Off" {
            return Ok(());
        }
        let request = json!({"ResetType": "On"});
        self.api.act(&system, "ComputerSystem.Reset", request).await
    }

    /// A BMC answers before it has acted.
    pub async fn power_off(&self) -> Result<()> {
        let (system, request) = (self.system().await?, json!({"ResetType": "ForceOff"}));
        (self.api.act(&system, "ComputerSystem.Reset", request)).await?;
        let poll = Poll::thrifty();
        while self.power().await != Ok(MachineStatus::Off) {
            if !poll.again().await {
                return Err(PortError::Unanswered(
                    self.api.says("has yet to cut the power"),
                ));
            }
        }
        Ok(())
    }

    pub async fn insert(&self, order: BootOrder) -> Result<()> {
        if let (Some(drive), Medium::Iso(iso)) = (self.drive().await?, &self.medium)
            && !self.holds_ours(&drive)
        {
            if drive.body["Inserted"] == true {
                self.eject_from(&drive).await?;
            }
            let request = json!({"Image": iso});
            (self.api.act(&drive, "VirtualMedia.InsertMedia", request)).await?;
            // Some BMCs answer at once, and fetch the image in a task.
            if self.api.get(&drive.path).await?.body["Inserted"] != true {
                return Err(PortError::Unanswered(
                    self.api.says("has yet to attach the ISO"),
                ));
            }
        }
        match (order, &self.medium) {
            (BootOrder::DiskFirst, Medium::Iso(_)) => self.boot_once("Hdd").await,
            _ => self.boot_once(self.target()).await,
        }
    }

    /// Takes back what [`Self::insert`] did, and nothing else.
    pub async fn eject(&self) -> Result<()> {
        if let Some(drive) = self.drive().await?.filter(|it| self.holds_ours(it)) {
            self.eject_from(&drive).await?;
        }
        // Some BMCs keep for good what was asked for once.
        if self.is_overridden().await? {
            self.boot_once("Hdd").await?;
        }
        Ok(())
    }

    /// Whether [`Self::eject`] has anything to do.
    pub async fn is_loaded(&self) -> Result<bool> {
        let holds_ours = self.drive().await?.is_some_and(|it| self.holds_ours(&it));
        Ok(holds_ours || self.is_overridden().await?)
    }

    fn target(&self) -> &'static str {
        match self.medium {
            Medium::Iso(_) => "Cd",
            Medium::Network => "Pxe",
        }
    }

    async fn is_overridden(&self) -> Result<bool> {
        let boot = &self.system().await?.body["Boot"];
        Ok(boot["BootSourceOverrideEnabled"] != "Disabled"
            && boot["BootSourceOverrideTarget"] == self.target())
    }

    async fn boot_once(&self, target: &str) -> Result<()> {
        let boot = json!({"BootSourceOverrideTarget": target, "BootSourceOverrideEnabled": "Once"});
        let system = self.system().await?;
        self.api.patch(&system, json!({"Boot": boot})).await
    }

    async fn eject_from(&self, drive: &Resource) -> Result<()> {
        (self.api.act(drive, "VirtualMedia.EjectMedia", json!({}))).await
    }

    /// Some BMCs report only the file's name.
    fn holds_ours(&self, drive: &Resource) -> bool {
        let (Medium::Iso(iso), Some(image)) = (&self.medium, drive.body["Image"].as_str()) else {
            return false;
        };
        let file = iso.path().rsplit('/').next();
        drive.body["Inserted"] == true && (image == iso.as_str() || Some(image) == file)
    }

    async fn system(&self) -> Result<Resource> {
        let path = self.system.get_or_try_init(|| self.find_system()).await?;
        self.api.get(path).await
    }

    /// A slip in the inventory must not switch on another machine, so the MAC has to be the
    /// system's. Only a lone system that lists no cards is taken on trust.
    async fn find_system(&self) -> Result<String> {
        let root = self.api.get(ROOT).await?;
        let systems = self.api.members(&root.body["Systems"]).await?;
        let mut seen = Vec::new();
        for path in &systems {
            let system = self.api.get(path).await?;
            for card in self.api.members(&system.body["EthernetInterfaces"]).await? {
                let card = self.api.get(&card).await?.body;
                let read = |key: &str| card[key].as_str()?.parse::<Mac>().ok();
                let macs = ["MACAddress", "PermanentMACAddress"].map(read);
                if macs.contains(&self.mac) {
                    return Ok(path.clone());
                }
                seen.extend(macs.into_iter().flatten().next().map(String::from));
            }
        }
        match &systems[..] {
            [only] if seen.is_empty() => Ok(only.clone()),
            _ => Err(PortError::refused(
                self.api.says(&format!(
                    "has no system with the machine's MAC; it lists [{}]",
                    seen[..seen.len().min(8)].join(", ")
                )),
                "correct the row. If the BMC does not list that card, name the system in \
                 `bmc_url`, as in https://192.0.2.7/redfish/v1/Systems/1",
            )),
        }
    }

    /// The virtual CD drive, unless Talos comes over the network.
    async fn drive(&self) -> Result<Option<Resource>> {
        if matches!(self.medium, Medium::Network) {
            return Ok(None);
        }
        let path = self.drive.get_or_try_init(|| self.find_drive()).await?;
        self.api.get(path).await.map(Some)
    }

    /// Older BMCs have it under the system's manager.
    async fn find_drive(&self) -> Result<String> {
        let system = self.system().await?.body;
        let mut drives = self.api.members(&system["VirtualMedia"]).await?;
        if let (true, Some(manager)) = (drives.is_empty(), link(&system["Links"]["ManagedBy"][0])) {
            let manager = self.api.get(manager).await?.body;
            drives = self.api.members(&manager["VirtualMedia"]).await?;
        }
        for path in drives {
            let drive = self.api.get(&path).await?.body;
            let mut types = drive["MediaTypes"].as_array().into_iter().flatten();
            if types.any(|it: &Value| it == "CD" || it == "DVD") {
                return Ok(path);
            }
        }
        Err(PortError::refused(
            self.api.says("has no virtual CD drive"),
            "some BMCs need a licence for one; or set `provider.metal.boot` to `pxe` or `none`",
        ))
    }
}
