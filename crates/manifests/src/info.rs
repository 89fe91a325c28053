//! The ConfigMap in which a cluster says whose it is, and how far its journal had come.

use serde_json::{Value, json};

use super::kube_vip::MANAGED_BY;
use super::{endpoint, machine_config};
use butler_model::{Digest, Identity, Releases, State, Version};
use butler_spec::Spec;

pub const NAMESPACE: &str = "kube-system";
pub const NAME: &str = "butler-info";

/// Its versions are the oldest that any of these Nodes reports, or else that of any config.
pub fn config_map(
    (spec, state): (&Spec, &State),
    cluster: &Identity,
    head: Digest,
    nodes: &[Value],
) -> Value {
    let oldest = |field: &str, of: fn(Releases) -> Version, default| {
        let reported = nodes.iter().filter_map(|node| {
            let text = node["status"]["nodeInfo"][field].as_str()?;
            text.split(['(', ')', '-', '+'])
                .find_map(|it| it.parse().ok())
        });
        let given = || machine_config::given_releases(state).map(of).min();
        format!("v{}", reported.min().or_else(given).unwrap_or(default))
    };
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": NAME, "namespace": NAMESPACE, "labels": {MANAGED_BY.0: MANAGED_BY.1}},
        "data": {
            "name": cluster.name,
            "clusterId": cluster.id,
            "endpoint": format!("https://{}:6443", endpoint::expected(spec, state)),
            "talosVersion": oldest("osImage", |it| it.talos, spec.talos.version),
            "kubernetesVersion": oldest("kubeletVersion", |it| it.kubelet, spec.kubernetes.version),
            "journalHead": head,
        },
    })
}

/// Whose a live ConfigMap says that the cluster is.
pub fn identity(config_map: &Value) -> Option<Identity> {
    let data = &config_map["data"];
    Some(Identity {
        name: data["name"].as_str()?.to_owned(),
        id: data["clusterId"].as_str()?.parse().ok()?,
    })
}

/// The head that a live ConfigMap gives for this cluster's journal.
pub fn head(config_map: &Value, cluster: &Identity) -> Option<Digest> {
    let data = &config_map["data"];
    let head = data["journalHead"].as_str()?.parse().ok();
    head.filter(|_| data["clusterId"] == cluster.id.to_string())
}
