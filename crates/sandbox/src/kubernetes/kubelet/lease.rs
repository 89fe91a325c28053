//! The kubelets' heartbeats.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::kubernetes::Heartbeat;
use crate::kubernetes::api::{self, Api};
use crate::kubernetes::mirror::Mirror;
use crate::kubernetes::objects::{Metadata, Node, Object, now_micro};
use crate::kubernetes::world::World;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const RENEW_EVERY: Duration = Duration::from_secs(10);

/// The pause after each renewal. It caps what heartbeats cost, however many nodes there are.
const SPACING: Duration = Duration::from_millis(100);

pub async fn run(mut world: World, mut nodes: Mirror<Node>) {
    // By the Node's UID: the last change that a renewal has followed, and when that was sent.
    let mut renewed = HashMap::<String, (Instant, Instant)>::new();
    loop {
        let (nodes, members) = (nodes.copy(), world.members());
        let due = nodes.iter().filter_map(|node| {
            let node = &node.metadata;
            let Heartbeat::Beating { since } = members.get(&node.name)?.heartbeat else {
                return None;
            };
            let last = (renewed.get(&node.uid)).filter(|(change, _)| *change == since);
            let last = last.map(|(_, sent)| *sent);
            (last.is_none_or(|it| it.elapsed() >= RENEW_EVERY)).then_some((last, since, node))
        });
        let next = due.min_by_key(|(last, ..)| *last);
        if let Some((_, since, node)) = next.filter(|_| members.serve_api()) {
            match renew(&world.api, node).await {
                Ok(_) => drop(renewed.insert(node.uid.clone(), (since, Instant::now()))),
                Err(error) => tracing::debug!(node.name, %error, "cannot renew a Lease"),
            }
        }
        sleep(SPACING).await;
    }
}

async fn renew(api: &Api, node: &Metadata) -> api::Result<Object> {
    let Metadata { name, uid, .. } = node;
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "name": name,
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}],
        },
        "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now_micro()},
    });
    let path = format!("{LEASES}/{name}");
    api.apply(&path, "kubelet", &lease).await
}
