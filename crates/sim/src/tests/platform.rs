//! The proofs for add-ons, the other CNIs, Talos' VIP and the cluster's options.

use serde_json::json;

use super::rollout::failure;
use super::{UP, branch, crash_everywhere};
use crate::harness::{Ending, FULL_SPEC, Lab, Order, image_with};
use crate::wire::Trouble;
use crate::world::VIP;
use butler_model::Phase;
use butler_ports::ObjectRef;
use butler_spec::{Addon, CniName, Endpoint, Spec, TalosVip};

/// Manifests from a URL, and a chart that comes after them in the same namespace.
pub fn addons() -> Vec<Addon> {
    let addons = json!([
        {"name": "chart", "chart": "/chart", "namespace": "addons", "after": ["operator"]},
        {"name": "operator", "manifest": "https://127.0.0.1/operator.yaml", "namespace": "addons"},
    ]);
    serde_json::from_value(addons).unwrap()
}

pub fn choose_cni(file: &mut Spec, name: CniName) {
    let cni = &mut file.network.cni;
    (cni.name, cni.helm) = (name, cni.helm.take().filter(|_| name != CniName::Flannel));
}

pub fn use_talos_vip(file: &mut Spec) {
    file.network.endpoint = Endpoint::TalosVip {
        vip: VIP,
        endpoint: TalosVip::Chosen,
        vip_link: None,
    };
}

/// One node, with all that a plain file lacks.
pub fn equipped() -> Lab {
    let mut file = FULL_SPEC.clone();
    (file.pools[0].count, file.pools[1].count, file.gitops) = (1, 0, None);
    choose_cni(&mut file, CniName::Cilium);
    use_talos_vip(&mut file);
    file.addons = addons();
    file.pools[0]
        .profile
        .labels
        .insert("rack".into(), "a".into());
    file.kubernetes.options.kubelet_serving_certificates = true;
    file.pools[0].profile.image = image_with(&file, &["siderolabs/iscsi-tools"], &[]);
    Lab::new(1, file)
}

fn built() -> Lab {
    branch(&equipped(), |lab| lab.converge(UP))
}

fn has(lab: &Lab, kind: &str, name: &str) -> bool {
    (lab.world().etcds.values()).any(|it| it.store.has(kind, name))
}

fn editions(lab: &Lab) -> Vec<String> {
    let world = lab.world();
    let names = world
        .etcds
        .values()
        .flat_map(|it| it.store.of_kind("ConfigMap"));
    Vec::from_iter(names.filter_map(|(id, _)| Some(id.name.strip_prefix("addon-edition-")?.into())))
}

#[test]
fn installing_and_removing_addons_survives_every_crash() {
    crash_everywhere(&equipped(), UP, Order::Rollback(Phase::Empty));
    let mut lab = built();
    assert!((lab.world().schematics.keys()).eq(lab.file.own_schematics().keys()));
    crash_everywhere(&lab, Order::Rollback(Phase::Bootstrapped), UP);
    lab.file.addons.clear();
    crash_everywhere(&lab, UP, Order::Rollback(Phase::Networked));
}

#[test]
fn a_resume_never_installs_what_a_url_has_come_to_serve() {
    let start = branch(&equipped(), |lab| {
        lab.converge(Order::Up(Phase::Bootstrapped))
    });
    let passed = branch(&start, |lab| lab.converge(UP)).passed;
    let keeping = passed
        .iter()
        .position(|(_, call)| *call == "keep an add-on")
        .unwrap();
    let interrupted = |crash_at| {
        let mut lab = start.clone();
        let ending = lab.run(
            UP,
            Trouble {
                crash_at,
                ..Trouble::default()
            },
        );
        assert!(matches!(ending, Ok(Ending::Crashed)));
        lab.world().edition = 1;
        lab
    };
    assert!(failure(&mut interrupted(Some(keeping)), UP).contains("was begun with"));

    let mut lab = branch(&interrupted(Some(keeping + 2)), |lab| lab.converge(UP));
    assert_eq!(editions(&lab), ["0"]);
    lab.file.addons[1].source =
        serde_json::from_value(json!({"manifest": "https://127.0.0.1/v2.yaml"})).unwrap();
    assert_eq!(editions(&branch(&lab, |lab| lab.converge(UP))), ["1"]);
}

