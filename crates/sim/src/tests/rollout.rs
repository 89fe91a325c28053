//! The proofs for a cluster that is at work.

use serde_json::json;

use super::{UP, branch, crash_everywhere};
use crate::harness::{Ending, FULL_SPEC, Lab, Order};
use crate::wire::Trouble;
use butler_model::redaction::unmarked;
use butler_model::{Event, Phase, Version};
use butler_ports::Kind;
use butler_spec::{Patch, Size, Spec};

/// Networked and without Flux, which has no part in any of this. Then the file is edited.
pub fn at_work(control_planes: u32, workers: u32, edit: fn(&mut Spec)) -> Lab {
    let mut file = FULL_SPEC.clone();
    (file.pools[0].count, file.pools[1].count, file.gitops) = (control_planes, workers, None);
    let mut lab = branch(&Lab::new(1, file), |lab| lab.converge(UP));
    edit(&mut lab.file);
    lab
}

pub fn names(lab: &Lab) -> Vec<String> {
    let mut names = Vec::from_iter(lab.world().ours().map(|vm| vm.name.replace("lab-", "")));
    names.sort();
    names
}

pub fn kill(lab: &Lab, node: &str) {
    let mut world = lab.world();
    let id = *world.vms.iter().find(|(_, vm)| vm.name == node).unwrap().0;
    world.break_down(id);
    world.last_mishap = Some(world.now);
    drop(world);
    lab.wait(lab.file.timeouts.silence.0 * 2);
}

pub fn failure(lab: &mut Lab, order: Order) -> String {
    match lab.run(order, Trouble::default()).unwrap() {
        Ending::Failed(error) => unmarked(&format!("{error}; {}", error.hint())).into_owned(),
        other => panic!("{}", lab.report(&format!("{other:?}"))),
    }
}

fn upgrade(file: &mut Spec) {
    file.talos.version = Version::new(1, 12, 7);
    file.kubernetes.version = Version::new(1, 35, 2);
}

/// A life in which every kind of upkeep takes place.
pub fn eventful() -> Lab {
    let lab = at_work(3, 1, |file| {
        upgrade(file);
        file.pools[0].count = 1;
        file.pools[1].profile.machine.cpu += 1;
    });
    branch(&lab, |lab| lab.converge(UP))
}

#[test]
fn growing_survives_every_crash() {
    let lab = at_work(1, 1, |file| {
        (file.pools[0].count, file.pools[1].count) = (3, 2)
    });
    crash_everywhere(&lab, UP, Order::Rollback(Phase::TalosConfigured));
}

#[test]
fn shrinking_survives_every_crash() {
    let lab = at_work(3, 2, |file| {
        (file.pools[0].count, file.pools[1].count) = (1, 1)
    });
    crash_everywhere(&lab, UP, Order::Rollback(Phase::Healthy));
}

#[test]
fn an_upgrade_survives_every_crash() {
    crash_everywhere(
        &at_work(3, 1, upgrade),
        UP,
        Order::Rollback(Phase::Bootstrapped),
    );
}

#[test]
fn replacing_a_dead_control_plane_survives_every_crash() {
    let lab = at_work(3, 0, |_| {});
    kill(&lab, "lab-cp-1");
    crash_everywhere(&lab, Order::Replace("cp", 1), Order::Rollback(Phase::Empty));
}

#[test]
fn a_restore_survives_every_crash() {
    let saved = branch(&at_work(3, 1, |_| {}), |lab| lab.converge(Order::Snapshot));
    crash_everywhere(&saved, Order::Restore, UP);
}

#[test]
fn numbers_are_never_used_again() {
    let mut lab = at_work(1, 3, |_| {});
    for (count, expected) in [
        (1, &["cp-1", "worker-1"][..]),
        (2, &["cp-1", "worker-1", "worker-4"]),
    ] {
        lab.file.pools[1].count = count;
        lab = branch(&lab, |lab| lab.converge(UP));
        assert_eq!(names(&lab), expected);
    }
}

