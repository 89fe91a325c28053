//! What the choice of CNI means for its chart and for Talos.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::merge;
use butler_model::{NodeAddresses, Role, State, kind};
use butler_spec::{CniName, Network, Node, Spec};

pub const NAMESPACE: &str = "kube-system";

/// The DaemonSet that Talos makes.
pub const FLANNEL: &str = "kube-flannel";

/// Talos' own balancer over the control planes, on each node's localhost.
const KUBE_PRISM: u16 = 7445;

/// The CNI's part of the machine config.
pub fn talos_settings(spec: &Spec) -> Value {
    let without = json!({"cni": {"name": "none"}});
    match spec.network.cni.name {
        CniName::KubeOvn => json!({
            "machine": {"kernel": {"modules": [{"name": "openvswitch"}]}},
            "cluster": {"network": without},
        }),
        CniName::Cilium => json!({
            "machine": {"features": {"kubePrism": {"enabled": true, "port": KUBE_PRISM}}},
            "cluster": {"network": without, "proxy": {"disabled": true}},
        }),
        CniName::Flannel => {
            let mut cni = json!({"name": "flannel"});
            if let Some(interface) = spec.abilities().private_interface {
                cni["flannel"] = json!({"extraArgs": [format!("--iface={interface}")]});
            }
            json!({"cluster": {"network": {"cni": cni}}})
        }
        CniName::None => json!({"cluster": {"network": without}}),
    }
}

/// The control planes' addresses. One from a documentation range stands in for each that DHCP has
/// yet to give.
pub fn expected_masters(spec: &Spec, state: &State) -> Vec<Ipv4Addr> {
    let mut nodes = spec.nodes(state);
    nodes.retain(|node| node.pool.role == Role::ControlPlane);
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    let stand_ins = (1..=u8::MAX).cycle().map(|n| Ipv4Addr::new(192, 0, 2, n));
    let address = |(node, stand_in): (&Node<'_>, _)| {
        let seen = state.evidence::<kind::Address>(Some(&node.name));
        let seen = seen.map(NodeAddresses::internal_address);
        node.address.or(seen).unwrap_or(stand_in)
    };
    nodes.iter().zip(stand_ins).map(address).collect()
}

/// `None` for a CNI without a chart. `masters` are the control planes' internal addresses.
pub fn values(spec: &Spec, masters: &[Ipv4Addr]) -> Option<Value> {
    let cni = &spec.network.cni;
    let mut values = match cni.name {
        CniName::KubeOvn => kube_ovn(&spec.network, masters),
        CniName::Cilium => cilium(spec),
        CniName::Flannel | CniName::None => return None,
    };
    merge(&mut values, &cni.helm.as_ref()?.values.clone().into());
    Some(values)
}

fn cilium(spec: &Spec) -> Value {
    let nodes: u32 = spec.pools.iter().map(|pool| pool.open_nodes()).sum();
    let patched_port = spec
        .all_patches()
        .setting("/machine/features/kubePrism/port");
    // The chart's own lists, without SYS_MODULE, which Talos grants nobody.
    let agent = "CHOWN KILL NET_ADMIN NET_RAW IPC_LOCK SYS_ADMIN SYS_RESOURCE DAC_OVERRIDE FOWNER SETGID SETUID";
    json!({
        "ipam": {"mode": "kubernetes"},
        "kubeProxyReplacement": true,
        "k8sServiceHost": "localhost",
        "k8sServicePort": patched_port.filter(Value::is_u64).unwrap_or(KUBE_PRISM.into()),
        "cgroup": {"autoMount": {"enabled": false}, "hostRoot": "/sys/fs/cgroup"},
        "securityContext": {"capabilities": {
            "ciliumAgent": Vec::from_iter(agent.split(' ')),
            "cleanCiliumState": ["NET_ADMIN", "SYS_ADMIN", "SYS_RESOURCE"],
        }},
        // No two may share a node.
        "operator": {"replicas": nodes.clamp(1, 2)},
    })
}

/// ovn-central refuses a host that is not among the masters.
fn kube_ovn(network: &Network, masters: &[Ipv4Addr]) -> Value {
    let masters: Vec<_> = masters.iter().map(Ipv4Addr::to_string).collect();
    json!({
        "MASTER_NODES": masters.join(","),
        // Talos' root is read-only, and it loads the kernel module itself.
        "OPENVSWITCH_DIR": "/var/lib/openvswitch",
        "OVN_DIR": "/var/lib/ovn",
        "DISABLE_MODULES_MANAGEMENT": true,
        "cni_conf": {"MOUNT_LOCAL_BIN_DIR": false},
        "ipv4": {
            "POD_CIDR": network.pod_cidr,
            "POD_GATEWAY": network.pod_cidr.hosts().next(),
            "SVC_CIDR": network.service_cidr,
            "JOIN_CIDR": network.join_cidr,
        },
    })
}
