//! Today's Talos and Kubernetes. With `BUTLER_TALOSCTL` naming a talosctl 1.14, a new cluster here
//! has that release's own config format.

use crate::lab::{Lab, cluster};

fn node_info(lab: &Lab, field: &str) -> String {
    lab.kubectl(&format!(
        "get node lab-cp-1 -o jsonpath={{.status.nodeInfo.{field}}}"
    ))
}

#[test]
fn talos_1_14_takes_a_reboot_for_a_patch_and_a_rollback() {
    let versions = "talos: {version: v1.14.9, boot: iso}\nkubernetes: {version: 1.37.1}\n";
    let lab = Lab::new(&(cluster(1, 1) + versions));
    lab.butler("up").ok();
    lab.assert_in("gitops", 2);
    assert_eq!(node_info(&lab, "kubeletVersion").trim(), "v1.37.1");

    // Talos itself would take this without a reboot, and etcd would never see it.
    let boot = node_info(&lab, "bootID");
    lab.edit(
        "role: control-plane, count: 1",
        "role: control-plane, count: 1, patches: [{cluster: {etcd: {extraArgs: {quota-backend-bytes: '8589934592'}}}}]",
    );
    assert!(lab.butler("plan").ok().contains("reboot"));
    lab.butler("up").ok();
    assert_ne!(node_info(&lab, "bootID"), boot);
    lab.assert_nothing_is_planned();

    lab.butler("rollback --to healthy --yes").ok();
    lab.assert_in("healthy", 2);
    lab.butler("up --until bootstrapped").ok();
    lab.assert_in("bootstrapped", 2);
}

#[test]
fn a_cluster_goes_from_talos_1_12_to_1_14_and_keeps_its_format() {
    let versions = "talos: {version: 1.12}\nkubernetes: {version: 1.35}\nnetwork: {cni: flannel}";
    let lab = Lab::new(&cluster(1, 0).replace("gitops: {}", versions));
    lab.butler("up").ok();
    for (from, to) in [(12, 13), (13, 14)] {
        lab.edit(&format!("1.{from}"), &format!("1.{to}"));
        lab.edit(&format!("1.{}", from + 23), &format!("1.{}", to + 23));
        lab.butler("up").ok();
        assert!(node_info(&lab, "osImage").contains(&format!("v1.{to}.")));
    }
    assert_eq!(node_info(&lab, "kubeletVersion").trim(), "v1.37.1");
    let spec = lab.butler("validate -o json").json();
    assert_eq!(spec["talos"]["configVersion"], "v1.12.12");

    lab.edit("1.14", "1.13");
    lab.edit("1.37", "1.36");
    lab.butler("plan")
        .exits(2, &["etcd cannot go back a minor"]);
}
