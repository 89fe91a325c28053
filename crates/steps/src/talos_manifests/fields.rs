//! Who has set which field of a bootstrap manifest's object, from its `managedFields`.

use serde_json::{Value, json};

use butler_manifests::{covers, merge};

/// The manager as which Talos and `talosctl upgrade-k8s` apply.
pub const TALOS: &str = "talos";

/// Takes out of `manifest` what anybody else has set in `live`, so that applying it leaves that be.
pub fn leave_to_others(manifest: &mut Value, live: &Value) {
    for entry in entries(live).filter(|it| !is_talos(it)) {
        remove(manifest, &entry["fieldsV1"], &Value::Null);
    }
}

/// An apply removes a field only if an earlier apply has set it, and before 1.13 Talos used none.
/// This is the patch that puts such writes down as one, if there are any.
pub fn as_if_applied(live: &Value) -> Option<Value> {
    let (ours, mut all): (Vec<_>, Vec<_>) = entries(live).cloned().partition(is_talos);
    let mut applied = ours.iter().find(|it| it["operation"] == "Update")?.clone();
    for entry in &ours {
        merge(&mut applied["fieldsV1"], &entry["fieldsV1"]);
    }
    merge(
        &mut applied,
        &json!({"manager": TALOS, "operation": "Apply"}),
    );
    all.push(applied);
    let version = &live["metadata"]["resourceVersion"];
    Some(json!({"metadata": {"resourceVersion": version, "managedFields": all}}))
}

fn entries(object: &Value) -> impl Iterator<Item = &Value> {
    let entries = object["metadata"]["managedFields"].as_array();
    entries.into_iter().flatten()
}

/// talosctl goes by the name of its file, and butler used to set kube-proxy's image as itself.
/// `before-first-apply` stands for all writes from before the server kept track.
fn is_talos(entry: &Value) -> bool {
    let manager = entry["manager"].as_str().unwrap_or_default();
    manager.starts_with(TALOS) || ["butler", "before-first-apply"].contains(&manager)
}

/// In `fields`, `f:` leads to a field and `k:` to a list's item. The `key` of an item stays.
fn remove(value: &mut Value, fields: &Value, key: &Value) {
    for (step, below) in fields.as_object().into_iter().flatten() {
        match (step.split_once(':'), &mut *value) {
            (Some(("f", name)), Value::Object(object)) if key.get(name).is_none() => {
                if *below == json!({}) {
                    object.remove(name);
                } else if let Some(field) = object.get_mut(name) {
                    remove(field, below, &Value::Null);
                }
            }
            (Some(("k", key)), Value::Array(items)) => {
                let key = serde_json::from_str(key).unwrap_or_default();
                if let Some(item) = items.iter_mut().find(|it| covers(it, &key)) {
                    remove(item, below, &key);
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, fields: &Value) -> Value {
        json!({"manager": manager, "operation": operation, "fieldsV1": fields})
    }

    fn written(entries: &[Value]) -> Value {
        json!({"metadata": {"resourceVersion": "7", "managedFields": entries}})
    }

    #[test]
    fn what_others_have_set_is_left_out_and_the_rest_stays() {
        let container = json!({".": {}, "f:name": {}, "f:args": {}});
        let live = written(&[
            entry("talosctl-linux-amd64", "Update", &json!({"f:data": {}})),
            entry("kubectl", "Update", &json!({"f:spec": {"f:replicas": {}}})),
            entry(
                "kubectl-edit",
                "Update",
                &json!({"f:spec": {"f:containers": {r#"k:{"name":"a"}"#: container, "k:{": {}}}}),
            ),
        ]);
        let other = json!({"name": "b", "args": []});
        let mut manifest = json!({"data": 1, "spec": {
            "replicas": 2,
            "containers": [other, {"name": "a", "args": [], "image": "a:2"}],
        }});
        leave_to_others(&mut manifest, &live);
        let containers = json!([other, {"name": "a", "image": "a:2"}]);
        assert_eq!(
            manifest,
            json!({"data": 1, "spec": {"containers": containers}})
        );
    }

    #[test]
    fn talos_writes_become_one_apply_and_nobody_elses() {
        let theirs = entry("kubectl", "Update", &json!({"f:c": {}}));
        let live = written(&[
            entry("talos", "Update", &json!({"f:a": {}})),
            theirs.clone(),
            entry("butler", "Update", &json!({"f:b": {}})),
        ]);
        let applied = entry("talos", "Apply", &json!({"f:a": {}, "f:b": {}}));
        let expected = written(&[theirs, applied]);
        assert_eq!(as_if_applied(&live).as_ref(), Some(&expected));
        assert_eq!(as_if_applied(&expected), None);
    }
}
