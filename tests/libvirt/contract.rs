//! What butler guarantees at every provider: tests/e2e/providers/contract.rs has the others.

use std::fs;

use crate::host::{Fault, UP, inventory, iso, listed, on_a_host, running, virsh, volumes};

const NODES: [&str; 2] = ["lab-cp-1", "lab-worker-1"];

const BUILDING: [&str; 9] = [
    "net-define",
    "net-start",
    "pool-define",
    "pool-build",
    "pool-start",
    "vol-create",
    "vol-upload",
    "define",
    "start",
];
const REMOVING: [&str; 8] = [
    "destroy",
    "undefine",
    "vol-delete",
    "net-destroy",
    "net-undefine",
    "pool-destroy",
    "pool-delete",
    "pool-undefine",
];

#[track_caller]
fn assert_built_once() {
    assert_eq!(running(), NODES);
    assert_eq!(listed("list --all --name"), NODES);
    assert_eq!(volumes(".qcow2").len(), 2);
    let images = volumes(".iso").into_iter().map(|it| fs::read(it).unwrap());
    assert!(Vec::from_iter(images) == [iso("talos")]);
}

#[test]
fn lost_replies_and_passing_errors_lead_to_no_second_machine() {
    on_a_host(|host| {
        let before = inventory();
        for fault in [Fault::LostReply, Fault::NoConnection] {
            for command in BUILDING.into_iter().chain(REMOVING) {
                host.plan_fault(command, fault);
            }
            host.plan_fault("domstate", Fault::NoConnection);
            host.lab.butler(UP).ok();
            assert_built_once();
            assert_eq!(
                host.changes_during(|| _ = host.lab.butler(UP).ok()),
                [""; 0]
            );
            host.destroy(&before);
            host.assert_faults_fired();
        }
    });
}

#[test]
fn a_create_that_a_kill_cut_short_is_undone_or_finished() {
    on_a_host(|host| {
        let before = inventory();
        let moments = [
            ("net-define", Fault::HangAfter),
            ("vol-upload", Fault::HangBefore),
            ("define", Fault::HangBefore),
            ("define", Fault::HangAfter),
        ];
        for (command, fault) in moments {
            host.kill_at(UP, command, fault);
            host.destroy(&before);
        }

        let spec = host.spec();
        for (command, fault) in moments {
            host.kill_at(UP, command, fault);
        }
        host.lab.butler(UP).ok();
        assert_built_once();
        assert_eq!(host.spec(), spec);

        // The network and the pool go at the same time, so each kill needs a whole cluster.
        for command in ["undefine", "net-destroy", "pool-delete"] {
            host.lab.butler(UP).ok();
            host.kill_at("destroy --yes", command, Fault::HangAfter);
            host.destroy(&before);
        }
    });
}

#[test]
fn among_many_machines_a_foreign_one_with_our_name_is_left_alone() {
    on_a_host(|mut host| {
        for number in 0..20 {
            host.plant(&format!("other &amp; {number}"), "");
        }
        host.plant("lab-cp-1", "");
        virsh("start lab-cp-1");
        let (before, theirs) = (inventory(), virsh("dumpxml lab-cp-1"));

        let refused = host.lab.butler(UP);
        refused.exits(1, &["lab-cp-1 is taken", "nothing was changed"]);
        assert_eq!(inventory(), before);
        let unchecked = host.lab.butler(&format!("{UP} --skip-check names"));
        unchecked.exits(1, &["lab-cp-1 is taken", "leaves it alone"]);
        host.edit(|file| file["pools"][0]["name"] = "main".into());
        host.lab.butler(&format!("{UP} --yes")).ok();
        assert_eq!(running(), ["lab-cp-1", "lab-main-1", "lab-worker-1"]);

        let elsewhere = host.lab.butler("up --state-dir other");
        elsewhere.exits(1, &["did not create"]);
        host.destroy(&before);
        assert_eq!(virsh("dumpxml lab-cp-1"), theirs);
    });
}

#[test]
fn a_network_or_a_pool_with_our_name_is_left_alone() {
    on_a_host(|host| {
        host.plant_network("butler-lab", "198.51.100.0/24");
        virsh("pool-define-as butler-lab dir --target /var/lib/libvirt/images");
        let before = inventory();
        let said = [
            "taken by a network",
            "taken by a pool",
            "nothing was changed",
        ];
        host.lab.butler(UP).exits(1, &said);
        let unchecked = host
            .lab
            .butler(&format!("{UP} --skip-check subnet,storage"));
        unchecked.exits(1, &["leaves it alone"]);
        host.destroy(&before);
    });
}

#[test]
fn destroy_spares_a_clone_and_all_that_another_domain_uses() {
    on_a_host(|host| {
        let before = inventory();
        host.lab.butler(UP).ok();
        // It has the mark, and shares the worker's disk, the image and the network.
        let clone = (virsh("dumpxml --inactive lab-worker-1"))
            .replacen(
                &virsh("domuuid lab-worker-1"),
                &uuid::Uuid::new_v4().to_string(),
                1,
            )
            .replacen("lab-worker-1", "clone", 1);
        host.define("define", &clone);
        virsh("vol-create-as butler-lab theirs.img 1M");

        host.lab
            .butler("destroy --yes")
            .exits(0, &["the domain clone"]);
        assert_eq!(listed("list --all --name"), ["clone"]);
        assert_eq!(
            (volumes(".qcow2").len(), volumes("theirs.img").len()),
            (1, 1)
        );
        virsh("start clone");

        // What was spared is still the cluster's, and goes once it is free.
        virsh("destroy clone; undefine clone");
        host.lab.butler(UP).ok();
        let said = ["theirs.img, which is not butler's"];
        host.lab.butler("destroy --yes").exits(0, &said);
        assert_eq!(listed("vol-list butler-lab").len(), 1);
        virsh("vol-delete theirs.img butler-lab");
        host.lab.butler(UP).ok();
        host.destroy(&before);
    });
}
