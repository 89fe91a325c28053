//! A Kubernetes upgrade is whole: no API that is in use goes, and Talos' own manifests follow.

use butler_model::{Event, StepKind, Version};
use butler_ports::{DeprecatedRequest, Kind};
use butler_spec::{CniName, Spec};
use serde_json::{Value, json};

use super::consent::{assert_refused, assert_says, create, patch, plan};
use super::editions::{small, up};
use super::rollout::{at_work, failure};
use super::{UP, branch, crash};
use crate::harness::Lab;
use crate::world::bootstrap_manifests;

const DAEMON_SET: Kind = Kind::new("apps/v1", "DaemonSet", "daemonsets");
const DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment", "deployments");
const PATCH: &str = "cluster: {proxy: {extraArgs: {v: '2'}}}";

fn upgrade(file: &mut Spec) {
    file.kubernetes.version = Version::new(1, 35, 2);
}

fn pod(lab: &Lab, kind: &str, name: &str) -> Value {
    let world = lab.world();
    let store = &world.etcds.values().next().unwrap().store;
    store.find(kind, name).unwrap()["spec"]["template"]["spec"].clone()
}

fn images(lab: &Lab) -> [Value; 2] {
    [("Deployment", "coredns"), ("DaemonSet", "kube-proxy")]
        .map(|(kind, name)| pod(lab, kind, name)["containers"][0]["image"].clone())
}

fn running(name: &str, image: &str) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [{"name": name, "image": image}]}}}})
}

/// The line of the plan for the sync.
fn planned_sync(lab: &Lab) -> String {
    let mut changes = lab.plan().unwrap().0.changes.into_iter();
    let sync = changes.find(|it| it.subject.step() == Some(&StepKind::TalosManifests.id()));
    sync.unwrap().detail.unwrap()
}

#[test]
fn the_manifests_follow_the_node_that_renders_them_in_its_own_format() {
    let mut lab = at_work(1, 1, upgrade);
    assert_says(&planned_sync(&lab), &["coredns, kube-proxy"]);
    let id = lab.world().id_of("lab-cp-1");
    lab.world().upgrade_talos(id, Version::new(1, 14, 0));
    lab.wait(lab.file.timeouts.silence.0);
    patch(
        &mut lab.file,
        "{apiVersion: v1alpha1, kind: KubeProxyConfig}",
    );
    let lab = up(&lab);
    assert_eq!(
        images(&lab),
        ["coredns:v1.14.0", "registry.k8s.io/kube-proxy:v1.35.2"]
    );
    let settings = &pod(&lab, "DaemonSet", "kube-proxy")["volumes"][0]["configMap"]["name"];
    let world = lab.world();
    assert!((world.etcds.values()).all(|it| it.store.has("ConfigMap", settings.as_str().unwrap())));
}

#[test]
fn without_kube_proxy_the_plan_does_not_list_it() {
    let mut lab = up(&Lab::new(
        1,
        small(|file| file.network.cni.name = CniName::Cilium),
    ));
    upgrade(&mut lab.file);
    assert!(planned_sync(&lab).ends_with("may restart coredns"));
    assert!(!plan(&lab).concat().contains("kube-proxy"));
    assert_eq!(plan(&up(&lab)), [""; 0]);
}

#[test]
fn what_flux_or_helm_manages_is_left_as_it_is() {
    let lab = at_work(1, 0, upgrade);
    let mut dns = running("coredns", "coredns:v1.0.0");
    dns["metadata"] = json!({"annotations": {"meta.helm.sh/release-name": "dns"}});
    create(&lab, &DEPLOYMENT.within("kube-system", "coredns"), &dns);
    let mark = json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "system"}}});
    create(&lab, &DAEMON_SET.within("kube-system", "kube-proxy"), &mark);
    assert_eq!(images(&up(&lab)), images(&lab));
}

#[test]
fn a_newer_coredns_is_lowered_only_with_consent() {
    let mut lab = at_work(1, 0, upgrade);
    let newer = running("coredns", "coredns:v1.13.0");
    create(&lab, &DEPLOYMENT.within("kube-system", "coredns"), &newer);
    assert_eq!(images(&up(&lab))[0], "coredns:v1.12.0");
    lab.yes = false;
    assert_refused(&lab, UP, &["downgrades coredns from 1.13.0 to 1.12.0"]);
}

