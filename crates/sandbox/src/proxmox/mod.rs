//! A stand-in for the API of a three-host Proxmox VE cluster.

mod access;
mod agent;
mod call;
mod config;
mod disks;
mod guest;
mod hosts;
mod power;
mod property;
mod qemu;
mod removal;
mod schema;
mod server;
mod settings;
mod storage;
mod tasks;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::Instant;

pub use access::Rules;
pub use qemu::Vm;
pub use server::{Accounts, serve};

use self::agent::Workers;
use self::call::{ApiError, Call, vmid};
use self::storage::Download;
use self::tasks::{Job, Tasks};
use super::fleet::Fleet;

pub const HOSTS: [Host; 3] = ["pve1", "pve2", "pve3"];
pub const USER: &str = "butler@pve";
pub const DISK_STORAGE: &str = "local-lvm";
pub const ISO_STORAGE: &str = "local";
pub const BRIDGE: &str = "vmbr0";

/// How often the names and states in the cluster-wide list are refreshed.
const STATISTICS_PERIOD: Duration = Duration::from_secs(10);

type Host = &'static str;
type Reply = Result<Value, ApiError>;

#[derive(Default)]
pub struct Proxmox {
    /// Those that were let in, reads included.
    pub requests: u64,
    /// The most workers of one host that ever waited for guest agents at once.
    pub peak_agent_queries: usize,
    pub rules: Rules,
    /// Somebody else holds the storages' locks when the next VM is deleted.
    pub are_storages_locked: bool,
    vms: BTreeMap<u32, Vm>,
    /// By host and volume id: `local` is not shared.
    downloads: BTreeMap<(Host, String), Download>,
    /// Volumes that have outlived their VMs, by the host that those were on.
    orphans: BTreeSet<(Host, String)>,
    /// The VM whose disks are being freed on the shared storage.
    freeing: Option<u32>,
    tasks: Tasks,
    workers: [Workers; HOSTS.len()],
    /// Each VM's name and state when they were last gathered.
    statistics: BTreeMap<u32, (String, &'static str)>,
    gathered: Option<Instant>,
}

impl Proxmox {
    fn handle(&mut self, fleet: &mut Fleet, call: &Call) -> Reply {
        self.requests += 1;
        match (call.method.as_str(), call.segments().as_slice()) {
            ("GET", ["version"]) => Ok(version()),
            ("GET", ["nodes"]) => Ok(HOSTS.map(hosts::describe).into()),
            ("GET", ["access", "permissions"]) => self.permissions(call),
            ("GET", ["pools"]) => self.pools(call),
            ("GET", ["cluster", "mapping", "pci"]) => self.mappings(call),
            ("GET", ["storage"]) => storage::definitions(call),
            ("GET", ["cluster", "resources"]) => self.resources(call),
            ("GET", ["cluster", "nextid"]) => self.next_id(call),
            (method, ["nodes", name, path @ ..]) => {
                let unknown = || ApiError::failed(format!("hostname lookup '{name}' failed"));
                let host = HOSTS
                    .into_iter()
                    .find(|host| host == name)
                    .ok_or_else(unknown)?;
                self.handle_on(host, fleet, call, (method, path))
            }
            _ => Err(not_implemented(call)),
        }
    }

    fn handle_on(
        &mut self,
        host: Host,
        fleet: &mut Fleet,
        call: &Call,
        route: (&str, &[&str]),
    ) -> Reply {
        if let (_, ["qemu", id, ..]) = route {
            self.require(&format!("/vms/{}", vmid(id)?), "VM.Audit")?;
        }
        match route {
            ("GET", ["version"]) => Ok(version()),
            ("GET", ["network"]) => hosts::bridges(call),
            ("GET", ["hardware", "pci", _, "mdev"]) => Ok(json!([])),
            ("GET", ["query-url-metadata"]) => storage::url_metadata(fleet, call),
            ("GET", ["storage"]) => storage::list(call),
            ("GET", ["storage", name, "status"]) => storage::status(name),
            ("GET", ["storage", name, "content"]) => self.content(host, name, call),
            ("POST", ["storage", name, "download-url"]) => self.download(fleet, host, name, call),
            ("DELETE", ["storage", name, "content", volume @ ..]) => {
                self.delete_volume(fleet, host, name, &volume.join("/"), call)
            }
            ("GET", ["tasks"]) => self.tasks.list(host, call),
            ("GET", ["tasks", upid, "status"]) => self.tasks.status(host, upid),
            ("GET", ["tasks", upid, "log"]) => self.tasks.log(host, upid, call),
            ("GET", ["qemu"]) => self.list(fleet, host, call),
            ("POST", ["qemu"]) => self.create(fleet, host, call),
            ("GET", ["qemu", id, "config"]) => self.config(host, vmid(id)?, call),
            ("POST" | "PUT", ["qemu", id, "config"]) => {
                self.configure(fleet, host, vmid(id)?, call)
            }
            ("PUT", ["qemu", id, "resize"]) => self.resize(fleet, host, vmid(id)?, call),
            ("GET", ["qemu", id, "status", "current"]) => self.status(fleet, host, vmid(id)?, call),
            ("GET", ["qemu", id, "agent", "network-get-interfaces"]) => {
                self.interfaces(fleet, host, vmid(id)?)
            }
            (
                "POST",
                [
                    "qemu",
                    id,
                    "status",
                    action @ ("start" | "stop" | "shutdown"),
                ],
            ) => self.switch(fleet, host, vmid(id)?, action, call),
            ("DELETE", ["qemu", id]) => self.destroy(fleet, host, vmid(id)?, call),
            _ => Err(not_implemented(call)),
        }
    }

