//! The claims whose volumes live on a node's own disks, and go with them.

use butler_model::{Command, Consequence, NodeName, StepId, StepKind};
use butler_ports::Kind;
use serde_json::Value;

use super::kubernetes::Object;
use super::{Context, Result};

const VOLUME: Kind = Kind::new("v1", "PersistentVolume", "persistentvolumes");

/// For a node that leaves a running cluster. They were counted before it was retired, or with etcd
/// if that goes too.
pub async fn lost_with_node(cx: &Context, node: &NodeName) -> Vec<Consequence> {
    let is_due = {
        let state = cx.state();
        let is_restored = matches!(state.running(), Some((Command::Restore, _)));
        let keeps_etcd = state.is_done(&StepKind::Etcd.id()) && !is_restored;
        state.has_joined(node) && keeps_etcd && !state.is_retired(node)
    };
    match is_due {
        true => lost_on(cx, &StepKind::Machine.of(node), std::slice::from_ref(node)).await,
        false => Vec::new(),
    }
}

pub async fn lost_on(cx: &Context, step: &StepId, nodes: &[NodeName]) -> Vec<Consequence> {
    let volumes: Result<_> = async { cx.api().await?.list(&[VOLUME], None, "").await }.await;
    let Ok(volumes) = volumes else {
        let what = "local volumes, which Kubernetes cannot list now";
        return vec![Consequence::erases_unknown(step, what)];
    };
    let lost = |volume: &Object| {
        let node = nodes.iter().find(|it| is_only_on(&volume.body, it))?;
        let namespace = volume.text("/spec/claimRef/namespace")?;
        let claim = volume.text("/spec/claimRef/name")?;
        let what = format!("PersistentVolumeClaim {namespace}/{claim}, whose volume is on {node}");
        Some(Consequence::erases(step, volume.uid(), what))
    };
    volumes.iter().filter_map(lost).collect()
}

/// Each provisioner has a label of its own for the node's name. A volume that several nodes can
/// serve outlives any one.
fn is_only_on(volume: &Value, node: &NodeName) -> bool {
    let pins = |term: &Value| {
        let rules = ["matchExpressions", "matchFields"].map(|key| term[key].as_array());
        (rules.into_iter().flatten().flatten())
            .any(|rule| rule["operator"] == "In" && rule["values"] == serde_json::json!([node]))
    };
    let terms = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"].as_array();
    terms.is_some_and(|terms| !terms.is_empty() && terms.iter().all(pins))
}
