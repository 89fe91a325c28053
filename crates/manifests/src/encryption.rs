//! The keys that the file gives a node's system volumes.

use serde_json::{Value, json};

use butler_spec::{DiskKey, Node, Spec};
use butler_talos_api::block::DETACHABLE;

/// As `machine.systemDiskEncryption` names them.
pub const VOLUMES: [&str; 2] = ["state", "ephemeral"];

/// The one that `talos.diskEncryption` stands for.
pub fn own_key(spec: &Spec) -> Option<Value> {
    Some(match spec.talos.options.disk_encryption.as_ref()? {
        DiskKey::None => return None,
        DiskKey::NodeId => json!({"slot": 0, "nodeID": {}}),
        DiskKey::Tpm => json!({"slot": 0, "tpm": {}}),
        DiskKey::Kms(url) => {
            json!({"slot": 0, "kms": {"endpoint": url.as_str().trim_end_matches('/')}})
        }
    })
}

pub fn with(key: Value) -> Value {
    json!({"provider": "luks2", "keys": [key]})
}

/// A patch can move etcd's or the kubelet's data from EPHEMERAL to a partition of its own, which
/// then needs EPHEMERAL's key, unless it has one.
pub fn of_detached_volumes(spec: &Spec, node: &Node<'_>, key: &Value) -> Vec<Value> {
    let volumes = spec.patches(node).documents(&["VolumeConfig"]);
    let has = |name: &str, field: &str| {
        volumes
            .iter()
            .any(|it| it["name"] == name && it[field].is_object())
    };
    let plain = DETACHABLE
        .into_iter()
        .filter(|name| has(name, "provisioning") && !has(name, "encryption"));
    let encrypted = |name: &str| {
        // talosctl would take the lack of a `minSize` for a new one.
        let last = volumes.iter().rfind(|it| it["name"] == name);
        json!({
            "apiVersion": "v1alpha1",
            "kind": "VolumeConfig",
            "name": name,
            "provisioning": last.map(|it| &it["provisioning"]),
            "encryption": with(key.clone()),
        })
    };
    plain.map(encrypted).collect()
}

/// With those that the node's patches add. One may hold a passphrase.
pub fn keys(spec: &Spec, node: &Node<'_>, volume: &str) -> Vec<Value> {
    let pointer = format!("/machine/systemDiskEncryption/{volume}/keys");
    let mut keys = Vec::from_iter(own_key(spec));
    keys.extend(spec.patches(node).items(&pointer));
    for key in keys.iter_mut().filter_map(Value::as_object_mut) {
        key.entry("slot").or_insert(0.into());
    }
    keys
}

/// Their kinds, in the words of `talos.diskEncryption`.
pub fn describe(keys: &[Value]) -> String {
    let kinds = [("nodeID", "node-id"), ("tpm", "tpm"), ("kms", "kms")];
    let kind = |key: &Value| {
        let found = kinds.iter().find(|(field, _)| key.get(field).is_some());
        found.map_or("a passphrase", |(_, word)| word)
    };
    match keys {
        [] => "unset".into(),
        _ => Vec::from_iter(keys.iter().map(kind)).join(" and "),
    }
}
