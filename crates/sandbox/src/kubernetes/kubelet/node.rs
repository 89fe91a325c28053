//! What a kubelet, and Talos beside it, write to their Node.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{NODES, Write};
use crate::kubernetes::Member;
use crate::kubernetes::objects::{Metadata, Node, now, readiness, truth};
use butler_model::Role;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

/// Lists the labels that Talos set, so that it can remove them when its config drops them.
const OWNED_LABELS: &str = "talos.dev/owned-labels";

pub struct Registration {
    pub taint_control_planes: bool,
}

impl Registration {
    pub fn register(&self, member: &Member) -> Write {
        let mut labels = talos_labels(member);
        let owned = json!(labels.keys().collect::<Vec<_>>()).to_string();
        labels.extend([
            ("kubernetes.io/arch", member.system.architecture.as_str()),
            ("kubernetes.io/hostname", &member.name),
            ("kubernetes.io/os", "linux"),
        ]);
        let tainted = self.taint_control_planes && member.role == Role::ControlPlane;
        let taint = tainted.then(|| json!({"key": CONTROL_PLANE, "effect": "NoSchedule"}));
        Write::Create(
            NODES,
            json!({
                "metadata": {
                    "name": member.name,
                    "labels": labels,
                    "annotations": {OWNED_LABELS: owned},
                },
                "spec": {"taints": taint.as_slice()},
                "status": self.status(member, false),
            }),
        )
    }

    /// `networked` says whether a CNI agent runs on the member.
    pub fn update(&self, node: &Node, member: &Member, networked: bool) -> Option<Write> {
        let path = format!("{NODES}/{}", member.name);
        let address = node.status.addresses.first();
        let is_steady = readiness(&node.status.conditions) == Some(truth(networked));
        let current = is_steady
            && node.status.node_info == member.system
            && address.is_some_and(|first| first.address.parse() == Ok(member.address));
        if current {
            relabel(&node.metadata, member).map(|patch| Write::Patch(path, patch))
        } else {
            let mut patch = json!({"status": self.status(member, networked)});
            if is_steady && let Some(status) = patch["status"].as_object_mut() {
                status.remove("conditions");
            }
            Some(Write::Patch(path + "/status", patch))
        }
    }

    fn status(&self, member: &Member, networked: bool) -> Value {
        let (reason, message) = if networked {
            ("KubeletReady", "kubelet is posting ready status")
        } else {
            (
                "KubeletNotReady",
                "container runtime network not ready: cni plugin not initialized",
            )
        };
        let resources =
            json!({"cpu": "4", "memory": "8Gi", "ephemeral-storage": "50Gi", "pods": "110"});
        json!({
            "addresses": [
                {"type": "InternalIP", "address": member.address},
                {"type": "Hostname", "address": member.name},
            ],
            "capacity": resources,
            "allocatable": resources,
            "conditions": [ready_condition(truth(networked), reason, message)],
            "nodeInfo": {
                "architecture": member.system.architecture,
                "operatingSystem": "linux",
                "osImage": member.system.os_image,
                "bootID": member.system.boot_id,
                "containerRuntimeVersion": "none://0",
                "kubeletVersion": member.system.kubelet_version,
            },
        })
    }
}

/// Says at once what the node controller would say after most of a minute of silence.
pub fn mark_lost(node: &Node) -> Option<Write> {
    if readiness(&node.status.conditions) == Some("Unknown") {
        return None;
    }
    let message = "Kubelet stopped posting node status.";
    let condition = ready_condition("Unknown", "NodeStatusUnknown", message);
    Some(Write::Patch(
        format!("{NODES}/{}/status", node.metadata.name),
        json!({"status": {"conditions": [condition]}}),
    ))
}

fn ready_condition(status: &str, reason: &str, message: &str) -> Value {
    json!({
        "type": "Ready",
        "status": status,
        "reason": reason,
        "message": message,
        "lastHeartbeatTime": now(),
        "lastTransitionTime": now(),
    })
}

/// A worker labels itself as its kubelet, and loses the whole update to one forbidden label.
fn talos_labels(member: &Member) -> BTreeMap<&str, &str> {
    let labels = member.labels.iter();
    let labels = labels.map(|(key, value)| (key.as_str(), value.as_str()));
    match member.role {
        Role::ControlPlane => labels.chain([(CONTROL_PLANE, "")]).collect(),
        Role::Worker if member.labels.keys().all(|key| kubelet_may_set(key)) => labels.collect(),
        Role::Worker => BTreeMap::new(),
    }
}

