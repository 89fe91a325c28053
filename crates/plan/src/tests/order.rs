//! What comes before what.

use std::collections::BTreeSet;

use butler_model::{Phase, StepKind, Version};
use butler_spec::Size;

use super::{Case, UP, disruptions};
use crate::{Action, Aim, Goal};

fn up(case: &mut Case) -> Vec<Action> {
    case.run(UP, Phase::Networked).unwrap()
}

fn roll_back(case: &mut Case, target: Phase) -> Vec<String> {
    let waives_snapshot = false;
    disruptions(&case.run(Aim::Rollback { waives_snapshot }, target).unwrap())
}

#[track_caller]
fn position(actions: &[Action], kind: StepKind, node: &str) -> usize {
    let has = |it: &Action| matches!(it, Action::Ensure(steps) if steps.contains(&kind.of(node)));
    actions.iter().position(has).unwrap()
}

#[test]
fn each_phase_is_news_once() {
    let news = |actions: Vec<Action>| {
        Vec::from_iter(actions.into_iter().filter_map(|it| match it {
            Action::Reach { phase, is_news } => is_news.then_some(phase),
            _ => None,
        }))
    };
    let mut case = Case::new(3, 2);
    assert_eq!(news(up(&mut case)), Phase::ALL[1..6]);
    let again = up(&mut case);
    assert_eq!(disruptions(&again), [""; 0]);
    assert_eq!(news(again), []);
}

#[test]
fn control_planes_are_upgraded_singly_and_ahead_of_every_kubelet() {
    let mut case = Case::at_work(3, 3);
    case.spec.kubernetes.version = Version::new(1, 35, 2);
    let control_planes = ["update lab-cp-1", "update lab-cp-2", "update lab-cp-3"];
    let workers = [
        "update lab-worker-1, update lab-worker-2",
        "update lab-worker-3",
    ];
    let expected = [&control_planes[..], &control_planes, &workers].concat();
    assert_eq!(disruptions(&up(&mut case)), expected);
}

#[test]
fn more_memory_is_an_update_of_the_same_machine() {
    let mut case = Case::at_work(1, 1);
    case.spec.pools[1].profile.machine.memory = Size::from_gib(16);
    let actions = up(&mut case);
    assert_eq!(disruptions(&actions), ["update lab-worker-1"]);
    let machine = case.state.machine(&"lab-worker-1".into()).unwrap();
    assert_eq!(case.state.shape(machine).memory_mib, 16 * 1024);
}

#[test]
fn a_successor_joins_before_its_predecessor_goes() {
    let mut case = Case::at_work(1, 1);
    case.spec.pools[1].profile.machine.disk = Size::from_gib(40);
    let actions = up(&mut case);
    let (_, after) = actions.split_at(position(&actions, StepKind::Registration, "lab-worker-2"));
    let expected = ["retire lab-worker-1", "undo machine lab-worker-1"];
    assert_eq!(disruptions(after), expected);
}

#[test]
fn a_control_plane_leaves_etcd_before_its_machine_goes_and_its_successor_comes() {
    let mut case = Case::at_work(3, 0);
    let actions = (case.run(Aim::Replace("lab-cp-2".into()), Phase::Networked)).unwrap();
    let exit = position(&actions, StepKind::EtcdExit, "lab-cp-2");
    let successor = position(&actions, StepKind::Machine, "lab-cp-4");
    assert_eq!(disruptions(&actions[..exit]), ["retire lab-cp-2"]);
    assert_eq!(
        disruptions(&actions[exit..successor]),
        ["undo machine lab-cp-2"]
    );
}

#[test]
fn a_repair_takes_no_working_node_out_of_service() {
    let mut case = Case::at_work(1, 3);
    case.spec.kubernetes.version = Version::new(1, 35, 2);
    case.spec.pools[1].count = 1;
    let Goal { aim, target } = Goal::repair();
    assert_eq!(disruptions(&case.run(aim, target).unwrap()), [""; 0]);
}

#[test]
fn nothing_waits_for_a_node_that_is_excused() {
    let mut case = Case::at_work(1, 2);
    let (replace, excused) = (BTreeSet::new(), BTreeSet::from(["lab-worker-2".into()]));
    let actions = (case.run(Aim::Repair { replace, excused }, Phase::Networked)).unwrap();
    let text = format!("{actions:?}");
    assert!(text.contains("lab-worker-1") && !text.contains("lab-worker-2"));
}

#[test]
fn etcd_is_saved_before_anything_is_wiped_or_deleted() {
    let wipes = [
        "snapshot",
        "condemn etcd",
        "undo config lab-worker-1",
        "undo config lab-cp-1",
    ];
    assert_eq!(roll_back(&mut Case::at_work(1, 1), Phase::Healthy), wipes);
    let deletions = [
        "snapshot",
        "condemn etcd",
        "undo machine lab-cp-1, machine lab-worker-1",
    ];
    assert_eq!(roll_back(&mut Case::at_work(1, 1), Phase::Empty), deletions);
}
