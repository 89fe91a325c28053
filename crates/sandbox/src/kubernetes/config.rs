//! What Talos tells Kubernetes: the cluster's secrets and networks, and which nodes are up.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ipnet::Ipv4Net;
use serde::Deserialize;
use tokio::time::Instant;
use url::Url;

use crate::pki::Identity;
use butler_model::Role;

/// The `cluster:` section of a control plane's machine config, and a place to run.
#[derive(Clone)]
pub struct ClusterConfig {
    /// `cluster.ca`.
    pub kubernetes_ca: Identity,
    /// `cluster.aggregatorCA`.
    pub aggregator_ca: Identity,
    /// `cluster.etcd.ca`.
    pub etcd_ca: Identity,
    /// `cluster.serviceAccount.key`, as PEM.
    pub service_account_key: String,
    /// `cluster.secretboxEncryptionSecret`, still in base64.
    pub secretbox_key: Option<String>,
    /// `cluster.token`.
    pub bootstrap_token: String,
    pub pod_cidr: Ipv4Net,
    pub service_cidr: Ipv4Net,
    /// `cluster.controlPlane.endpoint`.
    pub endpoint: Url,
    pub cni: TalosCni,
    /// `cluster.proxy.image`, unless the proxy is disabled.
    pub kube_proxy: Option<String>,
    /// `cluster.proxy.extraArgs`.
    pub kube_proxy_flags: serde_json::Value,
    /// The `config` of a `KubeProxyConfig`, if there is such a document.
    pub kube_proxy_file: Option<serde_json::Value>,
    /// `cluster.allowSchedulingOnControlPlanes`.
    pub schedule_on_control_planes: bool,
    /// `cluster.apiServer.certSANs`: names and addresses.
    pub certificate_names: Vec<String>,
    /// A loopback address that nothing else uses, where the processes listen on their usual ports.
    pub address: Ipv4Addr,
}

/// `cluster.network.cni.name`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TalosCni {
    None,
    Flannel,
}

/// A node whose kubelet has started its Pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub name: String,
    /// The one that its kubelet registers with.
    pub address: Ipv4Addr,
    /// The address at which it is reached from outside.
    pub door: Ipv4Addr,
    /// The address of a load balancer in front of it.
    pub balancer: Option<Ipv4Addr>,
    /// A further address at which it alone serves the API for now.
    pub front: Option<Ipv4Addr>,
    pub role: Role,
    /// Whether the Kubernetes API answers on port 6443 of its addresses.
    pub serves_api: bool,
    /// `machine.nodeLabels`.
    pub labels: BTreeMap<String, String>,
    pub system: System,
    pub registered: Registered,
    pub heartbeat: Heartbeat,
    /// Until then, its mirror Pods are those of the boot before.
    pub has_read_static_pods: bool,
    pub static_pods: Vec<StaticPod>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Heartbeat {
    /// `since` is the kubelet's start or the node's last config. To save waiting, a beat follows
    /// each at once.
    Beating { since: Instant },
    /// The kubelet is down, and what it last reported still stands.
    Stopped,
    /// Kubernetes has noticed.
    Missed,
}

/// Whether a kubelet has found or made its Node since it started. It does so only once. Clones
/// stand for the same start.
#[derive(Clone, Debug, Default)]
pub struct Registered(Arc<AtomicBool>);

impl Registered {
    pub fn get(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl PartialEq for Registered {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Registered {}

/// The part of a Node's `status.nodeInfo` that can change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct System {
    pub architecture: String,
    #[serde(rename = "bootID")]
    pub boot_id: String,
    pub os_image: String,
    pub kubelet_version: String,
}

/// One program of a control plane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StaticPod {
    pub component: &'static str,
    pub image: String,
    /// The version of the Talos resource that it was made from.
    pub revision: u64,
}

impl Member {
    /// A member with no labels, which serves the API if it is a control plane.
    #[cfg(test)]
    pub(super) fn example(name: &str, host: u8, role: Role) -> Self {
        Self {
            name: name.to_owned(),
            address: Ipv4Addr::new(127, 0, 1, host),
            door: Ipv4Addr::new(127, 0, 1, host),
            balancer: None,
            front: None,
            role,
            serves_api: role == Role::ControlPlane,
            labels: BTreeMap::new(),
            system: System::default(),
            registered: Registered::default(),
            heartbeat: Heartbeat::Beating {
                since: Instant::now(),
            },
            has_read_static_pods: true,
            static_pods: Vec::new(),
        }
    }
}

/// An address that kube-vip has raised.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vip {
    pub address: Ipv4Addr,
    /// The name of the member that answers for it.
    pub holder: String,
}
