//! Patches that Talos accepts, and that break a node or do nothing until it reboots.

use crate::lab::{Lab, cluster};

fn file(patch: &str, more: &str) -> String {
    let patches = format!("talos: {{patches: [{patch}]}}\n{more}");
    cluster(1, 1).replace("gitops: {}", &patches)
}

fn boot_ids(lab: &Lab) -> Vec<String> {
    let nodes = lab.objects("nodes");
    let id = |node: &serde_json::Value| node["status"]["nodeInfo"]["bootID"].to_string();
    nodes.iter().map(id).collect()
}

#[test]
fn a_change_counts_only_once_the_node_has_shown_that_it_works() {
    let lab = Lab::new(&file("", ""));
    lab.butler("up").ok();
    let worker = lab.sandbox().machine("lab-worker-1").changes;

    let impatient = "timeouts: {kubernetes: 8s}";
    let flag = "{machine: {kubelet: {extraArgs: {max-pod: '9'}}}}";
    lab.write("butler.yaml", &file(flag, impatient));
    let crash = ["lab-cp-1", "kubelet has crashed", "unknown flag: --max-pod"];
    lab.butler("up").exits(1, &crash);
    lab.status_that_says("kubelet has crashed");

    let field = "{machine: {kubelet: {extraConfig: {maxPod: 9}}}}";
    lab.write("butler.yaml", &file("", ""));
    lab.butler("up").ok();
    lab.write("butler.yaml", &file(field, impatient));
    lab.butler("up").exits(1, &["lab-cp-1", "check `maxPod`"]);
    assert_eq!(lab.sandbox().machine("lab-worker-1").changes, worker);
    lab.write("butler.yaml", &file("", ""));
    lab.butler("up").ok();

    let before = boot_ids(&lab);
    let quota = "patches: [{cluster: {etcd: {extraArgs: {quota-backend-bytes: '4294967296'}}}}]";
    lab.edit("plane, count: 1", &format!("plane, count: 1, {quota}"));
    assert!(lab.butler("plan").ok().contains("drain and reboot"));
    lab.butler("up").ok();
    let after = boot_ids(&lab);
    assert_ne!(after[0], before[0]);
    assert_eq!(after[1], before[1]);
    lab.assert_nothing_is_planned();
}
