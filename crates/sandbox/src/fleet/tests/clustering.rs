use super::*;

/// Three control planes and a worker, bootstrapped on the first, with no VIP yet.
pub async fn bootstrapped() -> (Fleet, [MachineId; 4]) {
    let mut fleet = fleet();
    let nodes = [
        fleet.node("controlplane", "cp-1").await,
        fleet.node("controlplane", "cp-2").await,
        fleet.node("controlplane", "cp-3").await,
        fleet.node("worker", "worker").await,
    ];
    fleet.bootstrap(nodes[0]).unwrap();
    fleet.settle().await;
    (fleet, nodes)
}

pub fn members(fleet: &Fleet) -> &[EtcdMember] {
    &fleet.etcd.values().next().unwrap().members
}

pub fn serving(fleet: &Fleet) -> Vec<bool> {
    let cluster = *fleet.etcd.keys().next().unwrap();
    fleet
        .kubernetes_members(cluster)
        .iter()
        .map(|member| member.serves_api)
        .collect()
}

#[tokio::test(start_paused = true)]
async fn nobody_joins_before_the_vip_and_learners_come_one_at_a_time() {
    let (mut fleet, [.., worker]) = bootstrapped().await;
    assert_eq!(serving(&fleet), [true]);
    assert_eq!(fleet.post(worker), None);

    let vip = Vip {
        address: VIP,
        holder: "cp-1".into(),
    };
    fleet
        .etcd
        .values_mut()
        .for_each(|etcd| etcd.vip = Some(vip.clone()));
    fleet.pass(1).await;
    let learners: Vec<bool> = members(&fleet).iter().map(EtcdMember::is_learner).collect();
    assert_eq!(learners, [false, true]);

    fleet.settle().await;
    assert_eq!(serving(&fleet), [true, true, true, false]);
    assert!(fleet.post(worker).is_some() && fleet.the(worker).data().kubelet);
}

#[tokio::test(start_paused = true)]
async fn a_node_of_another_authority_stays_out() {
    let (mut fleet, _) = bootstrapped().await;
    let mut config = config("worker", "stranger");
    config["machine"]["ca"]["crt"] = "theirs".into();
    let stranger = fleet.install(Hardware::talos("stranger"), config).await;
    fleet.raise_vip("cp-1").await;
    assert_eq!(fleet.post(stranger), None);
}

#[tokio::test(start_paused = true)]
async fn bootstrapping_a_second_node_makes_a_second_cluster() {
    let (mut fleet, [first, second, ..]) = bootstrapped().await;
    assert_eq!(
        fleet.bootstrap(first).unwrap_err().code(),
        Code::AlreadyExists
    );
    fleet.bootstrap(second).unwrap();
    fleet.settle().await;
    assert_eq!((fleet.etcd.len(), fleet.peak_etcd_clusters), (2, 2));

    fleet.machines.remove(&second);
    fleet.settle().await;
    assert_eq!((fleet.etcd.len(), fleet.peak_etcd_clusters), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn bootstrap_waits_for_the_node_and_is_lost_in_a_reboot() {
    let mut fleet = fleet();
    let worker = fleet.node("worker", "worker").await;
    let id = fleet.node("controlplane", "cp").await;
    let refusal = |fleet: &mut Fleet, id| fleet.bootstrap(id).unwrap_err().message().to_owned();
    assert!(refusal(&mut fleet, worker).contains("only be performed on a control plane"));

    fleet.bootstrap(id).unwrap();
    fleet.bootstrap(id).unwrap();
    fleet.the(id).restart(Pace::default());
    fleet.pass(1).await;
    assert_eq!(refusal(&mut fleet, id), "bootstrap is not available yet");
    fleet.settle().await;
    assert!(fleet.etcd.is_empty());

    fleet.the(id).clock_skewed = true;
    assert_eq!(refusal(&mut fleet, id), "time is not in sync yet");
}

#[tokio::test(start_paused = true)]
async fn without_quorum_there_is_no_api_no_vip_and_no_rebooted_worker() {
    let (mut fleet, [first, second, third, worker]) = bootstrapped().await;
    fleet.raise_vip("cp-1").await;
    fleet.the(second).power_off();
    assert_eq!(fleet.vip_of(first), Some(VIP));

    fleet.the(third).power_off();
    assert_eq!(
        (serving(&fleet), fleet.vip_of(first)),
        (vec![false, false], None)
    );
    assert!(fleet.post(worker).is_some());
    fleet.reboot(worker).await;
    assert_eq!(fleet.post(worker), None);

    fleet.reboot(third).await;
    assert_eq!(serving(&fleet), [true, true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_wiped_control_plane_rejoins_what_survives() {
    let (mut fleet, nodes @ [_, second, ..]) = bootstrapped().await;
    fleet.raise_vip("cp-1").await;
    let member_id = |fleet: &Fleet| fleet.etcd_member(second).unwrap().1.id;
    let before = member_id(&fleet);
    fleet.reset(second, &wipe(&["EPHEMERAL"])).unwrap();
    fleet.settle().await;
    assert_ne!(member_id(&fleet), before);
    assert_eq!(members(&fleet).len(), 3);

    for id in nodes {
        fleet.reset(id, &wipe(&["EPHEMERAL"])).unwrap();
    }
    fleet.settle().await;
    assert!(fleet.etcd.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_graceful_reset_leaves_etcd() {
    let (mut fleet, [_, second, ..]) = bootstrapped().await;
    fleet.raise_vip("cp-1").await;
    fleet
        .reset(
            second,
            &ResetRequest {
                graceful: true,
                ..Default::default()
            },
        )
        .unwrap();
    fleet.settle().await;
    assert_eq!(members(&fleet).len(), 2);
}