#[test]
fn a_smaller_disk_replaces_the_nodes_one_by_one_even_a_lone_control_plane() {
    let lab = at_work(1, 2, |file| {
        (file.pools.iter_mut()).for_each(|it| it.profile.machine.disk = Size::from_gib(20))
    });
    let lab = branch(&lab, |lab| lab.converge(UP));
    assert_eq!(names(&lab), ["cp-2", "worker-3", "worker-4"]);
    let world = lab.world();
    let mut state = butler_model::State::default();
    let mut most = 0;
    for entry in &world.journal {
        state.apply(entry).unwrap();
        most = most.max(state.machines().count());
    }
    assert_eq!(most, 4);
}

#[test]
fn a_budget_that_blocks_halts_the_roll_until_the_change_is_taken_back() {
    let mut lab = at_work(1, 2, |file| file.pools[1].count = 1);
    let kind = Kind::new("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
    let budget =
        json!({"spec": {"maxUnavailable": 0, "selector": {"matchLabels": {"k8s-app": "app"}}}});
    for etcd in lab.world().etcds.values_mut() {
        etcd.store
            .apply(&kind.within("default", "precious"), &budget);
    }
    assert!(failure(&mut lab, UP).contains("precious"));
    lab.file.pools[1].count = 2;
    assert_eq!(
        names(&branch(&lab, |lab| lab.converge(UP))),
        ["cp-1", "worker-1", "worker-2"]
    );
}

#[test]
fn a_node_that_does_not_come_back_halts_the_roll() {
    let mut lab = at_work(1, 3, |file| {
        let (origin, yaml) = (String::new(), "machine: {udev: {rules: [a]}}".into());
        file.pools[1].patches = vec![Patch { origin, yaml }];
    });
    let patched = |lab: &Lab| {
        lab.world()
            .ours()
            .filter(|vm| vm.config.as_ref().unwrap().read_at_boot != json!([]))
            .count()
    };
    let first = *lab
        .world()
        .vms
        .iter()
        .find(|(_, vm)| vm.name == "lab-worker-1")
        .unwrap()
        .0;
    lab.world().vm(first).broken = true;
    assert!(failure(&mut lab, UP).contains("lab-worker-1"));
    assert!(patched(&lab) <= 1);

    let lab = branch(&lab, |lab| {
        lab.converge(Order::Replace("worker", 1))
            .and_then(|()| lab.converge(UP))
    });
    assert_eq!(patched(&lab), 3);
}

#[test]
fn repair_replaces_the_dead_and_without_quorum_points_to_restore() {
    let lab = branch(&at_work(3, 2, |_| {}), |lab| lab.converge(Order::Snapshot));
    let idle = branch(&lab, |lab| lab.converge(Order::Repair));
    assert_eq!(idle.world().journal, lab.world().journal);

    kill(&lab, "lab-cp-2");
    kill(&lab, "lab-worker-1");
    let mut lab = branch(&lab, |lab| lab.converge(Order::Repair));
    assert_eq!(
        names(&lab),
        ["cp-1", "cp-3", "cp-4", "worker-2", "worker-3"]
    );

    kill(&lab, "lab-cp-1");
    kill(&lab, "lab-cp-3");
    let changes = lab.world().changes;
    lab.converge(Order::Repair).unwrap();
    assert!(failure(&mut lab, Order::Replace("cp", 1)).contains("butler etcd restore"));
    assert_eq!(lab.world().changes, changes);

    let lab = branch(&lab, |lab| {
        lab.converge(Order::Restore).and_then(|()| lab.converge(UP))
    });
    let is_request = |event: &Event| matches!(event, Event::RestoreRequested { .. });
    assert_eq!(
        lab.world()
            .journal
            .iter()
            .filter(|it| is_request(&it.event))
            .count(),
        1
    );
}
