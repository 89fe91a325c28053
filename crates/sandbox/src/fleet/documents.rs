//! The documents that take the place of parts of the main one from Talos 1.14.

use serde_json::{Value, json};

use butler_talos_api::keys;

/// Each kind, and the parts of the main document that Talos refuses beside it.
const CONFLICTS: [(&str, &str); 14] = [
    ("KubeAPIServerCAConfig", "/cluster/ca"),
    (
        "KubeAPIServerConfig",
        "/cluster/apiServer /cluster/controlPlane/localAPIServerPort",
    ),
    ("KubeAggregatorCAConfig", "/cluster/aggregatorCA"),
    (
        "KubeClusterConfig",
        "/cluster/clusterName /cluster/controlPlane/endpoint",
    ),
    ("KubeControllerManagerConfig", "/cluster/controllerManager"),
    ("KubeFlannelCNIConfig", "/cluster/network"),
    ("KubeNetworkConfig", "/cluster/network"),
    (
        "KubeNodeConfig",
        "/cluster/allowSchedulingOnControlPlanes /machine/kubelet/nodeIP /machine/nodeLabels",
    ),
    ("KubePrismConfig", "/machine/features/kubePrism"),
    ("KubeProxyConfig", "/cluster/proxy"),
    ("KubeSchedulerConfig", "/cluster/scheduler"),
    ("KubeServiceAccountConfig", "/cluster/serviceAccount"),
    ("KubeletConfig", "/machine/kubelet"),
    ("UnattendedInstallConfig", "/machine/install"),
];

pub fn conflicts(main: &Value, others: &[Value]) -> Vec<String> {
    let present = CONFLICTS
        .iter()
        .filter(|(kind, _)| others.iter().any(|it| it["kind"] == *kind));
    let taken = present.flat_map(|(_, pointers)| pointers.split(' '));
    (taken.filter(|it| main.pointer(it).is_some()))
        .map(|it| format!("{} is already set in v1alpha1 config", it.replace('/', ".")))
        .collect()
}

/// Writes what they say into the main document, so that one reader serves both layouts.
pub fn absorb(main: &mut Value, others: &[Value]) {
    let has = |kind| others.iter().any(|it| it["kind"] == kind);
    for document in others {
        lay_over(main, settings(document));
    }
    if has("KubeNetworkConfig") {
        let name = if has("KubeFlannelCNIConfig") {
            "flannel"
        } else {
            "none"
        };
        lay_over(
            main,
            json!({"cluster": {"network": {"cni": {"name": name}}}}),
        );
    }
}

fn settings(document: &Value) -> Value {
    let pem = |text: &Value| text.as_str().map(keys::encode_field);
    let authority = || {
        let issuing = &document["issuingCA"];
        json!({"crt": pem(&issuing["cert"]), "key": pem(&issuing["key"])})
    };
    let is_off = document["enabled"] == false;
    let cluster = |settings: Value| json!({"cluster": settings});
    let component = |key: &str| json!({"cluster": {key: document}, "machine": {"controlPlane": {key: {"disabled": is_off}}}});
    match document["kind"].as_str().unwrap_or_default() {
        "KubeAPIServerCAConfig" => cluster(json!({"ca": authority()})),
        "KubeAggregatorCAConfig" => cluster(json!({"aggregatorCA": authority()})),
        "KubeAPIServerConfig" => {
            let mut settings = document.clone();
            settings["certSANs"] = document["certExtraSANs"].clone();
            cluster(json!({"apiServer": settings}))
        }
        "KubeControllerManagerConfig" => component("controllerManager"),
        "KubeSchedulerConfig" => component("scheduler"),
        "KubeClusterConfig" => cluster(json!({
            "clusterName": document["clusterName"],
            "controlPlane": {"endpoint": document["endpoint"]},
        })),
        "KubeEtcdEncryptionConfig" => {
            let key = document.pointer("/config/resources/0/providers/0/secretbox/keys/0/secret");
            cluster(json!({"secretboxEncryptionSecret": key}))
        }
        "KubeNetworkConfig" => cluster(json!({"network": document})),
        "KubeNodeConfig" => json!({
            "machine": {"nodeLabels": document["labels"], "kubelet": {"nodeIP": document["nodeIP"]}},
            "cluster": {
                "allowSchedulingOnControlPlanes": document["taints"]["node-role.kubernetes.io/control-plane"].is_null(),
            },
        }),
        "KubeProxyConfig" => {
            let mut settings = document.clone();
            settings["disabled"] = is_off.into();
            cluster(json!({"proxy": settings}))
        }
        "KubeServiceAccountConfig" => cluster(json!({
            "serviceAccount": {"key": pem(&document["issuer"]["privateKey"])},
            "apiServer": {"issuer": document["issuer"]["issuerURL"]},
        })),
        "KubeletConfig" => json!({"machine": {"kubelet": {
            "image": document["image"],
            "extraArgs": document["extraArgs"],
            "extraConfig": document["config"],
        }}}),
        "UnattendedInstallConfig" => {
            let mut install = selection(document["provisioning"]["diskSelector"]["match"].as_str());
            install["image"] = document["installer"]["image"].clone();
            json!({"machine": {"install": install}})
        }
        _ => Value::Null,
    }
}

/// Of CEL, the sandbox evaluates the three forms that talosctl and butler write. Any other
/// expression matches every disk.
fn selection(expression: Option<&str>) -> Value {
    let expression = expression.unwrap_or_default();
    let literal = expression.split('"').nth(1).unwrap_or_default();
    let selector = if expression.starts_with("disk.dev_path == ") {
        json!({"devPath": literal})
    } else if expression.ends_with(" in disk.symlinks") {
        json!({"symlink": literal})
    } else if expression.contains("disk.bus_path") {
        json!({"busPath": literal})
    } else {
        json!({})
    };
    json!({"diskSelector": selector})
}

/// Null stands for what is not set.
fn lay_over(base: &mut Value, more: Value) {
    let Value::Object(more) = more else {
        return;
    };
    for (key, value) in more.into_iter().filter(|(_, it)| !it.is_null()) {
        match (&mut base[key], value) {
            (slot, Value::Object(map)) => {
                if !slot.is_object() {
                    *slot = json!({});
                }
                lay_over(slot, map.into());
            }
            (slot, plain) => *slot = plain,
        }
    }
}
