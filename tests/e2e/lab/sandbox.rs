//! What is true in the sandbox, whatever butler believes.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value as Json;

use super::{Lab, rank};

/// The part of `butler sandbox inspect -o json` that is checked.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Sandbox {
    pub machines: Vec<Machine>,
    pub etcd_clusters: usize,
    pub peak_etcd_clusters: usize,
    pub peak_control_planes_down: usize,
    pub changes: u64,
    pub requests: u64,
    pub etcd: Vec<Etcd>,
    pub assets: Vec<String>,
    pub faults: Vec<Json>,
    pub clusters: Vec<Cluster>,
    pub subnet: String,
    pub proxmox: Access,
    pub git: Access,
    pub factory: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Machine {
    pub name: String,
    pub address: Option<String>,
    pub stage: String,
    pub talos: Option<String>,
    pub vmid: Option<u32>,
    pub host: Option<String>,
    pub uuid: String,
    pub mac: String,
    pub media: bool,
    pub system_disk: Option<String>,
    pub disk_bytes: Option<u64>,
    pub foreign: bool,
    pub role: Option<String>,
    pub etcd_data: bool,
    pub changes: u64,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Etcd {
    pub voters: Vec<String>,
    pub quorum: bool,
    pub vip_holder: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub vip: String,
    pub git_url: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Access {
    pub endpoint: String,
    pub username: String,
    pub ca_file: PathBuf,
    pub token_file: PathBuf,
    pub password_file: PathBuf,
}

impl Sandbox {
    /// The machines that no fault has planted.
    pub fn ours(&self) -> Vec<&Machine> {
        self.machines.iter().filter(|it| !it.foreign).collect()
    }

    #[track_caller]
    pub fn machine(&self, name: &str) -> &Machine {
        self.ours().into_iter().find(|it| it.name == name).unwrap()
    }

    /// Whether there are planned faults, and each has hit all the calls that it was meant for.
    pub fn faults_have_fired(&self) -> bool {
        !self.faults.is_empty() && self.faults.iter().all(|it| it["fired"] == it["count"])
    }
}

impl Lab {
    #[track_caller]
    pub fn sandbox(&self) -> Sandbox {
        serde_json::from_str(&self.butler("sandbox inspect -o json").ok()).unwrap()
    }

    #[track_caller]
    pub fn fault(&self, fault: &str) {
        self.butler(&format!("sandbox fault {fault}")).ok();
    }

    /// Runs `butler sandbox machine …`, and returns the machine as that leaves it.
    #[track_caller]
    pub fn machine(&self, command: &str) -> Machine {
        let report = self.butler(&format!("sandbox machine {command} -o json"));
        serde_json::from_value(report.json()).unwrap()
    }

    /// What has to hold at every instant, even just after a kill.
    #[track_caller]
    pub fn assert_safe(&self) -> Sandbox {
        let sandbox = self.sandbox();
        let machines = sandbox.ours();
        let names = BTreeSet::from_iter(machines.iter().map(|it| &it.name));
        assert_eq!(names.len(), machines.len(), "a duplicate: {machines:#?}");
        assert!(sandbox.peak_etcd_clusters <= 1, "there was a second etcd");
        self.butler("history --verify").ok();
        sandbox
    }

    /// butler reports `phase`, and its `nodes` machines and their etcd are in exactly that phase.
    #[track_caller]
    pub fn assert_machines_in(&self, phase: &str, nodes: usize) {
        let sandbox = self.assert_safe();
        let (machines, reached) = (sandbox.ours(), |it| rank(phase) >= rank(it));
        assert_eq!(self.phase(), phase);
        if !reached("provisioned") {
            assert!(machines.is_empty(), "left behind: {machines:#?}");
            assert_eq!(sandbox.assets, [""; 0]);
            return;
        }
        assert_eq!(machines.len(), nodes, "{machines:#?}");
        let stages: &[&str] = match phase {
            "provisioned" => &["starting", "maintenance"],
            "healthy" => &["maintenance"],
            // Nothing waits for a worker until the VIP is up.
            "talos-configured" | "bootstrapped" => {
                &["installing", "rebooting", "starting", "booting", "running"]
            }
            _ => &["running"],
        };
        for machine in &machines {
            assert!(stages.contains(&&*machine.stage), "{phase}: {machine:#?}");
            let is_early = machine.role.is_some() && !reached("talos-configured");
            assert!(!is_early, "{phase}: {machine:#?}");
        }
        assert_eq!(sandbox.etcd_clusters, usize::from(reached("bootstrapped")));
        for etcd in &sandbox.etcd {
            assert!(etcd.quorum, "{etcd:#?}");
        }
        if reached("networked") {
            let is_control_plane = |it: &&&Machine| it.role.as_deref() == Some("control-plane");
            let control_planes = machines.iter().filter(is_control_plane).count();
            assert_eq!(sandbox.etcd[0].voters.len(), control_planes);
            assert!(sandbox.etcd[0].vip_holder.is_some());
        }
    }
}
