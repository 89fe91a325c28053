use super::clustering::{bootstrapped, members, serving};
use super::*;
use butler_talos_api::lifecycle::Containerd;
use butler_talos_api::machine::UpgradeRequest;

async fn joined() -> (Fleet, [MachineId; 4]) {
    let (mut fleet, nodes) = bootstrapped().await;
    fleet.raise_vip("cp-1").await;
    (fleet, nodes)
}

fn to(tag: &str, force: bool) -> UpgradeRequest {
    let image = format!("registry.test/installer:{tag}");
    UpgradeRequest { image, force }
}

fn version(fleet: &mut Fleet, id: MachineId) -> String {
    fleet.the(id).boot().unwrap().image.version.to_string()
}

fn seat(fleet: &Fleet, id: MachineId) -> (EtcdId, u64) {
    let (cluster, member) = fleet.etcd_member(id).unwrap();
    (cluster, member.id)
}

#[tokio::test(start_paused = true)]
async fn an_image_is_downloaded_once_for_each_place_and_memory_forgets() {
    let (mut fleet, [.., id]) = joined().await;
    let request = to("v1.13.1", false);
    let is_cached = |fleet: &mut Fleet| {
        [Containerd::IN_MEMORY, Containerd::SYSTEM].map(|place| {
            fleet
                .pull_time(id, place, &request.image)
                .unwrap()
                .is_zero()
        })
    };
    assert_eq!(is_cached(&mut fleet), [false, false]);
    fleet.pull(id, Containerd::SYSTEM, &request.image).unwrap();
    assert_eq!(is_cached(&mut fleet), [false, true]);
    fleet.upgrade(id, &request).unwrap();
    assert_eq!(is_cached(&mut fleet), [true, true]);
    fleet.pass(50).await;
    assert_eq!(is_cached(&mut fleet), [false, true]);

    fleet.withdrawn_images.push("v1.13.1".into());
    let refusal = fleet.pull(id, Containerd::CRI, &request.image).unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::NotFound);
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_answers_then_installs_and_keeps_the_nodes_data() {
    let (mut fleet, [_, id, ..]) = joined().await;
    let before = seat(&fleet, id);
    assert_eq!(fleet.peak_control_planes_down, 0);
    fleet.upgrade(id, &to("v1.13.1", false)).unwrap();
    let mut seen = Vec::new();
    for _ in 0..50 {
        seen.push((fleet.the(id).stage_name(), fleet.post(id).is_some()));
        fleet.pass(1).await;
    }
    seen.dedup();
    let stages = [
        ("upgrading", true),
        ("upgrading", false),
        ("starting", false),
        ("booting", true),
        ("running", true),
    ];
    assert_eq!(seen, stages);
    assert_eq!(version(&mut fleet, id), "1.13.1");
    assert_eq!(
        (seat(&fleet, id), fleet.peak_control_planes_down),
        (before, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_that_fails_after_its_answer_leaves_the_old_version() {
    let (mut fleet, [.., worker]) = joined().await;
    for (tag, clue) in [("v1.15.0", "too old"), ("v1.10.9", "too new")] {
        fleet.upgrade(worker, &to(tag, false)).unwrap();
        fleet.settle().await;
        assert!(fleet.the(worker).trouble.as_ref().unwrap().contains(clue));
    }
    fleet.upgrade(worker, &to("v1.12.7", false)).unwrap();
    fleet.pass(5).await;
    fleet.reboot(worker).await;
    assert_eq!(version(&mut fleet, worker), "1.12.6");
}

#[tokio::test(start_paused = true)]
async fn only_force_upgrades_a_control_plane_of_a_weak_etcd() {
    let (mut fleet, [first, _, third, worker]) = joined().await;
    let (cluster, dead) = seat(&fleet, third);
    let refusal = |fleet: &mut Fleet| fleet.upgrade(first, &to("v1.12.7", false)).unwrap_err();
    fleet.the(third).power_off();
    assert!(refusal(&mut fleet).message().contains("is not healthy"));
    fleet.upgrade(worker, &to("v1.12.7", false)).unwrap();
    fleet.remove_member(cluster, dead).unwrap();
    assert!(refusal(&mut fleet).message().contains("member count(2)"));
    fleet.upgrade(first, &to("v1.12.7", true)).unwrap();
}

#[tokio::test(start_paused = true)]
async fn etcd_keeps_its_quorum_and_a_removed_member_stays_out() {
    let (mut fleet, [first, second, third, _]) = joined().await;
    let ((cluster, live), (_, dead)) = (seat(&fleet, second), seat(&fleet, third));
    fleet.the(third).power_off();
    assert_eq!(
        fleet.remove_member(cluster, live),
        Err("etcdserver: unhealthy cluster")
    );
    assert_eq!(fleet.remove_member(cluster, dead), Ok(true));
    assert_eq!(fleet.remove_member(cluster, dead), Ok(false));
    fleet.reboot(third).await;
    assert!(fleet.the(third).data().etcd.is_some());
    assert_eq!(serving(&fleet), [true, true, false, false]);

    fleet.leave_etcd(second).unwrap();
    fleet.settle().await;
    assert!(
        fleet
            .leave_etcd(first)
            .unwrap_err()
            .contains("not enough started members")
    );
    fleet.reboot(second).await;
    assert_eq!(members(&fleet).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_recovery_waits_for_its_snapshot() {
    let mut fleet = fleet();
    let id = fleet.node("controlplane", "cp").await;
    fleet.recover(id).unwrap();
    fleet.settle().await;
    assert!(fleet.etcd.is_empty());
    fleet.store_snapshot(id, "data".into()).unwrap();
    fleet.settle().await;
    assert_eq!(
        fleet.etcd[&seat(&fleet, id).0].snapshot,
        Some("data".into())
    );
}

#[tokio::test(start_paused = true)]
async fn a_broken_machine_stays_on_and_never_answers() {
    let (mut fleet, [first, second, ..]) = joined().await;
    for id in [first, second] {
        fleet.the(id).break_down();
        fleet.reboot(id).await;
        assert!(fleet.the(id).is_on() && fleet.post(id).is_none());
    }
    assert_eq!(fleet.peak_control_planes_down, 2);
}

#[tokio::test(start_paused = true)]
async fn static_pods_follow_the_config_after_a_gap_in_the_api() {
    let (mut fleet, [first, ..]) = bootstrapped().await;
    let mut config = config("controlplane", "cp-1");
    config["cluster"]["apiServer"] = json!({"image": "api:v1.34.1"});
    config["machine"]["controlPlane"] = json!({"scheduler": {"disabled": true}});
    fleet.apply(first, config, false).unwrap();
    let mut seen = Vec::new();
    for _ in 0..10 {
        let member = fleet.kubernetes_members(seat(&fleet, first).0).remove(0);
        let revisions = Vec::from_iter(member.static_pods.iter().map(|pod| pod.revision));
        seen.push((revisions, member.serves_api));
        fleet.pass(1).await;
    }
    seen.dedup();
    assert_eq!(
        seen,
        [
            (vec![1, 1, 1], true),
            (vec![1, 1, 1], false),
            (vec![2, 1], true)
        ]
    );
}
