//! The machine config that the file's options stand for.

use serde_json::{Map, Value, json};
use url::Url;

use super::{emulation, encryption, merge, node_marks};
use butler_model::{Edition, Role};
use butler_spec::{Node, Spec};
use butler_talos_config::{deletion, put};

const NO_LOAD_BALANCERS: &str =
    "/machine/nodeLabels/node.kubernetes.io~1exclude-from-external-load-balancers";
const CONTROL_PLANE_TAINT: &str = "/machine/nodeTaints/node-role.kubernetes.io~1control-plane";

pub fn settings(spec: &Spec, node: &Node<'_>, edition: Edition) -> Value {
    let (talos, kubernetes) = (&spec.talos.options, &spec.kubernetes.options);
    let is_control_plane = node.pool.role == Role::ControlPlane;
    let mut settings = json!({});
    let mut set = |is_due: bool, path: &str, value: Value| {
        if is_due {
            let nest = |inner, key: &str| json!({key: inner});
            merge(&mut settings, &path.rsplit('.').fold(value, nest));
        }
    };

    let mirrors = talos.registry_mirrors.iter();
    let mirrors =
        Map::from_iter(mirrors.map(|(registry, urls)| (registry.clone(), mirror(urls, edition))));
    set(
        !mirrors.is_empty(),
        "machine.registries.mirrors",
        mirrors.into(),
    );
    set(
        !talos.time_servers.is_empty(),
        "machine.time.servers",
        json!(talos.time_servers),
    );
    if let Some(key) = encryption::own_key(spec) {
        let volume = encryption::with(key);
        set(
            true,
            "machine.systemDiskEncryption",
            json!({"state": volume, "ephemeral": volume}),
        );
    }

    // So that no Pod lands on a new node before butler has tainted it.
    let taints = Value::from_iter(node.profile().taints.iter().map(node_marks::taint));
    set(
        !node.profile().taints.is_empty(),
        "machine.kubelet.extraConfig.registerWithTaints",
        taints,
    );
    let rotates = kubernetes.kubelet_serving_certificates;
    set(
        rotates,
        "machine.kubelet.extraArgs.rotate-server-certificates",
        "true".into(),
    );
    let names = &kubernetes.certificate_names;
    set(!names.is_empty(), "machine.certSANs", json!(names));
    set(
        is_control_plane && !names.is_empty(),
        "cluster.apiServer.certSANs",
        json!(names),
    );

    let gates = &kubernetes.feature_gates;
    set(
        !gates.is_empty(),
        "machine.kubelet.extraConfig.featureGates",
        json!(gates),
    );
    let flag =
        Vec::from_iter(gates.iter().map(|(name, is_on)| format!("{name}={is_on}"))).join(",");
    for component in ["apiServer", "controllerManager", "scheduler", "proxy"] {
        let path = format!("cluster.{component}.extraArgs.feature-gates");
        set(is_control_plane && !gates.is_empty(), &path, json!(flag));
    }

    // Without a worker, Flux and everything else would have nowhere to run.
    let has_workers = (spec.pools.iter()).any(|it| it.role == Role::Worker && it.open_nodes() > 0);
    let schedules = kubernetes
        .schedule_on_control_planes
        .unwrap_or(!has_workers);
    // A key can be deleted only once.
    let patches = spec.patches(node);
    let is_left = |pointer| !patches.removes(pointer) && patches.setting(pointer).is_none();
    set(
        is_control_plane && schedules && (!spec.talos.is_split() || is_left(CONTROL_PLANE_TAINT)),
        "cluster.allowSchedulingOnControlPlanes",
        true.into(),
    );
    if is_control_plane && !has_workers && edition >= Edition::THIRD && is_left(NO_LOAD_BALANCERS) {
        put(&mut settings, NO_LOAD_BALANCERS, deletion());
    }
    if spec.is_emulated() {
        merge(&mut settings, &emulation::settings(spec, node.pool.role));
    }
    settings
}

/// containerd appends `/v2` to a mirror's address, unless it is told that all of a registry's
/// mirrors have their API's path already.
fn mirror(urls: &[Url], edition: Edition) -> Value {
    let endpoints = urls.iter().map(|url| url.as_str().trim_end_matches('/'));
    let has_api_path = |url: &Url| url.path().trim_end_matches('/').contains("/v2/");
    if edition < Edition::THIRD || !urls.iter().any(has_api_path) {
        return json!({"endpoints": Vec::from_iter(endpoints)});
    }
    let whole = endpoints
        .zip(urls)
        .map(|(endpoint, url)| match has_api_path(url) {
            true => endpoint.to_owned(),
            false => format!("{}/v2", endpoint.trim_end_matches("/v2")),
        });
    json!({"endpoints": Vec::from_iter(whole), "overridePath": true})
}
