//! kube-vip in ARP mode, as a DaemonSet on the control planes.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use butler_spec::{Endpoint, KubeVip, Spec};

pub const NAMESPACE: &str = "kube-system";
pub const LEASE: &str = "plndr-cp-lock";
pub const SERVICES_LEASE: &str = "plndr-svcs-lock";
pub const POD_SELECTOR: &str = "app.kubernetes.io/name=kube-vip-ds";

/// The label that proves an object ours, and its value.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "butler");

const ACCOUNT: &str = "kube-vip";
const ROLE: &str = "system:kube-vip-role";
const DAEMON_SET: &str = "kube-vip-ds";

/// In the order in which they are applied. Another kind of endpoint needs none.
pub fn objects(spec: &Spec) -> Vec<Value> {
    let Endpoint::KubeVip { vip, kube_vip } = &spec.network.endpoint else {
        return Vec::new();
    };
    let labels = json!({MANAGED_BY.0: MANAGED_BY.1});
    let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let follow = ["get", "list", "watch", "update"];
    vec![
        json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": {"name": ACCOUNT, "namespace": NAMESPACE, "labels": labels},
        }),
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": ROLE, "labels": labels},
            "rules": [
                rule("", &["services", "endpoints", "nodes"], &follow),
                rule("", &["nodes"], &["patch"]),
                rule("", &["services/status"], &["update"]),
                rule("", &["pods"], &["list"]),
                rule("discovery.k8s.io", &["endpointslices"], &follow),
                rule("coordination.k8s.io", &["leases"], &follow),
                rule("coordination.k8s.io", &["leases"], &["create"]),
            ],
        }),
        json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "system:kube-vip-binding", "labels": labels},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": ROLE},
            "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": NAMESPACE}],
        }),
        json!({
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {"name": DAEMON_SET, "namespace": NAMESPACE, "labels": labels},
            "spec": {
                "selector": {"matchLabels": {"app.kubernetes.io/name": DAEMON_SET}},
                "template": {
                    "metadata": {"labels": {"app.kubernetes.io/name": DAEMON_SET}},
                    "spec": pod(*vip, kube_vip, Election::of(spec)),
                },
            },
        }),
    ]
}

/// The times of the leader election, in seconds.
struct Election {
    lease: &'static str,
    renewal: &'static str,
    retry: &'static str,
}

impl Election {
    /// kube-vip exits when a renewal takes too long, as it often would on an emulated API server.
    fn of(spec: &Spec) -> Self {
        let [lease, renewal, retry] = match spec.is_emulated() {
            true => ["60", "50", "5"],
            false => ["15", "10", "2"],
        };
        Self {
            lease,
            renewal,
            retry,
        }
    }
}

fn pod(vip: Ipv4Addr, kube_vip: &KubeVip, election: Election) -> Value {
    json!({
        "hostNetwork": true,
        "serviceAccountName": ACCOUNT,
        "priorityClassName": "system-node-critical",
        "nodeSelector": {"node-role.kubernetes.io/control-plane": ""},
        "tolerations": [
            {"operator": "Exists", "effect": "NoSchedule"},
            {"operator": "Exists", "effect": "NoExecute"},
        ],
        "containers": [{
            "name": "kube-vip",
            "image": kube_vip.image,
            "args": ["manager"],
            "env": environment(vip, kube_vip, election),
            "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"], "drop": ["ALL"]}},
        }],
    })
}

fn environment(vip: Ipv4Addr, kube_vip: &KubeVip, election: Election) -> Vec<Value> {
    let address = vip.to_string();
    let mut settings = vec![
        ("address", address.as_str()),
        ("port", "6443"),
        ("vip_subnet", "32"),
        ("vip_arp", "true"),
        ("cp_enable", "true"),
        ("cp_namespace", NAMESPACE),
        ("vip_leaderelection", "true"),
        ("vip_leasename", LEASE),
        ("vip_leaseduration", election.lease),
        ("vip_renewdeadline", election.renewal),
        ("vip_retryperiod", election.retry),
        // The node's own API server: the Service address needs a network that is not there yet,
        // and a node whose API server fails then gives the VIP up.
        ("KUBERNETES_SERVICE_HOST", "127.0.0.1"),
        ("KUBERNETES_SERVICE_PORT", "6443"),
    ];
    settings.extend((kube_vip.interface.as_deref()).map(|name| ("vip_interface", name)));
    if kube_vip.services {
        settings.extend([("svc_enable", "true"), ("svc_leasename", SERVICES_LEASE)]);
    }
    let node_name = json!({
        "name": "vip_nodename",
        "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}},
    });
    (settings.into_iter())
        .map(|(name, value)| json!({"name": name, "value": value}))
        .chain([node_name])
        .collect()
}
