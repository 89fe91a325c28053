//! The mirror Pods through which a kubelet shows a control plane's programs.

use std::collections::HashMap;

use serde_json::json;

use super::{Write, pod};
use crate::kubernetes::objects::{Metadata, Node, Pod};
use crate::kubernetes::world::Members;
use crate::kubernetes::{Member, StaticPod};

const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const MIRROR: &str = "kubernetes.io/config.mirror";
const REVISION: &str = "talos.dev/config-version";

/// A mirror Pod is never changed: one that is out of date is deleted, and then made again.
pub fn sync<'a>(
    members: &Members,
    nodes: &HashMap<&str, &Node>,
    pods: impl Iterator<Item = &'a Pod>,
) -> Vec<Write> {
    let mut missing = HashMap::new();
    for member in members.iter() {
        let named = |it: &StaticPod| format!("{}-{}", it.component, member.name);
        missing.extend(
            member
                .static_pods
                .iter()
                .map(|it| (named(it), (member, it))),
        );
    }
    let mut writes = Vec::new();
    for mirror in pods.filter(|pod| is_mirror(pod)) {
        let wanted = missing.remove(&mirror.metadata.name);
        let is_current = wanted.is_some_and(|(member, wanted)| {
            mirror.metadata.annotation(MIRROR) == Some(&fingerprint(member, wanted))
        });
        let host = members.get(&mirror.spec.node_name);
        if !is_current && host.is_some_and(|it| it.has_read_static_pods) {
            writes.extend(pod::collect(mirror));
        }
    }
    writes.extend(missing.iter().filter_map(|(name, (member, wanted))| {
        Some(create(
            name,
            member,
            wanted,
            &nodes.get(member.name.as_str())?.metadata,
        ))
    }));
    writes
}

pub fn is_mirror(pod: &Pod) -> bool {
    pod.metadata.annotation(MIRROR).is_some()
}

/// Whether it is a mirror Pod that no kubelet is looking after. It stays as it was, Ready and all, as
/// it does through a reboot that is over before Kubernetes misses the node.
pub fn is_left_over(pod: &Pod, members: &Members) -> bool {
    let Some(fingerprint) = pod.metadata.annotation(MIRROR) else {
        return false;
    };
    (members.get(&pod.spec.node_name)).is_none_or(|it| !fingerprint.starts_with(&it.system.boot_id))
}

fn fingerprint(host: &Member, pod: &StaticPod) -> String {
    format!("{}/{}/{}", host.system.boot_id, pod.image, pod.revision)
}

fn create(name: &str, host: &Member, pod: &StaticPod, node: &Metadata) -> Write {
    let StaticPod {
        component,
        image,
        revision,
    } = pod;
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid, "controller": true});
    Write::Create(
        PODS,
        json!({
            "metadata": {
                "name": name,
                "labels": {"tier": "control-plane", "k8s-app": component, "component": component},
                "annotations": {MIRROR: fingerprint(host, pod), REVISION: revision.to_string()},
                "ownerReferences": [owner],
            },
            "spec": {
                "nodeName": node.name,
                "hostNetwork": true,
                "priorityClassName": "system-cluster-critical",
                "tolerations": [{"operator": "Exists", "effect": "NoExecute"}],
                "containers": [{"name": component, "image": image}],
            },
        }),
    )
}
