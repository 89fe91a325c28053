//! What would keep Proxmox from making or changing machines.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use futures::future::try_join_all;
use serde::Deserialize;
use serde_json::Value;

use super::api::{Request, is_set};
use super::config::Config;
use super::demand::Demand;
use super::mappings::{self, Neighbours};
use super::{Proxmox, capacity, machine, privileges};
use crate::list;
use butler_model::Claim;
use butler_ports::{Check, Checker, Finding, NewMachine, PortError, Provider, Result, Work};
use butler_spec::Machine;

const USUAL_MTU: u16 = 1500;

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

/// A host, the names that it is asked for, and those that it offers.
type Offer<'a> = (&'a str, Vec<&'a String>, Vec<String>);

#[async_trait]
impl Checker for Proxmox {
    async fn check(&self, check: Check, work: &Work) -> Result<Option<Finding>> {
        Ok(Some(match check {
            Check::Credentials => self.check_credentials().await?,
            Check::Permissions => privileges::check(self, &self.demands(work).await?, work).await?,
            Check::Hosts => self.check_hosts(work).await?,
            Check::Storage => {
                // A VM has slots for fewer disks than the file may list.
                for new in &work.machines {
                    machine::outfit(Config::default(), &self.settings, &new.order.machine)?;
                }
                self.check_storages(&self.demands(work).await?).await?
            }
            Check::Bridge => self.check_bridges(&self.demands(work).await?).await?,
            Check::Devices => {
                let neighbours = Neighbours {
                    cluster: &work.cluster,
                    leaving: work.machines.iter().map(|it| &it.node).collect(),
                    in_transition: work.in_transition,
                };
                return mappings::check(&self.api, &self.demands(work).await?, &neighbours).await;
            }
            Check::Image => {
                let hosts = names(&self.usable_hosts().await?);
                self.images.check(&self.api, &hosts, work).await?
            }
            Check::Capacity => capacity::check(self, &self.demands(work).await?, work).await?,
            _ => return Ok(None),
        }))
    }
}

impl Proxmox {
    /// The same checks, for what one VM is to get on top of what it has.
    pub(super) async fn check_for_vm(&self, claim: &Claim, demand: Demand) -> Result<()> {
        let demands = [demand];
        let neighbours = Neighbours {
            cluster: &claim.cluster,
            leaving: Vec::new(),
            in_transition: false,
        };
        privileges::check_vm(self, &claim.placement.id, &demands).await?;
        self.check_storages(&demands).await?;
        self.check_bridges(&demands).await?;
        mappings::check(&self.api, &demands, &neighbours).await?;
        capacity::conclude(capacity::tally(self, &demands).await?, false).map(drop)
    }

    fn host_of(&self, new: &NewMachine) -> Option<String> {
        (new.order.machine.host.clone()).or_else(|| self.host_for(new.ordinal))
    }

    /// One for each usable host.
    async fn demands(&self, work: &Work) -> Result<Vec<Demand>> {
        let mut demands = Vec::from_iter(self.usable_hosts().await?.into_iter().map(Demand::on));
        for new in &work.machines {
            let host = self.host_of(new);
            if let Some(demand) = demands
                .iter_mut()
                .find(|it| host.as_ref() == Some(&it.host.name))
            {
                demand.add(&self.settings, &Machine::default(), &new.order.machine);
            }
        }
        Ok(demands)
    }

    async fn check_credentials(&self) -> Result<Finding> {
        let about: Value = self.api.call(Request::get(&["version"])).await?;
        let version = about["version"].as_str().unwrap_or("of unknown version");
        Ok(Finding::Fine(format!("Proxmox VE {version} accepts them")))
    }

