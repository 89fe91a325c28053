//! The machine config that the file's options stand for.

use serde_json::{Map, Value, json};

use super::{emulation, merge, node_marks};
use butler_model::Role;
use butler_spec::{DiskKey, Pool, Spec};

pub fn settings(spec: &Spec, pool: &Pool) -> Value {
    let (talos, kubernetes) = (&spec.talos.options, &spec.kubernetes.options);
    let is_control_plane = pool.role == Role::ControlPlane;
    let mut settings = json!({});
    let mut set = |is_due: bool, path: &str, value: Value| {
        if is_due {
            let nest = |inner, key: &str| json!({key: inner});
            merge(&mut settings, &path.rsplit('.').fold(value, nest));
        }
    };

    let mirrors = talos.registry_mirrors.iter().map(|(registry, urls)| {
        let endpoints = Vec::from_iter(urls.iter().map(|url| url.as_str().trim_end_matches('/')));
        (registry.clone(), json!({"endpoints": endpoints}))
    });
    let mirrors = Map::from_iter(mirrors);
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
    if let Some(key) = talos.disk_encryption.as_ref().and_then(disk_key) {
        let volume = json!({"provider": "luks2", "keys": [key]});
        set(
            true,
            "machine.systemDiskEncryption",
            json!({"state": volume, "ephemeral": volume}),
        );
    }

    // So that no Pod lands on a new node before butler has tainted it.
    let taints = Value::from_iter(pool.taints.iter().map(node_marks::taint));
    set(
        !pool.taints.is_empty(),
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
    set(
        is_control_plane && schedules,
        "cluster.allowSchedulingOnControlPlanes",
        true.into(),
    );
    if spec.is_emulated() {
        merge(&mut settings, &emulation::settings(pool.role));
    }
    settings
}

fn disk_key(key: &DiskKey) -> Option<Value> {
    Some(match key {
        DiskKey::None => return None,
        DiskKey::NodeId => json!({"slot": 0, "nodeID": {}}),
        DiskKey::Tpm => json!({"slot": 0, "tpm": {}}),
        DiskKey::Kms(url) => {
            json!({"slot": 0, "kms": {"endpoint": url.as_str().trim_end_matches('/')}})
        }
    })
}
