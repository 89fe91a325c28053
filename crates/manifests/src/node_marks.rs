//! A Node's labels and taints. Kubernetes lets no worker set most of them itself, so butler does.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use butler_model::Role;
use butler_spec::{CniName, Labels, Profile, Taint};

/// Lists what came from the pool, so that it goes when the file drops it.
const ANNOTATION: &str = "butler-marks";

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Owned {
    labels: BTreeSet<String>,
    taints: Vec<Taint>,
}

/// The label that a node of this role must carry, and its value. Talos marks control planes itself.
pub fn role_label(cni: CniName, role: Role) -> Option<(&'static str, &'static str)> {
    match role {
        Role::ControlPlane => (cni == CniName::KubeOvn).then_some(("kube-ovn/role", "master")),
        Role::Worker => Some(("node-role.kubernetes.io/worker", "")),
    }
}

pub fn taint(Taint { key, value, effect }: &Taint) -> Value {
    match value.as_str() {
        "" => json!({"key": key, "effect": effect}),
        _ => json!({"key": key, "value": value, "effect": effect}),
    }
}

/// The merge patch that the Node is due, if any. One that has left the file keeps what it has.
pub fn to_mark(
    node: &Value,
    role_label: Option<(&str, &str)>,
    profile: Option<&Profile>,
) -> Option<Value> {
    let had = owned(node);
    let mut labels = Labels::from_iter(role_label.map(|(key, value)| (key.into(), value.into())));
    let Some(profile) = profile else {
        return patch(node, (&had, &had), &labels, BTreeSet::new());
    };
    labels.extend(profile.labels.clone());
    let owns = Owned {
        labels: profile.labels.keys().cloned().collect(),
        taints: profile.taints.clone(),
    };
    patch(node, (&had, &owns), &labels, had.labels.clone())
}

/// The merge patch that takes butler's labels off, if there are any. Taints stay, as they keep
/// workloads where they belong.
pub fn to_unlabel(node: &Value, role_label: Option<(&str, &str)>) -> Option<Value> {
    let had = owned(node);
    let mut labels = had.labels.clone();
    labels.extend(role_label.map(|(key, _)| key.to_owned()));
    let owns = Owned {
        labels: BTreeSet::new(),
        taints: had.taints.clone(),
    };
    patch(node, (&had, &owns), &Labels::new(), labels)
}

fn owned(node: &Value) -> Owned {
    let text = node["metadata"]["annotations"][ANNOTATION].as_str();
    (text.and_then(|it| serde_json::from_str(it).ok())).unwrap_or_default()
}

fn patch(
    node: &Value,
    (had, owns): (&Owned, &Owned),
    set: &Labels,
    unset: BTreeSet<String>,
) -> Option<Value> {
    let mut labels = Map::from_iter(unset.into_iter().map(|key| (key, Value::Null)));
    labels.extend(set.iter().map(|(key, value)| (key.clone(), json!(value))));
    labels.retain(|key, value| node["metadata"]["labels"][key] != *value);

    let live = node["spec"]["taints"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let is_same =
        |live: &Value, ours: &Taint| live["key"] == ours.key && live["effect"] == ours.effect;
    let is_as = |live: &Value, ours: &Taint| {
        is_same(live, ours) && live["value"].as_str().unwrap_or_default() == ours.value
    };
    let mut taints = live.clone();
    taints.retain(|live| {
        owns.taints.iter().any(|it| is_as(live, it))
            || !had
                .taints
                .iter()
                .chain(&owns.taints)
                .any(|it| is_same(live, it))
    });
    let missing = (owns.taints.iter()).filter(|it| !live.iter().any(|live| is_as(live, it)));
    taints.extend(missing.map(taint));

    if labels.is_empty() && taints == live && had == owns {
        return None;
    }
    let mut patch = json!({"metadata": {"labels": labels}});
    if had != owns {
        let listed = (*owns != Owned::default()).then(|| json!(owns).to_string());
        patch["metadata"]["annotations"] = json!({ANNOTATION: listed});
    }
    if taints != live {
        // A merge patch replaces the list whole, and controllers write to it too.
        patch["metadata"]["resourceVersion"] = node["metadata"]["resourceVersion"].clone();
        patch["spec"] = json!({"taints": taints});
    }
    Some(patch)
}
