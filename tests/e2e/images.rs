//! Extensions on a running cluster, with the sandbox's Image Factory.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use crate::lab::{Lab, cluster};

impl Lab {
    /// What real talosctl says of a machine, asked through its own address.
    #[track_caller]
    pub fn talosctl(&self, machine: &str, arguments: &str) -> String {
        let address = self.address(machine);
        (self.run(&format!("talosctl -e {address} -n {address} {arguments}"))).ok()
    }

    /// The specs of its resources of one kind, by their ids.
    #[track_caller]
    pub fn resources(&self, machine: &str, kind: &str) -> BTreeMap<String, Json> {
        let text = self.talosctl(machine, &format!("get {kind} -o json"));
        let all = serde_json::Deserializer::from_str(&text).into_iter::<Json>();
        let entry = |mut it: Json| {
            let id = it["metadata"]["id"].to_string();
            (id.trim_matches('"').to_owned(), it["spec"].take())
        };
        all.map(|it| entry(it.unwrap())).collect()
    }

    /// The names of its extensions.
    #[track_caller]
    pub fn extensions(&self, machine: &str) -> Vec<String> {
        let all = self.resources(machine, "extensions").into_values();
        all.map(|it| it["metadata"]["name"].as_str().unwrap().into())
            .collect()
    }
}

/// Each time that a machine started, and that its services followed, from the sandbox's log.
fn boots(log: &str) -> Vec<String> {
    let moment = |line: &str| match Vec::from_iter(line.split('"'))[..] {
        [
            _,
            moment @ ("starting" | "services-started"),
            _,
            machine,
            ..,
        ] => Some(format!("{machine} {moment}")),
        _ => None,
    };
    log.lines().filter_map(moment).collect()
}

#[test]
fn an_extension_and_a_patch_cost_each_node_of_their_pool_one_reboot() {
    // In this release udev reads its rules only at boot.
    let file = cluster(1, 2).replace("gitops: {}", "talos: {version: 1.12.6}");
    let lab = Lab::new(&file.replace("worker, count", "worker, extensions: [iscsi-tool], count"));
    (lab.butler("up")).exits(1, &["extensions", "iscsi-tool", "nothing was changed"]);
    assert_eq!(lab.sandbox().changes, 0);
    lab.write("butler.yaml", &file);
    lab.butler("up").ok();

    let log = || lab.read("state/.sandbox/sandbox.log");
    let before = log().len();
    let change = "extensions: [iscsi-tools], patches: [{machine: {udev: {rules: ['# iscsi']}}}]";
    lab.edit("worker, count", &format!("worker, {change}, count"));
    lab.spawn("up")
        .until_step("step-intended", "upgrade")
        .kill();
    lab.butler("up").ok();

    assert_eq!(
        boots(&log()[before..]),
        [
            "lab-worker-1 starting",
            "lab-worker-1 services-started",
            "lab-worker-2 starting",
            "lab-worker-2 services-started"
        ]
    );
    assert_eq!(
        lab.extensions("lab-cp-1"),
        ["qemu-guest-agent", "schematic"]
    );
    for worker in ["lab-worker-1", "lab-worker-2"] {
        assert_eq!(
            lab.extensions(worker),
            ["iscsi-tools", "qemu-guest-agent", "schematic"]
        );
        assert!(
            lab.talosctl(worker, "get machineconfig -o yaml")
                .contains("# iscsi")
        );
    }
    lab.assert_nothing_is_planned();
}
