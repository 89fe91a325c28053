//! What a drain would lose, and whether it could end.

use butler_model::{Consequence, Impact, NodeName, StepKind};
use butler_ports::Kind;
use k8s_openapi::api::core::v1::{Node, Pod, Taint, Toleration};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

use super::kubernetes::{NODE, Object, Server};
use super::{Context, Result, StepError};

const BUDGET: Kind = Kind::new("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");

/// Nothing brings back a Pod that has no owner.
pub fn bare_pods(node: &NodeName, pods: &[Object]) -> Impact {
    let step = StepKind::Drain.of(node);
    let bare = (pods.iter()).filter(|pod| pod.text("/metadata/ownerReferences/0/kind").is_none());
    let loss = |pod: &Object| {
        let what = format!("{}, which no controller brings back", pod.id);
        Consequence::erases(&step, pod.uid(), what)
    };
    bare.map(loss).collect()
}

/// Refuses a drain that a budget could never allow. An operator may lift its own budget once the
/// node is cordoned, so only one without an owner counts, over Pods of Kubernetes' own workloads.
pub async fn check_budgets(
    cx: &Context,
    server: Server<'_>,
    node: &NodeName,
    pods: &[Object],
) -> Result<()> {
    let is_plain = |pod: &&Object| pod.is_owned_by("ReplicaSet") || pod.is_owned_by("StatefulSet");
    let pods = Vec::from_iter(pods.iter().filter(is_plain).filter_map(typed::<Pod>));
    if pods.is_empty() {
        return Ok(());
    }
    for object in server.list(&[BUDGET], None, "").await? {
        let budget = typed::<PodDisruptionBudget>(&object);
        let Some(budget) = budget.filter(|it| it.metadata.owner_references.is_none()) else {
            continue;
        };
        let selector = budget.spec.as_ref().and_then(|it| it.selector.as_ref());
        let covered = Vec::from_iter(pods.iter().filter(|pod| {
            pod.metadata.namespace == budget.metadata.namespace
                && selector.is_some_and(|it| selects(it, pod))
        }));
        let (Some(pod), Some(status)) = (covered.first(), budget.status) else {
            continue;
        };
        let spare = status.expected_pods - status.desired_healthy;
        let why = if spare <= 0 {
            "allows none of its Pods to stop"
        } else if covered.len() > spare as usize && !has_room(cx, server, node, pod).await? {
            "needs some of its Pods to run, and no other node can take them"
        } else {
            continue;
        };
        return Err(StepError::refused(
            format!(
                "the drain could not end, so it was not begun: {} {why}",
                object.id
            ),
            "relax that budget, or add a replica or a node, or take the change back",
        ));
    }
    Ok(())
}

fn typed<'a, T: Deserialize<'a>>(object: &'a Object) -> Option<T> {
    T::deserialize(&object.body).ok()
}

fn selects(selector: &LabelSelector, pod: &Pod) -> bool {
    let label = |key| pod.metadata.labels.as_ref()?.get(key);
    let mut labels = selector.match_labels.iter().flatten();
    labels.all(|(key, value)| label(key) == Some(value))
        && selector.match_expressions.iter().flatten().all(|rule| {
            let value = label(&rule.key);
            let is_listed = rule.values.iter().flatten().any(|it| Some(it) == value);
            match rule.operator.as_str() {
                "In" => is_listed,
                "NotIn" => !is_listed,
                "Exists" => value.is_some(),
                _ => value.is_none(),
            }
        })
}

/// Whether another node might take the Pod, by its taints. One that has yet to join might, and so
/// might one that butler has cordoned.
async fn has_room(cx: &Context, server: Server<'_>, node: &NodeName, pod: &Pod) -> Result<bool> {
    let nodes = server.list(&[NODE], None, "").await?;
    let tolerations = pod.spec.as_ref().and_then(|it| it.tolerations.as_ref());
    let repels = |taint: &Taint| {
        // Kubernetes sets these for a while, such as during a reboot.
        !taint.key.starts_with("node.kubernetes.io/")
            && taint.effect != "PreferNoSchedule"
            && !tolerations
                .into_iter()
                .flatten()
                .any(|it| tolerates(it, taint))
    };
    let others = nodes.iter().filter(|it| it.id.name != node.as_str());
    let mut others = others.filter_map(typed::<Node>);
    let is_registered = |name: &NodeName| nodes.iter().any(|it| it.id.name == name.as_str());
    Ok(others.any(|it| {
        !it.spec
            .iter()
            .flat_map(|it| &it.taints)
            .flatten()
            .any(repels)
    }) || !cx
        .state()
        .machines()
        .all(|it| is_registered(&it.claim.node)))
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    let fits = |field: &Option<String>, value: &str| {
        (field.as_deref()).is_none_or(|it| it.is_empty() || it == value)
    };
    let any_value = toleration.operator.as_deref() == Some("Exists");
    fits(&toleration.key, &taint.key)
        && fits(&toleration.effect, &taint.effect)
        && (any_value
            || toleration.value.as_deref().unwrap_or("") == taint.value.as_deref().unwrap_or(""))
}
