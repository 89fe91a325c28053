//! What Talos creates in a new cluster: the bootstrap token, CoreDNS, kube-proxy and Flannel.

use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};

use super::api::Api;
use super::config::{ClusterConfig, TalosCni};
use super::objects::Object;
use butler_model::Quoted;

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
const ACCOUNTS: &str = "/api/v1/namespaces/kube-system/serviceaccounts";
const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/kube-system/deployments";

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Creates each object once. Like Talos, it changes nothing that exists.
pub async fn install(api: &Api, config: &ClusterConfig) {
    for (collection, manifest) in manifests(config) {
        while let Err(error) = api.post::<Object>(collection, &manifest).await {
            if error.is(StatusCode::CONFLICT) {
                break;
            }
            tracing::warn!(collection, error = %Quoted(&error), "cannot create a bootstrap manifest");
            if error.is(StatusCode::UNPROCESSABLE_ENTITY) {
                break;
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}

fn manifests(config: &ClusterConfig) -> Vec<(&'static str, Value)> {
    let mut manifests = vec![(ACCOUNTS, account("coredns")), (DEPLOYMENTS, core_dns())];
    manifests.extend(bootstrap_token(&config.bootstrap_token).map(|secret| (SECRETS, secret)));
    if let Some(image) = &config.kube_proxy {
        manifests.push((ACCOUNTS, account("kube-proxy")));
        manifests.push((DAEMON_SETS, agent("kube-proxy", "kube-proxy", image)));
    }
    if config.cni == TalosCni::Flannel {
        let image = "ghcr.io/siderolabs/flannel:v0.27.4";
        manifests.push((ACCOUNTS, account("flannel")));
        manifests.push((DAEMON_SETS, agent("kube-flannel", "flannel", image)));
    }
    manifests
}

fn bootstrap_token(token: &str) -> Option<Value> {
    let (id, secret) = token.split_once('.')?;
    Some(json!({
        "metadata": {"name": format!("bootstrap-token-{id}")},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": {
            "token-id": id,
            "token-secret": secret,
            "usage-bootstrap-authentication": "true",
            "auth-extra-groups": "system:bootstrappers:nodes",
        },
    }))
}

fn account(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

fn core_dns() -> Value {
    let pod = json!({
        "serviceAccountName": "coredns",
        "priorityClassName": "system-cluster-critical",
        "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
        "containers": [{"name": "coredns", "image": "registry.k8s.io/coredns/coredns:v1.13.2"}],
    });
    let mut deployment = workload("coredns", "kube-dns", &pod);
    deployment["spec"]["replicas"] = 2.into();
    deployment
}

fn agent(name: &str, app: &str, image: &str) -> Value {
    let pod = json!({
        "serviceAccountName": app,
        "priorityClassName": "system-node-critical",
        "hostNetwork": true,
        "tolerations": [{"operator": "Exists"}],
        "containers": [{"name": name, "image": image}],
    });
    workload(name, app, &pod)
}

fn workload(name: &str, app: &str, pod: &Value) -> Value {
    let labels = json!({"k8s-app": app});
    json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    })
}
