//! Stands in for every member's kubelet.

mod lease;
mod node;
mod pod;
mod static_pod;
mod workload;

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

use super::api::{self, Api};
use super::config::{ClusterConfig, Heartbeat, Vip};
use super::mirror::Mirror;
use super::objects::{Node, Object, Pod};
use super::world::{Members, World, changed};
use butler_model::Role;
use node::Registration;
use workload::Network;

pub const NODES: &str = "/api/v1/nodes";
const CONCURRENT_WRITES: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// One request that brings the API closer to what the kubelets would report.
#[derive(Debug, PartialEq)]
enum Write {
    /// In a collection, given by its path.
    Create(&'static str, Value),
    Patch(String, Value),
    /// Confirms that the containers of a Pod, given by path and UID, have stopped.
    Reap(String, String),
}

pub async fn run(
    world: World,
    nodes: Mirror<Node>,
    vip: watch::Receiver<Option<Vip>>,
    config: &ClusterConfig,
) {
    let heartbeats = lease::run(world.clone(), nodes.clone());
    let kubelets = Kubelets {
        world,
        nodes,
        vip,
        config,
        registration: Registration {
            taint_control_planes: !config.schedule_on_control_planes,
        },
    };
    tokio::join!(kubelets.run(), heartbeats);
}

struct Kubelets<'a> {
    world: World,
    nodes: Mirror<Node>,
    vip: watch::Receiver<Option<Vip>>,
    config: &'a ClusterConfig,
    registration: Registration,
}

impl Kubelets<'_> {
    async fn run(mut self) {
        loop {
            let members = self.world.members();
            let (nodes, pods) = self.plan(&members);
            let (nodes_done, pods_done) = tokio::join!(
                perform(&self.world.api, nodes, &self.nodes),
                perform(&self.world.api, pods, &self.world.pods),
            );
            tokio::select! {
                () = self.world.changed() => {}
                () = self.nodes.changed() => {}
                () = changed(&mut self.vip) => {}
                () = sleep(RETRY_PAUSE), if !(nodes_done && pods_done) => {}
            }
        }
    }

    /// The writes that are due for Nodes, and those for Pods.
    fn plan(&mut self, members: &Members) -> (Vec<Write>, Vec<Write>) {
        let vip = self.vip.borrow_and_update().clone();
        let (nodes, pods) = (self.nodes.copy(), self.world.pods.copy());
        if !members.serve_api() {
            return Default::default();
        }
        let pods = || pods.iter().map(AsRef::as_ref);
        let network = Network::observe(members, pods());
        let nodes: HashMap<&str, &Node> = (nodes.iter())
            .map(|node| (node.metadata.name.as_str(), node.as_ref()))
            .collect();

        let workers_can_join = endpoint_answers(self.config.endpoint.host_str(), members, vip);
        let mut writes = Vec::new();
        for member in members.iter() {
            let networked = network.has_cni(&member.name);
            match nodes.get(member.name.as_str()) {
                _ if !matches!(member.heartbeat, Heartbeat::Beating { .. }) => {}
                Some(node) => {
                    member.registered.set();
                    writes.extend(self.registration.update(node, member, networked));
                }
                None if member.registered.get() => {}
                None if member.role == Role::Worker && !workers_can_join => {}
                None => writes.push(self.registration.register(member)),
            }
        }
        let lost = nodes
            .iter()
            .filter(|(name, _)| members.reporting(name).is_none());
        writes.extend(lost.filter_map(|(_, node)| node::mark_lost(node)));

        let mut addresses = pod::free_addresses(self.config.pod_cidr, pods());
        // With no Node at all, the mirror has yet to be filled.
        let is_gone = |node: &str| {
            !(node.is_empty() || nodes.is_empty() || nodes.contains_key(node))
                && members.get(node).is_none()
        };
        let sync = |pod: &Pod| match is_gone(&pod.spec.node_name) {
            true => pod::collect(pod),
            false if static_pod::is_left_over(pod, members) => None,
            false => pod::sync(pod, members, &network, &mut addresses),
        };
        let mirrors = static_pod::sync(members, &nodes, pods());
        (writes, pods().filter_map(sync).chain(mirrors).collect())
    }
}

/// A new worker knows no control plane but the cluster endpoint. A name is assumed to answer.
fn endpoint_answers(host: Option<&str>, members: &Members, vip: Option<Vip>) -> bool {
    let Some(endpoint) = host.and_then(|host| host.parse::<Ipv4Addr>().ok()) else {
        return true;
    };
    let mut answering = members.api_addresses().chain(vip.map(|vip| vip.address));
    answering.any(|address| address == endpoint)
}

/// Makes the writes, waits until `mirror` shows them, and says whether all of them succeeded.
async fn perform<T>(api: &Api, writes: Vec<Write>, mirror: &Mirror<T>) -> bool {
    let mut results = stream::iter(writes)
        .map(|write| write.send(api))
        .buffer_unordered(CONCURRENT_WRITES);
    let (mut newest, mut succeeded) = (0, true);
    while let Some(result) = results.next().await {
        match result {
            Ok(object) => newest = newest.max(object.metadata.revision()),
            Err(error) => {
                tracing::debug!(%error, "a kubelet's write failed");
                succeeded = false;
            }
        }
    }
    mirror.catch_up(newest).await;
    succeeded
}

impl Write {
    async fn send(self, api: &Api) -> api::Result<Object> {
        match self {
            Self::Create(collection, object) => api.post(collection, &object).await,
            Self::Patch(path, patch) => api.patch(&path, &patch).await,
            Self::Reap(path, uid) => {
                let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
                api.delete(&path, &options).await
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::Member;

    #[test]
    fn an_endpoint_answers_once_a_control_plane_or_the_vip_has_it() {
        let members = Members::from_iter([Member::example("cp", 1, Role::ControlPlane)]);
        let vip = Vip {
            address: [127, 0, 1, 9].into(),
            holder: "cp".to_owned(),
        };
        assert!(endpoint_answers(Some("127.0.1.1"), &members, None));
        assert!(!endpoint_answers(Some("127.0.1.9"), &members, None));
        assert!(endpoint_answers(Some("127.0.1.9"), &members, Some(vip)));
    }
}