/// The rule of the NodeRestriction admission plugin.
fn kubelet_may_set(label: &str) -> bool {
    let Some((prefix, _)) = label.split_once('/') else {
        return true;
    };
    let under = |domain: &str| {
        let rest = prefix.strip_suffix(domain);
        rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    !(under("kubernetes.io") || under("k8s.io"))
        || under("kubelet.kubernetes.io")
        || under("node.kubernetes.io")
        || matches!(
            label,
            "kubernetes.io/arch"
                | "kubernetes.io/hostname"
                | "kubernetes.io/os"
                | "topology.kubernetes.io/region"
                | "topology.kubernetes.io/zone"
        )
}

/// The patch that brings Talos' labels up to date. It leaves alone those that others set.
fn relabel(node: &Metadata, member: &Member) -> Option<Value> {
    let owned: BTreeSet<String> = (node.annotation(OWNED_LABELS))
        .and_then(|list| serde_json::from_str(list).ok())
        .unwrap_or_default();
    let mut wanted = talos_labels(member);
    wanted.retain(|&key, &mut value| {
        owned.contains(key) || node.label(key).is_none_or(|theirs| theirs == value)
    });
    let applied = |(&key, &value): (&&str, &&str)| node.label(key) == Some(value);
    if owned.iter().eq(wanted.keys()) && wanted.iter().all(applied) {
        return None;
    }
    let removed = owned.iter().map(|key| (key.as_str(), None));
    let set = wanted.iter().map(|(&key, &value)| (key, Some(value)));
    Some(json!({"metadata": {
        "labels": removed.chain(set).collect::<BTreeMap<_, _>>(),
        "annotations": {OWNED_LABELS: json!(wanted.keys().collect::<Vec<_>>()).to_string()},
    }}))
}

#[cfg(test)]
mod tests {
    use super::*;

    const REGISTRATION: Registration = Registration {
        taint_control_planes: true,
    };

    fn registered(member: &Member) -> Node {
        match REGISTRATION.register(member) {
            Write::Create(NODES, node) => serde_json::from_value(node).unwrap(),
            other => panic!("{other:?}"),
        }
    }

    fn patch(write: Option<Write>) -> Value {
        match write {
            Some(Write::Patch(_, patch)) => patch,
            other => panic!("{other:?}"),
        }
    }

    fn labelled(role: Role, keys: &[&str]) -> Member {
        Member {
            labels: keys.iter().map(|&key| (key.into(), "x".into())).collect(),
            ..Member::example("node", 1, role)
        }
    }

    #[test]
    fn a_node_is_not_ready_until_it_has_a_cni() {
        let member = labelled(Role::ControlPlane, &["rack"]);
        let node = registered(&member);
        assert_eq!(readiness(&node.status.conditions), Some("False"));
        assert_eq!(REGISTRATION.update(&node, &member, false), None);

        let patch = patch(REGISTRATION.update(&node, &member, true));
        assert_eq!(patch["status"]["conditions"][0]["status"], "True");
    }

    #[test]
    fn a_new_address_is_reported() {
        let node = registered(&Member::example("node", 1, Role::Worker));
        let moved = Member::example("node", 2, Role::Worker);
        let patch = patch(REGISTRATION.update(&node, &moved, false));
        assert_eq!(patch["status"]["addresses"][0]["address"], "127.0.1.2");
    }

    #[test]
    fn a_new_kubelet_is_reported_without_a_transition() {
        let mut member = Member::example("node", 1, Role::Worker);
        let node = registered(&member);
        member.system.kubelet_version = "v1.35.1".into();
        let status = &patch(REGISTRATION.update(&node, &member, false))["status"];
        assert_eq!(status["nodeInfo"]["kubeletVersion"], "v1.35.1");
        assert_eq!(status["conditions"], Value::Null);
    }

    #[test]
    fn a_lost_node_is_marked_once() {
        let node = registered(&Member::example("node", 1, Role::Worker));
        let marked: Node = serde_json::from_value(patch(mark_lost(&node))).unwrap();
        assert_eq!(readiness(&marked.status.conditions), Some("Unknown"));
        assert_eq!(mark_lost(&marked), None);
    }

    #[test]
    fn a_worker_cannot_give_itself_a_role() {
        let allowed = ["rack", "kube-ovn/role", "topology.kubernetes.io/zone"];
        assert_eq!(talos_labels(&labelled(Role::Worker, &allowed)).len(), 3);
        let refused = ["rack", "node-role.kubernetes.io/worker"];
        assert!(talos_labels(&labelled(Role::Worker, &refused)).is_empty());
    }

    #[test]
    fn talos_changes_only_the_labels_it_owns() {
        let mut node = registered(&labelled(Role::Worker, &["old"])).metadata;
        node.labels.insert("theirs".into(), "y".into());
        let patch = relabel(&node, &labelled(Role::Worker, &["new", "theirs"])).unwrap();
        assert_eq!(
            patch["metadata"]["labels"],
            json!({"new": "x", "old": null})
        );
    }
}
