//! Machines whose disks are copies of an image.

use super::{UP, branch, crash, crash_everywhere};
use crate::harness::{FULL_SPEC, Lab, Order, from_a_disk_image};
use crate::wire::LATEST_LANDING;
use butler_model::Phase;

fn small() -> Lab {
    let mut file = from_a_disk_image(FULL_SPEC.clone());
    file.pools.iter_mut().for_each(|pool| pool.count = 1);
    file.gitops = None;
    Lab::new(1, file)
}

#[test]
fn up_survives_every_crash() {
    crash_everywhere(&small(), UP, Order::Rollback(Phase::Empty));
}

#[test]
fn a_machine_that_its_host_starts_after_a_kill_still_gets_its_whole_disk() {
    let (lab, provision) = (small(), Order::Up(Phase::Provisioned));
    let mut started = 0;
    for point in 0..branch(&lab, |lab| lab.converge(provision)).passed.len() {
        let crashed = branch(&lab, |lab| crash(lab, provision, point));
        crashed.wait(LATEST_LANDING * 2);
        let ids = Vec::from_iter(crashed.world().vms.keys().copied());
        for id in ids {
            started += usize::from(crashed.world().vm(id).is_cramped);
            crashed.world().restart(id);
        }
        let built = branch(&crashed, |lab| lab.converge(UP));
        assert!(built.world().ours().all(|vm| !vm.is_cramped));
    }
    assert!(started > 0);
}
