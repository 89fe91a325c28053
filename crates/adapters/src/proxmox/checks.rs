//! What would keep Proxmox from making the machines.

use async_trait::async_trait;
use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::Value;

use super::api::{Request, is_set};
use super::{Proxmox, capacity, privileges};
use crate::list;
use butler_ports::{Check, Checker, Finding, PortError, Result, Work};

#[derive(Deserialize)]
pub struct Host {
    #[serde(rename = "node")]
    pub name: String,
    #[serde(default)]
    status: String,
    /// These three are hidden from an account without Sys.Audit.
    pub maxcpu: Option<u32>,
    pub maxmem: Option<u64>,
    pub mem: Option<u64>,
}

#[derive(Deserialize)]
pub struct Storage {
    #[serde(rename = "storage")]
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub avail: Option<u64>,
    #[serde(default)]
    pub shared: Value,
    #[serde(default)]
    active: Value,
}

#[async_trait]
impl Checker for Proxmox {
    async fn check(&self, check: Check, work: &Work) -> Result<Option<Finding>> {
        Ok(Some(match check {
            Check::Credentials => self.check_credentials().await?,
            Check::Permissions => privileges::check(self, work).await?,
            Check::Hosts => self.check_hosts().await?,
            Check::Storage => self.check_storage().await?,
            Check::Bridge => self.check_bridge().await?,
            Check::Image => {
                let hosts = names(&self.usable_hosts().await?);
                (self.image.check(&self.api, &hosts, &work.cluster)).await?
            }
            Check::Capacity => capacity::check(self, work).await?,
            _ => return Ok(None),
        }))
    }
}

impl Proxmox {
    async fn check_credentials(&self) -> Result<Finding> {
        let about: Value = self.api.call(Request::get(&["version"])).await?;
        let version = about["version"].as_str().unwrap_or("of unknown version");
        Ok(Finding::Fine(format!("Proxmox VE {version} accepts them")))
    }

    async fn check_hosts(&self) -> Result<Finding> {
        let listed = self.listed_hosts().await?;
        let problem = |name: &String| match listed.iter().find(|host| host.name == *name) {
            Some(host) if host.is_online() => None,
            Some(host) => Some(format!("the status of {name} is {}", host.status)),
            None => Some(format!("Proxmox has no host {name}")),
        };
        let problems: Vec<_> = self.settings.hosts.iter().filter_map(problem).collect();
        if problems.is_empty() {
            return Ok(Finding::Fine(format!(
                "online: {}",
                list(&self.settings.hosts)
            )));
        }
        let online = names(listed.iter().filter(|host| host.is_online()));
        let hint = format!("set `hosts` to some of: {}", list(&online));
        Err(PortError::refused(problems.join("; "), hint))
    }

    async fn check_storage(&self) -> Result<Finding> {
        let on_offer = |host: String| async move {
            let storages = self.disk_storages(&host).await?;
            Ok(storages.into_iter().map(|storage| storage.name).collect())
        };
        let wanted = ("storage", self.settings.storage.as_str());
        let unseen = "enable disk images on it, and grant Datastore.AllocateSpace";
        self.require_everywhere(wanted, unseen, on_offer).await
    }

    async fn check_bridge(&self) -> Result<Finding> {
        let on_offer = |host: String| async move {
            let request = Request::get(&["nodes", &host, "network"]).with("type", "any_bridge");
            let bridges: Vec<Value> = self.api.call(request).await?;
            let names = bridges.iter().filter_map(|bridge| bridge["iface"].as_str());
            Ok(names.map(str::to_owned).collect())
        };
        let wanted = ("bridge", self.settings.bridge.as_str());
        (self.require_everywhere(wanted, "grant SDN.Use on it", on_offer)).await
    }

    /// Each host must offer the thing that `key` names. Proxmox lists only what the account may
    /// use, and `unseen` says how to mend that.
    async fn require_everywhere<F: Future<Output = Result<Vec<String>>>>(
        &self,
        (key, name): (&str, &str),
        unseen: &str,
        on_offer: impl Fn(String) -> F,
    ) -> Result<Finding> {
        let hosts = names(&self.usable_hosts().await?);
        let offers = try_join_all(hosts.iter().cloned().map(on_offer)).await?;
        let lacking: Vec<_> = (hosts.iter().zip(&offers))
            .filter(|(_, offer)| !offer.iter().any(|offered| offered == name))
            .map(|(host, _)| host.clone())
            .collect();
        if lacking.is_empty() {
            return Ok(Finding::Fine(format!("{name} is on {}", list(&hosts))));
        }
        let mut common = offers.first().cloned().unwrap_or_default();
        common.retain(|name| offers.iter().all(|offer| offer.contains(name)));
        Err(PortError::refused(
            format!("there is no usable {key} {name} on {}", list(&lacking)),
            format!(
                "if it exists, {unseen}. Otherwise set `{key}` to one that every host has: {}",
                list(&common)
            ),
        ))
    }

    async fn listed_hosts(&self) -> Result<Vec<Host>> {
        self.api.call(Request::get(&["nodes"])).await
    }

    /// The file's hosts, without those that the `hosts` check reports.
    pub(super) async fn usable_hosts(&self) -> Result<Vec<Host>> {
        let mut hosts = self.listed_hosts().await?;
        hosts.retain(|host| host.is_online() && self.settings.hosts.contains(&host.name));
        hosts.sort_by_key(|host| self.settings.hosts.iter().position(|it| *it == host.name));
        Ok(hosts)
    }

    pub(super) async fn disk_storages(&self, host: &str) -> Result<Vec<Storage>> {
        let request = Request::get(&["nodes", host, "storage"]).with("content", "images");
        let mut storages: Vec<Storage> = self.api.call(request).await?;
        storages.retain(|storage| is_set(&storage.active));
        Ok(storages)
    }
}

impl Host {
    fn is_online(&self) -> bool {
        self.status == "online"
    }
}

pub(super) fn names<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> Vec<String> {
    hosts.into_iter().map(|host| host.name.clone()).collect()
}
