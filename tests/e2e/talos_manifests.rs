//! Talos' bootstrap manifests follow a control plane, by a real API server's rules of ownership.

use serde_json::json;

use crate::lab::{Lab, cluster};

const FILE: &str = "\
talos: {version: 1.14.9}
kubernetes: {version: 1.35.8, featureGates: {Old: true}}
network: {cni: flannel}";

#[test]
fn a_sync_brings_images_and_flags_and_leaves_what_others_have_set() {
    let lab = Lab::new(&cluster(1, 0).replace("gitops: {}", FILE));
    lab.butler("up").ok();
    let kubectl = |line: &str| lab.kubectl(&format!("-n kube-system {line}"));
    let read = |object: &str, path: &str| {
        let found = kubectl(&format!("get {object} -o jsonpath={{{path}}}"));
        found.trim().to_owned()
    };
    // Its flags, and in Talos 1.14's own config format the file that it reads.
    let proxy_settings = || {
        let file = match &*read("ds/kube-proxy", "..configMap.name") {
            "" => String::new(),
            name => read(&format!("cm/{name}"), ".data"),
        };
        read("ds/kube-proxy", "..command") + &file
    };
    assert!(proxy_settings().contains("Old"));

    // What an earlier Talos had rendered.
    let dns = read("deploy/coredns", "..image");
    kubectl("set image deploy/coredns coredns=coredns:v1.0.0 --field-manager talos");
    kubectl("set env deploy/coredns DROPPED=1 --field-manager talos");
    kubectl("set image ds/kube-flannel kube-flannel=flannel:v0.1.0 --field-manager talos");
    // What others have done since.
    kubectl("label ds/kube-flannel kustomize.toolkit.fluxcd.io/name=system");
    kubectl("scale deploy/coredns --replicas 3");
    let corefile = json!({"data": {"Corefile": "mine"}});
    kubectl(&format!("patch cm/coredns -p {corefile}"));

    lab.edit(
        "1.35.8, featureGates: {Old: true}",
        "1.36.3, featureGates: {New: true}",
    );
    let plan = lab.butler("plan").ok();
    assert!(plan.contains("may restart kube-proxy, coredns\n"), "{plan}");
    let up = lab.spawn("up");
    up.until_step("step-intended", "talos-manifests").kill();
    lab.butler("up").ok();

    assert!(read("ds/kube-proxy", "..image").ends_with(":v1.36.3"));
    let settings = proxy_settings();
    assert!(
        settings.contains("New") && !settings.contains("Old"),
        "{settings}"
    );
    assert_eq!(read("deploy/coredns", "..image"), dns);
    assert_eq!(read("deploy/coredns", "..env"), "");
    assert_eq!(read("deploy/coredns", ".spec.replicas"), "3");
    assert_eq!(read("cm/coredns", ".data.Corefile"), "mine");
    assert_eq!(read("ds/kube-flannel", "..image"), "flannel:v0.1.0");
    lab.butler("plan --detailed-exitcode").ok();
}