#[test]
fn what_flux_has_taken_over_is_neither_mended_nor_removed() {
    let mut lab = built();
    let labels = json!({"metadata": {"labels": {"helm.toolkit.fluxcd.io/name": "theirs"}}});
    for etcd in lab.world().etcds.values_mut() {
        let store = &mut etcd.store;
        store.objects.retain(|id, _| id.kind.name != "Widget");
        for id in Vec::from_iter(store.of_kind("Deployment").map(|(id, _)| id.clone())) {
            store.patch(&id, &labels);
        }
    }
    let lab_before = branch(&lab, |lab| lab.converge(UP));
    assert_eq!(lab_before.world().changes, lab.world().changes);

    lab.file.addons.clear();
    assert!(matches!(
        lab.run(UP, Trouble::default()),
        Ok(Ending::Succeeded)
    ));
    let world = lab.world();
    let store = &world.etcds.values().next().unwrap().store;
    let deployments = store.of_kind("Deployment").map(|(id, _)| &*id.name);
    assert_eq!(
        Vec::from_iter(deployments),
        ["addon-chart", "addon-operator", "coredns"]
    );
    assert!(!store.has("ConfigMap", "butler-addon-operator") && store.has("Namespace", "addons"));
}

#[test]
fn a_release_is_left_to_flux_when_only_its_labels_tell() {
    let mut lab = built();
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {
        "name": "chart",
        "namespace": "addons",
        "labels": {"app.kubernetes.io/managed-by": "Helm", "helm.toolkit.fluxcd.io/name": "theirs"},
        "annotations": {"meta.helm.sh/release-name": "chart", "meta.helm.sh/release-namespace": "addons"},
    }});
    for etcd in lab.world().etcds.values_mut() {
        etcd.store
            .apply(&ObjectRef::of(&account).unwrap(), &account);
    }
    lab.file.addons.remove(0);
    assert!(matches!(
        lab.run(UP, Trouble::default()),
        Ok(Ending::Succeeded)
    ));
    assert!(has(&lab, "Deployment", "addon-chart"));
}

#[test]
fn a_removal_is_called_off_by_putting_the_addon_back() {
    let mut start = built();
    start.file.addons.clear();
    let passed = branch(&start, |lab| lab.converge(UP)).passed;
    let uninstalling = passed.iter().position(|(_, call)| call.starts_with("helm"));
    let crash = Trouble {
        crash_at: uninstalling,
        ..Trouble::default()
    };
    assert!(matches!(start.run(UP, crash), Ok(Ending::Crashed)));

    start.file.addons = addons();
    let lab = branch(&start, |lab| lab.converge(UP));
    assert!(!(lab.passed.iter()).any(|(_, call)| *call == "helm: delete an object"));
}

#[test]
fn a_new_addon_waits_for_the_config_that_came_with_it() {
    let mut lab = equipped();
    lab.file.addons.clear();
    let mut lab = branch(&lab, |lab| lab.converge(UP));
    lab.file.addons = addons();
    lab.file.talos.options.time_servers = vec!["time.example.net".into()];
    let passed = branch(&lab, |lab| lab.converge(UP)).passed;
    let last = |what| {
        (passed.iter())
            .rposition(|(_, call)| call.contains(what))
            .unwrap()
    };
    assert!(last("config") < last("keep an add-on"));
}

#[test]
fn an_older_copy_of_the_journal_is_known_by_the_published_head() {
    let older = built();
    let mut lab = older.clone();
    lab.file.pools[0]
        .profile
        .labels
        .insert("rack".into(), "b".into());
    let mut lab = branch(&lab, |lab| lab.converge(UP));
    let (journal, state) = {
        let world = older.world();
        (world.journal.clone(), world.journaled.clone())
    };
    lab.world().journal = journal;
    lab.world().journaled = state;
    for order in [UP, Order::Rollback(Phase::Healthy), Order::Replace("cp", 1)] {
        assert!(failure(&mut lab, order).contains("butler-info"));
    }
}
