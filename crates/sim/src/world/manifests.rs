//! Talos' bootstrap manifests, as a control plane renders them.

use serde_json::{Value, json};

use super::NodeConfig;
use butler_manifests::config_view::ConfigView;
use butler_model::{Digest, Version};

/// Each release of Talos has a CoreDNS and a Flannel of its own.
pub fn render(config: &NodeConfig, talos: Version) -> Vec<Value> {
    let tag = format!("v{}.{}.0", talos.major, talos.minor);
    let mut objects = vec![workload("Deployment", "coredns", &format!("coredns:{tag}"))];
    if config.has_flannel {
        objects.push(workload(
            "DaemonSet",
            "kube-flannel",
            &format!("flannel:{tag}"),
        ));
    }
    if let Some(image) = ConfigView::parse(&(*config.text).into()).kube_proxy_image() {
        let mut proxy = workload("DaemonSet", "kube-proxy", image);
        proxy["spec"]["crashes"] = config.breaks_proxy.into();
        if config.text.contains("hasProxyFile") {
            let name = format!("kube-proxy-config-{}", Digest::of(proxy.to_string()));
            proxy["spec"]["template"]["spec"]["volumes"] = json!([{"configMap": {"name": name}}]);
            objects.push(object("v1", "ConfigMap", &name));
        }
        objects.push(proxy);
    }
    objects
}

fn object(api_version: &str, kind: &str, name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "kube-system"});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
}

fn workload(kind: &str, name: &str, image: &str) -> Value {
    let mut workload = object("apps/v1", kind, name);
    let pod = json!({"containers": [{"name": name, "image": image}]});
    workload["spec"] = json!({"template": {"spec": pod}});
    workload
}
