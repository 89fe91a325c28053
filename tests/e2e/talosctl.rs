//! The sandbox's nodes, changed with real talosctl. It shares no message with butler, so it would
//! notice a wrong field number.

use crate::lab::{Lab, cluster, eventually};

#[test]
fn real_talosctl_upgrades_a_node_and_recovers_its_etcd() {
    let lab = Lab::new(&cluster(1, 0));
    lab.butler("up --until talos-configured").ok();
    let talosctl = |arguments: &str| lab.run(&format!("talosctl {arguments}"));
    let succeeds = |arguments| eventually(|| talosctl(arguments).status.success());
    let machine = || lab.sandbox().machine("lab-cp-1").clone();
    let has_quorum = || lab.sandbox().etcd.iter().any(|etcd| etcd.quorum);

    let upgrade = "upgrade --wait=false --image registry.test/installer:v1.14.8";
    talosctl(upgrade).exits(1, &["upgrade mutex"]);
    talosctl(&format!("{upgrade} --force")).ok();
    eventually(|| machine().talos.as_deref() == Some("v1.14.8"));
    succeeds("bootstrap");
    let api_server = talosctl("get apiserverconfig final-kube-apiserver -o json").json();
    assert_eq!(api_server["metadata"]["version"], 1);

    eventually(has_quorum);
    let members = talosctl("etcd members").ok();
    let id = members.lines().nth(1).unwrap().split_whitespace().nth(1);
    talosctl(&format!("etcd remove-member {}", id.unwrap())).exits(1, &["not enough started"]);
    talosctl("etcd remove-member 1").exits(1, &["NotFound"]);
    talosctl("etcd leave").exits(1, &["not enough started"]);

    talosctl("etcd snapshot etcd.db").ok();
    talosctl("reset --wait=false --graceful=false --reboot --system-labels-to-wipe EPHEMERAL").ok();
    eventually(|| !machine().etcd_data);
    lab.fault("fail recover");
    succeeds("bootstrap --recover-from etcd.db");
    eventually(has_quorum);
    assert!(lab.sandbox().faults_have_fired());

    assert_eq!(lab.sandbox().peak_control_planes_down, 0);
    lab.fault("break lab-cp-1");
    eventually(|| lab.sandbox().peak_control_planes_down == 1);
    assert_eq!(machine().stage, "halted");
}
