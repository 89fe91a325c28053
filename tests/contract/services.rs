//! Talos' services, and what a new config does to them.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::day_two::{render, until_object};
use super::kubernetes::NODE;
use super::until;
use butler_model::Role;
use butler_ports::{Access, Kind, NodeRef, Ports, RuntimeStatus, ServiceState};
use butler_spec::{Patch, Spec};

const LEASE: Kind = Kind::new("coordination.k8s.io/v1", "Lease", "leases");

/// Gives the node the file's config and this patch, and says whether that takes a reboot.
async fn apply(
    ports: &Ports,
    spec: &Spec,
    node: NodeRef,
    role: Role,
    patch: Option<Value>,
) -> bool {
    let mut spec = spec.clone();
    spec.talos.patches.extend(patch.map(|patch| Patch {
        origin: "talos.patches[0]".into(),
        yaml: patch.to_string(),
    }));
    let (talos, config) = (&ports.talos, render(ports, &spec, role).await);
    let reboots = talos.needs_reboot(node, &config).await.unwrap();
    (talos.apply_config(node, Access::Configured, &config).await).unwrap();
    reboots
}

async fn until_ready(ports: &Ports, node: NodeRef) -> RuntimeStatus {
    let look = async || ports.talos.runtime_status(node).await;
    until(look, |it| it.has_booted && it.unmet.is_empty()).await
}

pub async fn a_kubelet_that_crashes_leaves_its_node_as_it_was(
    ports: &Ports,
    spec: &Spec,
    server: Ipv4Addr,
    worker: NodeRef,
) {
    let (talos, name) = (&ports.talos, "lab-worker-1");
    until_ready(ports, worker).await;
    assert_eq!(talos.config_changes(worker).await, Ok(Default::default()));
    let boot_id = talos.system(worker).await.unwrap().boot_id;

    let patch = json!({"machine": {"kubelet": {"extraArgs": {"bad-kubelet-flag": "1"}}}});
    assert!(!apply(ports, spec, worker, Role::Worker, Some(patch)).await);
    let changed = talos.config_changes(worker).await.unwrap().kubelet.unwrap();
    let status = until(
        async || talos.runtime_status(worker).await,
        |it| it.is_broken(),
    )
    .await;
    let kubelet = status.service("kubelet").unwrap();
    assert_eq!(kubelet.state, ServiceState::CrashLooping);
    assert!(kubelet.started >= changed && kubelet.event.contains("unknown flag"));
    let node = until_object(ports, server, &NODE.named(name), |_| true).await;
    assert_eq!(node["status"]["nodeInfo"]["bootID"], boot_id);

    assert!(!apply(ports, spec, worker, Role::Worker, None).await);
    until_ready(ports, worker).await;
    let status = talos.runtime_status(worker).await.unwrap();
    let up_since = status.service("kubelet").unwrap().up_since();
    assert!(up_since > Some(changed));
    let is_renewed = |lease: &Value| {
        let renewed = lease["spec"]["renewTime"].as_str();
        renewed.and_then(|it| it.parse::<Timestamp>().ok()) > up_since
    };
    until_object(
        ports,
        server,
        &LEASE.within("kube-node-lease", name),
        is_renewed,
    )
    .await;
}

pub async fn etcds_settings_take_a_reboot(ports: &Ports, spec: &Spec, node: NodeRef) {
    let talos = &ports.talos;
    let quota = json!({"cluster": {"etcd": {"extraArgs": {"quota-backend-bytes": "4294967296"}}}});
    for patch in [Some(quota), None] {
        let before = talos.system(node).await.unwrap().boot_id;
        assert!(apply(ports, spec, node, Role::ControlPlane, patch).await);
        until(async || talos.system(node).await, |it| it.boot_id != before).await;
        until_ready(ports, node).await;
        assert!(!talos.stored_data(node).await.unwrap().is_bootstrapping);
    }
    let before = talos.system(node).await.unwrap().boot_id;
    talos.reboot(node).await.unwrap();
    until(async || talos.system(node).await, |it| it.boot_id != before).await;
    until_ready(ports, node).await;
    until(async || ports.kube.ready(node.address).await, |()| true).await;
}
