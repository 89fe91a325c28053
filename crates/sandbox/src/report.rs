//! What `butler sandbox inspect` shows: the truth, which no API's staleness or fault touches.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use url::Url;
use uuid::Uuid;

use super::datacenter::State;
use super::fault::PlannedFault;
use super::fleet::{Etcd, EtcdId, Fleet, Machine, MachineId};
use super::proxmox::Vm;
use butler_model::{Mac, Role};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inspection {
    pub machines: Vec<MachineReport>,
    /// How many etcd clusters have data on some machine.
    pub etcd_clusters: usize,
    /// The most that ever existed at once under one certificate authority.
    pub peak_etcd_clusters: usize,
    /// The most voters of one etcd that were down at once since the faults were last cleared.
    pub peak_control_planes_down: usize,
    /// Accepted mutating calls to the hypervisor and the Talos API.
    pub changes: u64,
    /// Calls to the hypervisor, reads included.
    pub requests: u64,
    /// The most queries that ever waited for silent guest agents on one host at once.
    pub peak_agent_queries: usize,
    pub etcd: Vec<EtcdReport>,
    /// Downloaded images, and disks that have outlived their VMs, as `<host>/<volume id>`.
    pub assets: Vec<String>,
    pub faults: Vec<PlannedFault>,
    pub clusters: Vec<EnrolledCluster>,
    #[serde(flatten)]
    pub services: Services,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineReport {
    pub name: String,
    /// The address that it has, or will have once it is up.
    pub address: Option<Ipv4Addr>,
    pub stage: String,
    /// The version that it runs, or would boot, as in `v1.12.6`.
    pub talos: Option<String>,
    /// Why it is halted, or why its last installation, upgrade or reset failed.
    pub trouble: Option<String>,
    pub vmid: Option<u32>,
    pub host: Option<String>,
    pub uuid: Uuid,
    pub mac: Mac,
    /// Whether there is an ISO in its drive.
    pub media: bool,
    /// The disk that Talos is installed on.
    pub system_disk: Option<String>,
    /// The size of its first disk.
    pub disk_bytes: Option<u64>,
    /// Planted by a fault, or added as somebody else's.
    pub foreign: bool,
    /// Set once it is configured.
    pub role: Option<Role>,
    pub etcd_data: bool,
    pub clock_skewed: bool,
    /// The share of all `changes` that was aimed at this machine.
    pub changes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdReport {
    pub cluster: String,
    pub voters: Vec<String>,
    pub learners: Vec<String>,
    pub quorum: bool,
    pub vip_holder: Option<String>,
    /// Why the real etcd did not start.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EnrolledCluster {
    pub name: String,
    pub vip: Ipv4Addr,
    pub git_url: Url,
}

/// How to reach the sandbox. Secrets are named by file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Services {
    pub pid: u32,
    pub subnet: String,
    pub log: PathBuf,
    pub proxmox: ProxmoxAccess,
    pub git: GitAccess,
    pub factory: Url,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProxmoxAccess {
    pub endpoint: Url,
    pub ca_file: PathBuf,
    pub token_file: PathBuf,
    pub username: String,
    pub password_file: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GitAccess {
    pub ca_file: PathBuf,
    pub token_file: PathBuf,
}

impl Inspection {
    pub(super) fn of(state: &State, services: Services, clusters: Vec<EnrolledCluster>) -> Self {
        let State {
            fleet,
            proxmox,
            plan,
            ..
        } = state;
        let vms: BTreeMap<MachineId, (u32, &Vm)> = proxmox
            .vms()
            .map(|(vmid, vm)| (vm.machine, (vmid, vm)))
            .collect();
        let mut machines: Vec<MachineReport> = (fleet.machines.iter())
            .map(|(id, machine)| MachineReport::of(machine, vms.get(id).copied()))
            .collect();
        machines.sort_by(|a, b| a.name.cmp(&b.name));
        Self {
            machines,
            etcd_clusters: fleet.etcd.len(),
            peak_etcd_clusters: fleet.peak_etcd_clusters,
            peak_control_planes_down: fleet.peak_control_planes_down,
            changes: fleet.changes,
            requests: proxmox.requests,
            peak_agent_queries: proxmox.peak_agent_queries,
            etcd: fleet
                .etcd
                .iter()
                .map(|(&id, etcd)| EtcdReport::of(fleet, id, etcd))
                .collect(),
            assets: proxmox.images().collect(),
            faults: plan.faults().to_vec(),
            clusters,
            services,
        }
    }
}

impl MachineReport {
    pub(super) fn of(machine: &Machine, vm: Option<(u32, &Vm)>) -> Self {
        let transition = vm.and_then(|(_, vm)| vm.transition());
        let image = machine.boot().map(|boot| &boot.image).or(machine.image());
        Self {
            name: machine.hardware.name.clone(),
            address: machine.address(),
            stage: transition.unwrap_or_else(|| machine.stage_name()).into(),
            talos: image.map(|image| format!("v{}", image.version)),
            trouble: machine.trouble.clone(),
            vmid: vm.map(|(vmid, _)| vmid),
            host: vm.map(|(_, vm)| vm.host.into()),
            uuid: machine.hardware.uuid,
            mac: machine.hardware.mac,
            media: machine.hardware.cdrom.is_some(),
            system_disk: machine.system_disk().map(str::to_owned),
            disk_bytes: machine.hardware.disks.first().map(|it| it.bytes),
            foreign: machine.foreign,
            role: machine.stored_config().map(|config| config.role),
            etcd_data: machine.data().etcd.is_some(),
            clock_skewed: machine.clock_skewed,
            changes: machine.changes,
        }
    }
}

impl EtcdReport {
    fn of(fleet: &Fleet, id: EtcdId, etcd: &Etcd) -> Self {
        let names = |learner: bool| {
            let members = etcd
                .members
                .iter()
                .filter(|member| member.is_learner() == learner);
            members.map(|member| member.hostname.clone()).collect()
        };
        Self {
            cluster: etcd.config.cluster_name().into(),
            voters: names(false),
            learners: names(true),
            quorum: fleet.has_quorum(id),
            vip_holder: fleet.vip(id).map(|(_, member)| member.hostname.clone()),
            error: etcd.process.clone().and_then(Result::err),
        }
    }
}
