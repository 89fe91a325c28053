//! What Talos creates in a new cluster: the bootstrap token, CoreDNS, kube-proxy and Flannel.

use std::time::Duration;

use http::StatusCode;
use serde_json::{Value, json};

use super::api::Api;
use super::config::{ClusterConfig, TalosCni};
use super::objects::Object;
use butler_model::{Digest, Quoted};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Creates each object once. Like Talos, it changes nothing that exists.
pub async fn install(api: &Api, config: &ClusterConfig) {
    for manifest in render(config).iter().flat_map(|(_, objects)| objects) {
        let collection = collection(manifest);
        let path = format!("{collection}?fieldManager=talos");
        while let Err(error) = api.post::<Object>(&path, manifest).await {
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

/// The objects, by the id of the Talos resource that holds them.
pub fn render(config: &ClusterConfig) -> Vec<(&'static str, Vec<Value>)> {
    let token = Vec::from_iter(bootstrap_token(&config.bootstrap_token));
    let mut manifests = vec![("00-kubelet-bootstrapping-token", token)];
    if config.cni == TalosCni::Flannel {
        let image = "ghcr.io/siderolabs/flannel:v0.27.4";
        let container = json!({"name": "kube-flannel", "image": image});
        manifests.push(("05-flannel", agent("kube-flannel", "flannel", &container)));
    }
    if let Some(image) = &config.kube_proxy {
        manifests.push(("10-kube-proxy", kube_proxy(config, image)));
    }
    manifests.push(("11-core-dns", core_dns()));
    manifests
}

fn collection(manifest: &Value) -> String {
    let plural = manifest["kind"].as_str().unwrap_or_default().to_lowercase() + "s";
    match manifest["apiVersion"] == "v1" {
        true => format!("/api/v1/namespaces/kube-system/{plural}"),
        false => format!("/apis/apps/v1/namespaces/kube-system/{plural}"),
    }
}

fn object(api_version: &str, kind: &str, name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "kube-system", "creationTimestamp": null});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

fn bootstrap_token(token: &str) -> Option<Value> {
    let (id, secret) = token.split_once('.')?;
    let mut token = object("v1", "Secret", &format!("bootstrap-token-{id}"));
    token["type"] = "bootstrap.kubernetes.io/token".into();
    token["stringData"] = json!({
        "token-id": id,
        "token-secret": secret,
        "usage-bootstrap-authentication": "true",
        "auth-extra-groups": "system:bootstrappers:nodes",
    });
    Some(token)
}

fn account(name: &str) -> Value {
    object("v1", "ServiceAccount", name)
}

/// A file of settings is named after its content, so that a change restarts the Pods.
fn kube_proxy(config: &ClusterConfig, image: &str) -> Vec<Value> {
    let first = match config.kube_proxy_file {
        Some(_) => "--config=/var/lib/kube-proxy/config.conf".to_owned(),
        None => format!("--cluster-cidr={}", config.pod_cidr),
    };
    let mut command = vec!["/usr/local/bin/kube-proxy".to_owned(), first];
    for (name, value) in config.kube_proxy_flags.as_object().into_iter().flatten() {
        let text = value.as_str().map_or(value.to_string(), str::to_owned);
        command.push(format!("--{name}={text}"));
    }
    let container = json!({"name": "kube-proxy", "image": image, "command": command});
    let mut objects = agent("kube-proxy", "kube-proxy", &container);
    if let Some((file, workload)) = config.kube_proxy_file.as_ref().zip(objects.last_mut()) {
        let name = format!("kube-proxy-config-{}", Digest::of(file.to_string()).short());
        let volume = json!({"name": "config", "configMap": {"name": name}});
        workload["spec"]["template"]["spec"]["volumes"] = json!([volume]);
        let mut settings = object("v1", "ConfigMap", &name);
        settings["data"] = json!({"config.conf": file.to_string()});
        objects.insert(0, settings);
    }
    objects
}

fn core_dns() -> Vec<Value> {
    let mut settings = object("v1", "ConfigMap", "coredns");
    settings["data"] = json!({"Corefile": ".:53 {\n    forward . /etc/resolv.conf\n}\n"});
    let pod = json!({
        "serviceAccountName": "coredns",
        "priorityClassName": "system-cluster-critical",
        "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
        "containers": [{"name": "coredns", "image": "registry.k8s.io/coredns/coredns:v1.13.2"}],
    });
    let mut deployment = workload("Deployment", "coredns", "kube-dns", &pod);
    deployment["spec"]["replicas"] = 2.into();
    vec![account("coredns"), settings, deployment]
}

fn agent(name: &str, app: &str, container: &Value) -> Vec<Value> {
    let pod = json!({
        "serviceAccountName": app,
        "priorityClassName": "system-node-critical",
        "hostNetwork": true,
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
    });
    vec![account(app), workload("DaemonSet", name, app, &pod)]
}

fn workload(kind: &str, name: &str, app: &str, pod: &Value) -> Value {
    let labels = json!({"k8s-app": app});
    let mut workload = object("apps/v1", kind, name);
    workload["spec"] = json!({
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels, "creationTimestamp": null}, "spec": pod},
    });
    workload["metadata"]["labels"] = labels;
    workload
}
