//! Nodes that the file lists by name.

use uuid::Uuid;

use super::rollout::{at_work, failure, kill, names};
use super::{UP, branch, crash, crash_everywhere};
use crate::harness::{Lab, Order, name_nodes};
use butler_model::Phase;
use butler_spec::Size;

fn named(control_planes: u32, workers: u32) -> Lab {
    branch(&at_work(control_planes, workers, name_nodes), |lab| {
        lab.converge(UP)
    })
}

fn uuid_of(lab: &Lab, node: &str) -> Uuid {
    let world = lab.world();
    world.vms[&world.id_of(node)].uuid
}

fn machines_ever(lab: &Lab) -> usize {
    lab.world().journaled.used_places().len()
}

#[test]
fn giving_nodes_the_names_that_they_have_changes_nothing() {
    let mut lab = at_work(1, 3, |file| file.pools[1].count = 2);
    lab.converge(UP).unwrap();
    lab.converge(Order::Replace("worker", 1)).unwrap();
    name_nodes(&mut lab.file);
    lab.file.pools[1].nodes[0].name = "lab-worker-4".into();
    assert!(lab.plan().unwrap().0.changes.is_empty());
    let lab = branch(&lab, |lab| lab.converge(UP));
    assert_eq!(names(&lab), ["cp-1", "worker-2", "worker-4"]);
}

#[test]
fn dropping_a_name_removes_that_node_and_no_other() {
    let mut lab = named(1, 3);
    let kept = uuid_of(&lab, "lab-worker-3");
    lab.file.pools[1].nodes[0].name = "hermes".into();
    lab.file.pools[1].nodes.remove(1);
    lab.file.pools[1].count = 2;
    let lab = branch(&lab, |lab| lab.converge(UP));
    assert_eq!(names(&lab), ["cp-1", "hermes", "worker-3"]);
    assert_eq!(uuid_of(&lab, "lab-worker-3"), kept);
}

#[test]
fn a_dead_control_plane_hands_its_name_on_through_every_crash() {
    let lab = named(3, 0);
    kill(&lab, "lab-cp-1");
    crash_everywhere(&lab, Order::Replace("cp", 1), Order::Rollback(Phase::Empty));
}

#[test]
fn an_interrupted_replacement_does_not_go_on_to_replace_the_successor() {
    let (start, order) = (named(1, 1), Order::Replace("worker", 1));
    let whole = branch(&start, |lab| lab.converge(order));
    assert_eq!(names(&whole), ["cp-1", "worker-1"]);
    assert_ne!(
        uuid_of(&whole, "lab-worker-1"),
        uuid_of(&start, "lab-worker-1")
    );
    for point in 0..whole.passed.len() {
        let crashed = branch(&start, |lab| crash(lab, order, point));
        let has_ended = crashed.world().journaled.running().is_none();
        if !has_ended || machines_ever(&crashed) == 2 {
            assert_eq!(
                machines_ever(&branch(&crashed, |lab| lab.converge(order))),
                3
            );
        }
    }
}

#[test]
fn a_machine_that_has_disappeared_comes_back_under_its_name() {
    let lab = named(1, 1);
    let id = lab.world().id_of("lab-worker-1");
    lab.world().vms.remove(&id);
    let lab = branch(&lab, |lab| lab.converge(UP));
    assert_eq!(names(&lab), ["cp-1", "worker-1"]);
    assert_eq!(machines_ever(&lab), 3);
}

#[test]
fn a_lone_control_plane_cannot_hand_its_name_on() {
    let mut lab = named(1, 0);
    lab.file.pools[0].nodes[0].profile.machine.disk = Size::from_gib(20);
    assert!(failure(&mut lab, UP).contains("another name"));
}
