//! Notes when Nodes and workloads appear in the API, and when they first become ready.

use std::collections::HashSet;

use serde::Deserialize;

use super::api::Api;
use super::mirror::Mirror;
use super::objects::{Node, Object, Unread, readiness};
use crate::moment;

/// Of a DaemonSet or a Deployment.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rollout {
    desired_number_scheduled: u32,
    number_available: u32,
    replicas: u32,
    available_replicas: u32,
}

pub async fn run(api: &Api, nodes: Mirror<Node>) {
    let workloads = |collection| {
        let is_ready = |it: &Rollout| {
            let available = it.number_available + it.available_replicas;
            available > 0 && available >= it.desired_number_scheduled + it.replicas
        };
        follow("workload", Mirror::follow(api, collection), is_ready)
    };
    tokio::join!(
        follow("node", nodes, |it| readiness(&it.conditions)
            == Some("True")),
        workloads("/apis/apps/v1/daemonsets"),
        workloads("/apis/apps/v1/deployments"),
    );
}

async fn follow<Status>(
    kind: &str,
    mut objects: Mirror<Object<Unread, Status>>,
    is_ready: impl Fn(&Status) -> bool,
) {
    let (mut created, mut ready) = (HashSet::new(), HashSet::new());
    loop {
        for Object {
            metadata, status, ..
        } in objects.read().iter()
        {
            let note = |what, noted: &mut HashSet<String>| {
                if !noted.contains(&metadata.uid) {
                    noted.insert(metadata.uid.clone());
                    let subject = format!("{}/{}", metadata.namespace, metadata.name);
                    moment::note(&format!("{kind}-{what}"), subject.trim_start_matches('/'));
                }
            };
            note("created", &mut created);
            if is_ready(status) {
                note("ready", &mut ready);
            }
        }
        objects.changed().await;
    }
}