    async fn check_hosts(&self, work: &Work) -> Result<Finding> {
        let listed = self.listed_hosts().await?;
        let named = work.machines.iter().flat_map(|it| &it.order.machine.host);
        let wanted = BTreeSet::from_iter(self.settings.hosts.iter().chain(named));
        let problem = |name: &String| match listed.iter().find(|host| host.name == *name) {
            Some(host) if host.is_online() => None,
            Some(host) => Some(format!("the status of {name} is {}", host.status)),
            None => Some(format!("Proxmox has no host {name}")),
        };
        let problems = Vec::from_iter(wanted.into_iter().filter_map(problem));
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

    async fn check_storages(&self, demands: &[Demand]) -> Result<Finding> {
        let lists = demands.iter().map(|it| self.disk_storages(&it.host.name));
        let mut offers: Vec<Offer<'_>> = Vec::new();
        for (demand, storages) in demands.iter().zip(try_join_all(lists).await?) {
            let offered = storages.into_iter().map(|it| it.name).collect();
            offers.push((
                &demand.host.name,
                demand.disks_gib.keys().collect(),
                offered,
            ));
        }
        let unseen = "enable disk images on it, and grant Datastore.AllocateSpace";
        require("storage", unseen, &offers)
    }

    async fn check_bridges(&self, demands: &[Demand]) -> Result<Finding> {
        let lists = demands.iter().map(|it| self.bridges(&it.host.name));
        let mut offers: Vec<Offer<'_>> = Vec::new();
        for (demand, bridges) in demands.iter().zip(try_join_all(lists).await?) {
            let host = &demand.host.name;
            for (name, wanted) in &demand.bridges {
                if let Some((wanted, most)) = wanted.zip(bridges.get(name).copied().flatten())
                    && wanted > most
                {
                    return Err(PortError::refused(
                        format!("{name} on {host} has an MTU of {most}, and a card needs {wanted}"),
                        "set the bridge's MTU in Proxmox, or lower the card's `mtu`",
                    ));
                }
            }
            offers.push((
                host,
                demand.bridges.keys().collect(),
                bridges.into_keys().collect(),
            ));
        }
        require("bridge", "grant SDN.Use on it", &offers)
    }

    /// With their MTUs. That of an SDN network is its zone's, and not listed.
    async fn bridges(&self, host: &str) -> Result<BTreeMap<String, Option<u16>>> {
        let request = Request::get(&["nodes", host, "network"]).with("type", "any_bridge");
        let bridges: Vec<Config> = self.api.call(request).await?;
        let described = |it: &Config| {
            let usual = it
                .text("type")
                .to_lowercase()
                .ends_with("bridge")
                .then_some(USUAL_MTU);
            (it.text("iface").to_owned(), it.number("mtu").or(usual))
        };
        Ok(bridges.iter().map(described).collect())
    }

    pub(super) async fn online_hosts(&self) -> Result<Vec<Host>> {
        let mut hosts = self.listed_hosts().await?;
        hosts.retain(Host::is_online);
        Ok(hosts)
    }

    pub(super) async fn online_host(&self, name: &str) -> Result<Host> {
        let found = (self.online_hosts().await?.into_iter()).find(|it| it.name == name);
        found.ok_or_else(|| PortError::Unavailable(format!("the Proxmox host {name} is down")))
    }

    async fn listed_hosts(&self) -> Result<Vec<Host>> {
        self.api.call(Request::get(&["nodes"])).await
    }

    /// The file's hosts, without those that the `hosts` check reports.
    pub(super) async fn usable_hosts(&self) -> Result<Vec<Host>> {
        let mut hosts = self.online_hosts().await?;
        hosts.retain(|host| self.settings.hosts.contains(&host.name));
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

/// Each host must offer what it is asked for under `key`. Proxmox lists only what the account may
/// use, and `unseen` says how to mend that.
fn require(key: &str, unseen: &str, offers: &[Offer<'_>]) -> Result<Finding> {
    let mut found = Vec::new();
    for name in BTreeSet::from_iter(offers.iter().flat_map(|it| it.1.iter().copied())) {
        let (having, others): (Vec<_>, Vec<_>) = offers.iter().partition(|it| it.2.contains(name));
        let lacking = Vec::from_iter(others.into_iter().filter(|it| it.1.contains(&name)));
        if let Some((_, _, offered)) = lacking.first() {
            let common =
                (offered.iter()).filter(|name| lacking.iter().all(|it| it.2.contains(name)));
            let hosts = list(lacking.iter().map(|it| it.0));
            return Err(PortError::refused(
                format!("there is no usable {key} {name} on {hosts}"),
                format!(
                    "if it exists, {unseen}. Otherwise set `{key}` to one of: {}",
                    list(common)
                ),
            ));
        }
        found.push(format!(
            "{name} is on {}",
            list(having.iter().map(|it| it.0))
        ));
    }
    Ok(Finding::Fine(found.join("; ")))
}
