//! What a kill costs in time, with the timeouts of real machines.

use std::time::Duration;

use super::platform::{addons, equipped};
use super::{UP, branch, crash};
use crate::harness::{
    Ending, FULL_SPEC, Lab, Order, from_a_disk_image, in_a_cloud, in_a_rack, with_default_timeouts,
};
use crate::wire::Trouble;
use butler_model::Phase;
use butler_spec::Spec;

const MOST_LOST: Duration = Duration::from_secs(2);

fn steady(file: Spec) -> Lab {
    let lab = Lab::new(1, with_default_timeouts(file));
    lab.world().is_steady = true;
    lab
}

/// The world's time when `up` has come to its end.
fn end_of_up(lab: &Lab) -> Duration {
    let mut end = Duration::ZERO;
    branch(lab, |lab| match lab.run(UP, Trouble::default())? {
        Ending::Succeeded => {
            end = lab.world().now;
            lab.check_outcome(UP)
        }
        other => Err(format!("`up` did not converge: {other:?}")),
    });
    end
}

/// A copy of the lab in which `up` was killed when it first came to this point.
fn killed_at(lab: &Lab, point: (&str, &str)) -> Lab {
    let passed = branch(lab, |lab| lab.converge(UP)).passed;
    let number = passed.iter().position(|it| *it == point).unwrap();
    branch(lab, |lab| crash(lab, UP, number))
}

fn assert_no_kill_costs_much(start: Lab) {
    let unbroken = end_of_up(&start);
    let points = branch(&start, |lab| lab.converge(UP)).passed;
    let mut losses = Vec::from_iter(points.iter().enumerate().map(|(number, point)| {
        let killed = branch(&start, |lab| crash(lab, UP, number));
        (end_of_up(&killed).saturating_sub(unbroken), number, point)
    }));
    let worst = losses.iter().max().unwrap();
    println!("{} crash points; the dearest: {worst:?}", points.len());
    losses.retain(|(loss, ..)| *loss > MOST_LOST);
    assert!(losses.is_empty(), "{losses:?}");
}

/// Add-ons, a CNI from a chart, and Flux.
fn platform() -> Spec {
    let mut file = FULL_SPEC.clone();
    file.addons = addons();
    file
}

fn small_platform() -> Spec {
    let mut file = platform();
    file.pools.iter_mut().for_each(|pool| pool.count = 1);
    file
}

#[test]
fn no_kill_of_a_first_up_costs_much() {
    assert_no_kill_costs_much(steady(platform()));
    assert_no_kill_costs_much(steady(equipped().file));
}

#[test]
fn nor_does_one_on_machines_from_a_disk_image() {
    assert_no_kill_costs_much(steady(from_a_disk_image(platform())));
}

#[test]
fn nor_does_one_in_a_cloud_or_on_borrowed_machines() {
    assert_no_kill_costs_much(steady(in_a_cloud(small_platform())));
    assert_no_kill_costs_much(steady(in_a_rack(small_platform())));
}

#[test]
fn nor_does_one_while_a_cluster_at_work_gets_addons() {
    let mut start = steady(small_platform());
    let addons = std::mem::take(&mut start.file.addons);
    start.converge(UP).unwrap();
    start.file.addons = addons;
    assert_no_kill_costs_much(start);
}

#[test]
fn a_worker_that_was_only_rebooting_gets_its_config_when_it_is_back() {
    let start = steady(small_platform());
    let passed = branch(&start, |lab| {
        lab.converge(Order::Up(Phase::TalosConfigured))
    })
    .passed;
    let is_unsent = |(_, point): &(usize, &(&str, &str))| **point == ("before", "apply a config");
    for (number, _) in passed.iter().enumerate().filter(is_unsent) {
        let killed = branch(&start, |lab| crash(lab, UP, number));
        let worker = killed.world().id_of("lab-worker-1");
        killed.world().restart(worker);
        let now = killed.world().now;
        killed.world().last_mishap = Some(now);
        assert!(end_of_up(&killed) < killed.file.timeouts.silence.0);
    }
}

#[test]
fn helm_is_waited_out_when_two_of_its_requests_may_cross() {
    let start = steady(small_platform());
    let once = killed_at(&start, ("during", "helm: begin the release"));
    let twice = killed_at(&once, ("after", "helm: update the release"));
    let resumed = twice.world().now;
    assert!(end_of_up(&twice) > resumed + start.file.timeouts.settle.0);
}