#[test]
fn what_a_node_rendered_before_its_new_config_is_never_applied() {
    let mut lab = at_work(1, 0, upgrade);
    let config = lab.world().ours().next().unwrap().config.clone().unwrap();
    lab.world().stale_manifests = Some(bootstrap_manifests(&config, Version::new(1, 13, 0)));
    let before = images(&lab);
    assert_says(&failure(&mut lab, UP), &["lab-cp-1 has yet to render"]);
    assert_eq!(images(&lab), before);
    lab.world().stale_manifests = None;
    assert_eq!(images(&up(&lab))[1], "registry.k8s.io/kube-proxy:v1.35.2");
}

#[test]
fn nothing_is_synced_until_a_control_plane_changes_and_then_despite_every_crash() {
    let mut lab = up(&at_work(1, 0, upgrade));
    let older = running("coredns", "coredns:v1.0.0");
    create(&lab, &DEPLOYMENT.within("kube-system", "coredns"), &older);
    assert_eq!(plan(&lab), [""; 0]);
    assert_eq!(images(&up(&lab))[0], "coredns:v1.0.0");

    patch(&mut lab.file, PATCH);
    assert_eq!(
        plan(&lab),
        ["Change config lab-cp-1", "Change talos-manifests"]
    );
    for point in 0..branch(&lab, |lab| lab.converge(UP)).passed.len() {
        let crashed = branch(&lab, |lab| crash(lab, UP, point));
        assert_eq!(images(&up(&crashed))[0], "coredns:v1.12.0");
    }
}

#[test]
fn a_flag_that_broke_kube_proxy_is_taken_back_before_any_node_has_to_be_well() {
    let mut lab = at_work(3, 0, |file| {
        patch(file, "cluster: {proxy: {extraArgs: {bad-proxy-flag: a}}}");
    });
    assert_says(&failure(&mut lab, UP), &["talos-manifests", "kube-proxy"]);
    patch(&mut lab.file, PATCH);
    let before = lab.world().journal.len();
    let mended = up(&lab);
    let world = mended.world();
    let mut confirmed = world.journal[before..]
        .iter()
        .filter_map(|it| match &it.event {
            Event::StepConfirmed { step, .. } => Some(step.id.kind),
            _ => None,
        });
    let first = confirmed.find(|it| matches!(it, StepKind::Update | StepKind::TalosManifests));
    assert_eq!(first, Some(StepKind::TalosManifests));
}

#[test]
fn a_request_for_an_api_holds_back_only_the_minor_that_removes_it() {
    let mut lab = at_work(1, 1, upgrade);
    let request = |api: &str, removed_in| DeprecatedRequest {
        api_version: api.to_owned(),
        plural: "widgets".to_owned(),
        removed_in,
    };
    lab.world().deprecated_requests = vec![
        request("kept.k8s.io/v1", None),
        request("later.k8s.io/v1beta1", Some(Version::new(1, 36, 0))),
    ];
    up(&lab);
    let removed = request("gone.k8s.io/v1beta1", Some(Version::new(1, 35, 0)));
    lab.world().deprecated_requests.push(removed);
    assert_eq!(plan(&lab)[0], "Blocked update lab-cp-1");
    let words = [
        "Kubernetes 1.35 removes",
        "widgets in gone.k8s.io/v1beta1",
        "runtime-config",
    ];
    assert_refused(&lab, UP, &words);
    lab.file.kubernetes.version = Version::new(1, 34, 9);
    up(&lab);
}

#[test]
fn objects_in_a_removed_api_are_named_and_hold_back_the_upgrade() {
    const GROUP: &str = "flowcontrol.apiserver.k8s.io";
    let file = small(|file| file.kubernetes.version = Version::new(1, 31, 14));
    let mut lab = up(&Lab::new(1, file));
    lab.file.kubernetes.version = Version::new(1, 32, 11);
    let write = |lab: &Lab, name, operation: &str, version: &str| {
        let entry = json!({"operation": operation, "apiVersion": format!("{GROUP}/{version}")});
        let id = Kind::new(
            "flowcontrol.apiserver.k8s.io/v1",
            "FlowSchema",
            "flowschemas",
        )
        .named(name);
        create(lab, &id, &json!({"metadata": {"managedFields": [entry]}}));
    };
    write(&lab, "built-in", "Update", "v1beta3");
    write(&lab, "shop", "Apply", "v1beta3");
    assert_refused(&lab, UP, &["- FlowSchema shop: last applied in", "v1beta3"]);
    write(&lab, "shop", "Apply", "v1");
    up(&lab);

    let lost = Kind::new(
        "resource.k8s.io/v1alpha3",
        "PodSchedulingContext",
        "podschedulingcontexts",
    );
    create(&lab, &lost.within("default", "db"), &json!({}));
    assert_refused(
        &lab,
        UP,
        &["PodSchedulingContext default/db", "no successor"],
    );
}
