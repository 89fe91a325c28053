//! Writing settings of the main document as a patch for Talos 1.14's own layout.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::moved::{FLANNEL, INSTALL, KINDS, NODE, PROXY};
use super::pointer::{CNI, INSTALL_DISK};
use super::tree::{deletion, items, put, take};
use butler_model::Role;

const TAINT_IN_DOCUMENT: &str = "/taints/node-role.kubernetes.io~1control-plane";

/// The patch's documents, starting with what stays in the main one.
pub fn split(mut main: Value, role: Role) -> Vec<Value> {
    let mut documents = BTreeMap::new();
    let mut set = |kind: &'static str, pointer: &str, value| {
        let blank = || json!({"apiVersion": "v1alpha1", "kind": kind});
        put(documents.entry(kind).or_insert_with(blank), pointer, value);
    };
    let mut taken = |pointer: &str| take(&mut main, pointer);

    if taken(CNI).is_some_and(|it| it != "flannel") {
        set(FLANNEL, "/$patch", json!("delete"));
    }
    if let Some(disabled) = taken("/cluster/proxy/disabled") {
        set(PROXY, "/enabled", json!(disabled != true));
    }
    // kube-proxy has a file of settings now, and Talos warns of any flag.
    if let Some(Value::String(flag)) = taken("/cluster/proxy/extraArgs/feature-gates") {
        let gates = flag.split(',').filter_map(|it| it.split_once('='));
        let gates =
            Map::from_iter(gates.map(|(name, is_on)| (name.into(), json!(is_on == "true"))));
        set(PROXY, "/config/featureGates", gates.into());
    }
    if taken("/cluster/allowSchedulingOnControlPlanes").is_some_and(|it| it == true) {
        set(NODE, TAINT_IN_DOCUMENT, deletion());
    }
    if let Some(addresses) = taken("/machine/network/nameservers") {
        let servers = items(&addresses).map(|it| json!({"address": it}));
        set("ResolverConfig", "/nameservers", servers.collect());
    }
    let by_link = taken(INSTALL_DISK).map(|it| format!("{it} in disk.symlinks"));
    let by_bus = taken("/machine/install/diskSelector/busPath")
        .map(|it| format!("glob({it}, disk.bus_path) && !disk.cdrom"));
    if let Some(expression) = by_bus.or(by_link) {
        set(
            INSTALL,
            "/provisioning/diskSelector/match",
            expression.into(),
        );
    }
    // KubePrism is on while it has a document, and the audience follows the issuer.
    taken("/machine/features/kubePrism/enabled");
    taken("/cluster/apiServer/extraArgs/api-audiences");

    for kind in &KINDS {
        for (pointer, own) in kind.pointers() {
            if let Some(value) = taken(&pointer) {
                set(kind.name, own, value);
            }
        }
    }
    if role == Role::Worker {
        for kind in KINDS.iter().filter(|it| it.is_for_control_planes) {
            documents.remove(kind.name);
        }
    }
    let main = Some(main).filter(|it| it.as_object().is_some_and(|it| !it.is_empty()));
    main.into_iter().chain(documents.into_values()).collect()
}