    /// Finishes the tasks that are due, and refreshes the statistics when it is time.
    pub fn advance(&mut self, fleet: &mut Fleet) {
        while let Some((number, host, job)) = self.tasks.next_due() {
            let mut log = Vec::new();
            let outcome = match job {
                Job::Create {
                    vmid,
                    settings,
                    obstacle,
                } => self.finish_create(fleet, vmid, settings, obstacle),
                Job::Configure(vmid, call) => {
                    (self.change(fleet, host, vmid, &call)).map_err(|it| it.reason)
                }
                Job::Delegate(label, takes, job) => {
                    self.tasks.start(label, takes, *job);
                    Ok(())
                }
                Job::Fail(cause) => Err(cause.into()),
                Job::Start(vmid) => self.start(fleet, host, vmid),
                Job::Stop(vmid) => self.stop(fleet, host, vmid),
                Job::Destroy(removal) => self.finish_destroy(fleet, host, removal, &mut log),
                Job::Resize(resize) => self.finish_resize(fleet, host, &resize),
                Job::Download { volume, fetched } => self.finish_download(host, volume, fetched),
                Job::DeleteVolume(volume) => self.finish_delete_volume(host, volume),
            };
            self.tasks.finish(number, outcome, log);
        }
        if self
            .gathered
            .is_none_or(|at| at.elapsed() >= STATISTICS_PERIOD)
        {
            self.gathered = Some(Instant::now());
            let gather = |(&vmid, vm): (&u32, &Vm)| (vmid, (vm.name(vmid), vm.state(fleet)));
            self.statistics = self.vms.iter().map(gather).collect();
        }
    }

    /// Tags and locks are live here. Names and states are as old as the statistics.
    fn resources(&self, call: &Call) -> Reply {
        call.accept(&["type"])?;
        let vms = self.visible().map(|(vmid, vm)| {
            let known = self.statistics.get(&vmid);
            without_nulls(json!({
                "id": format!("qemu/{vmid}"),
                "type": "qemu",
                "vmid": vmid,
                "node": vm.host,
                "name": known.map(|(name, _)| name),
                "status": known.map_or("unknown", |&(_, state)| state),
                "tags": vm.settings.get("tags"),
                "lock": vm.lock,
                "template": 0,
            }))
        });
        let hosts = HOSTS.map(hosts::describe).into_iter();
        match call.get("type") {
            Some("vm") => Ok(vms.collect()),
            Some("node") => Ok(hosts.collect()),
            None => Ok(vms.chain(hosts).collect()),
            Some(_) => Err(ApiError::parameter(
                "type",
                "the sandbox lists only 'vm' and 'node'",
            )),
        }
    }

    /// Reserves nothing, and answers with a string.
    fn next_id(&self, call: &Call) -> Reply {
        call.accept(&["vmid"])?;
        match call.get("vmid").map(vmid).transpose()? {
            Some(id) if self.vms.contains_key(&id) => Err(ApiError::parameter(
                "vmid",
                format!("VM {id} already exists"),
            )),
            asked => Ok(asked
                .unwrap_or_else(|| self.lowest_free_id())
                .to_string()
                .into()),
        }
    }

    fn lowest_free_id(&self) -> u32 {
        (100..u32::MAX)
            .find(|id| !self.vms.contains_key(id))
            .unwrap_or(u32::MAX)
    }
}

fn version() -> Value {
    json!({"version": "9.0.10", "release": "9.0", "repoid": "00000000"})
}

fn not_implemented(call: &Call) -> ApiError {
    let reason = format!(
        "Method '{} /{}' not implemented",
        call.method,
        call.path.join("/")
    );
    ApiError::new(StatusCode::NOT_IMPLEMENTED, reason)
}

/// Proxmox leaves out what is unset.
fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
