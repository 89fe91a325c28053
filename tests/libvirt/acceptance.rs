//! `butler acceptance`, as far as it gets with guests that boot nothing.

use std::fs;

use crate::host::{UP, inventory, listed, on_a_host, running};
use crate::lab::eventually;

#[test]
fn it_builds_beside_the_files_own_cluster_and_leaves_the_host_as_it_was() {
    on_a_host(|mut host| {
        // The host has no KVM, so the default has to come out as emulation here too.
        host.set("emulate", serde_json::Value::Null);
        host.lab.butler(UP).ok();
        let before = inventory();

        let check = host.lab.spawn("acceptance --yes --report report.md");
        let report = || fs::read_to_string(host.lab.path("report.md")).unwrap_or_default();
        let has_ended = |report: &str| report.contains("makes machines | passed |");
        eventually(|| has_ended(&report()) || report().contains("| failed |"));
        assert!(has_ended(&report()), "{}", report());
        eventually(|| running().len() == 4);
        assert_eq!(listed("list --inactive --name").len(), 1);
        assert_eq!(listed("net-list --name").len(), 3);

        check.interrupt().exits(130, &[]);
        assert!(report().contains("3 passed, 0 failed"), "{}", report());
        assert_eq!(inventory(), before);
        assert_eq!(running(), ["lab-cp-1", "lab-worker-1"]);
    });
}
