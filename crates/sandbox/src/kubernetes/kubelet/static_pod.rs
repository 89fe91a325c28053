//! The mirror Pods through which a kubelet shows a control plane's programs.

use std::collections::HashMap;

use serde_json::json;

use super::{Write, pod};
use crate::kubernetes::StaticPod;
use crate::kubernetes::objects::{Metadata, Node, Pod};
use crate::kubernetes::world::Members;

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
    for mirror in pods.filter(|pod| pod.metadata.annotation(MIRROR).is_some()) {
        let wanted = missing.remove(&mirror.metadata.name);
        let is_current = wanted.is_some_and(|(_, wanted)| {
            mirror.metadata.annotation(MIRROR) == Some(&fingerprint(wanted))
        });
        if !is_current && members.get(&mirror.spec.node_name).is_some() {
            writes.extend(pod::collect(mirror));
        }
    }
    writes.extend(missing.iter().filter_map(|(name, (member, wanted))| {
        Some(create(
            name,
            wanted,
            &nodes.get(member.name.as_str())?.metadata,
        ))
    }));
    writes
}

/// Revisions start again at each boot, so one alone does not tell two Pods apart.
fn fingerprint(pod: &StaticPod) -> String {
    format!("{}/{}", pod.image, pod.revision)
}

fn create(name: &str, pod: &StaticPod, node: &Metadata) -> Write {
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
                "annotations": {MIRROR: fingerprint(pod), REVISION: revision.to_string()},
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
