//! Changing a cluster that runs: versions, etcd's members, and recovery.

use std::net::Ipv4Addr;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::kubernetes::{CONFIG_MAP, DAEMON_SET, NODE, POD};
use super::{assert_unavailable, until};
use butler_manifests::machine_config;
use butler_model::{Digest, Role};
use butler_ports::{
    Access, Image, ImageStore, NodeRef, NodeStatus, ObjectRef, PortError, Ports, SecretFile, Wipe,
};
use butler_spec::{Patch, Spec};

const WORKER: &str = "lab-worker-1";
pub(super) const PULL: Duration = Duration::from_secs(60);

pub(super) async fn render(ports: &Ports, spec: &Spec, role: Role) -> SecretString {
    let secrets = ports
        .secret_store
        .read(SecretFile::Secrets)
        .unwrap()
        .unwrap();
    let node = spec
        .nodes(&Default::default())
        .into_iter()
        .find(|it| it.pool.role == role);
    let request = machine_config::request(spec, &Default::default(), &node.unwrap());
    (ports.renderer.machine_config(&secrets, &request).await).unwrap()
}

pub(super) async fn until_object(
    ports: &Ports,
    server: Ipv4Addr,
    id: &ObjectRef,
    is_it: impl Fn(&Value) -> bool,
) -> Value {
    let look = async || ports.kube.get(server, id).await;
    until(look, |it| it.as_ref().is_some_and(&is_it))
        .await
        .unwrap()
}

fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

pub async fn kubernetes_follows_the_config(ports: &Ports, spec: &Spec, node: NodeRef) {
    let (talos, server) = (&ports.talos, node.address);
    let mut newer = spec.clone();
    newer.kubernetes.version.patch += 1;
    let (old, new) = (spec.kubernetes.version, newer.kubernetes.version);
    let before = talos.control_plane_revisions(node).await.unwrap();
    let components = [
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
    ];
    assert!(before.keys().eq(components));

    let config = render(ports, &newer, Role::ControlPlane).await;
    assert_eq!(talos.needs_reboot(node, &config).await, Ok(false));
    talos
        .apply_config(node, Access::Configured, &config)
        .await
        .unwrap();
    for (component, revision) in talos.control_plane_revisions(node).await.unwrap() {
        assert_ne!(before[&component], revision);
        let id = POD.within("kube-system", &format!("{component}-lab-cp-1"));
        let runs_it = |pod: &Value| {
            pod["metadata"]["annotations"]["talos.dev/config-version"] == revision && is_ready(pod)
        };
        let pod = until_object(ports, server, &id, runs_it).await;
        assert_eq!(
            pod["spec"]["containers"][0]["image"],
            format!("registry.k8s.io/{component}:v{new}")
        );
    }
    let is_new = |node: &Value| node["status"]["nodeInfo"]["kubeletVersion"] == format!("v{new}");
    until_object(ports, server, &NODE.named("lab-cp-1"), is_new).await;

    let id = DAEMON_SET.within("kube-system", "kube-proxy");
    let image = |it: &Value| it["spec"]["template"]["spec"]["containers"][0]["image"].clone();
    let running = until_object(ports, server, &id, |_| true).await;
    assert_eq!(
        image(&running),
        format!("registry.k8s.io/kube-proxy:v{old}")
    );
    let rendered = talos.bootstrap_manifests(node).await.unwrap();
    let proxy = (rendered.iter()).find(|it| ObjectRef::of(it).as_ref() == Some(&id));
    assert_eq!(
        image(proxy.unwrap()),
        format!("registry.k8s.io/kube-proxy:v{new}")
    );
    assert!(rendered.iter().all(|it| it["kind"] != "Secret"));
}

pub async fn some_changes_reboot_the_node(ports: &Ports, spec: &Spec, worker: NodeRef) {
    let talos = &ports.talos;
    assert_unavailable(talos.bootstrap_manifests(worker).await);
    let mut patched = spec.clone();
    patched.talos.patches.push(Patch {
        origin: "talos.patches[0]".into(),
        yaml: json!({"machine": {"udev": {"rules": ["# a rule"]}}}).to_string(),
    });
    let config = render(ports, &patched, Role::Worker).await;
    let before = talos.system(worker).await.unwrap();
    assert_eq!(talos.needs_reboot(worker, &config).await, Ok(true));
    talos
        .apply_config(worker, Access::Configured, &config)
        .await
        .unwrap();
    let digest = Digest::of(config.expose_secret());
    let runs_it =
        |it: &NodeStatus| matches!(it, NodeStatus::Ours { config, .. } if *config == digest);
    until(async || talos.probe(worker.address).await, runs_it).await;
    assert_ne!(talos.system(worker).await.unwrap().boot_id, before.boot_id);
}

pub async fn a_deleted_node_comes_back_with_a_restart(
    ports: &Ports,
    server: Ipv4Addr,
    worker: NodeRef,
) {
    let (id, boot) = (
        NODE.named(WORKER),
        ports.talos.system(worker).await.unwrap().boot_id,
    );
    let has_reported = |node: &Value| node["status"]["nodeInfo"]["bootID"] == boot;
    let node = until_object(ports, server, &id, has_reported).await;
    let uid = node["metadata"]["uid"].as_str().unwrap();
    ports.kube.delete(server, &id, uid).await.unwrap();
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(ports.kube.get(server, &id).await, Ok(None));
    ports.talos.restart_kubelet(worker).await.unwrap();
    until_object(ports, server, &id, has_reported).await;
}

pub async fn the_last_member_stays(ports: &Ports, node: NodeRef) {
    let talos = &ports.talos;
    let members = talos.etcd_members(node).await.unwrap();
    assert_unavailable(talos.remove_etcd_member(node, members[0].id).await);
    talos
        .remove_etcd_member(node, !members[0].id)
        .await
        .unwrap();
    assert_eq!(talos.etcd_members(node).await, Ok(members));
}

/// The worker is upgraded after the snapshot, so only its kubelet can tell of its new boot.
pub async fn an_upgraded_worker_rejoins_a_recovered_cluster(
    ports: &Ports,
    spec: &Spec,
    node: NodeRef,
    worker: NodeRef,
) {
    let (talos, kube, server) = (&ports.talos, &ports.kube, node.address);
    let apply = async |name| {
        let metadata = json!({"name": name, "namespace": "default"});
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        kube.apply(server, "test", &manifest).await.unwrap();
    };
    apply("kept").await;
    let content = talos.etcd_snapshot(node).await.unwrap();
    let saved = ports
        .secret_store
        .save_snapshot("two", content)
        .await
        .unwrap();
    apply("lost").await;
    let boot_id = upgrade(ports, spec, worker).await;

    talos.reset(node, Wipe::Data).await.unwrap();
    until(async || talos.stored_data(node).await, |it| !it.etcd).await;
    assert_unavailable(
        talos
            .upgrade(node, &spec.installer(&spec.talos.image()), PULL)
            .await,
    );
    let wrong = ports
        .secret_store
        .open_snapshot(&saved.file, Digest::ZERO)
        .await;
    assert!(matches!(wrong, Err(PortError::Refused { .. })));
    for _ in 0..2 {
        let content = ports
            .secret_store
            .open_snapshot(&saved.file, saved.digest)
            .await;
        talos.recover(node, content.unwrap()).await.unwrap();
        until(async || talos.etcd_members(node).await, |it| it.len() == 1).await;
    }
    until_object(ports, server, &CONFIG_MAP.within("default", "kept"), |_| {
        true
    })
    .await;
    assert_eq!(
        kube.get(server, &CONFIG_MAP.within("default", "lost"))
            .await,
        Ok(None)
    );
    let has_rejoined = |node: &Value| node["status"]["nodeInfo"]["bootID"] == boot_id;
    let object = until_object(ports, server, &NODE.named(WORKER), has_rejoined).await;
    let version = talos.system(worker).await.unwrap().version;
    assert_eq!(
        object["status"]["nodeInfo"]["osImage"],
        format!("Talos (v{version})")
    );
}

async fn an_image_is_only_where_it_was_pulled_to(ports: &Ports, node: NodeRef) {
    let [pulled, elsewhere] = [ImageStore::Services, ImageStore::Pods].map(|store| Image {
        part: "kubelet",
        reference: "registry.test/kubelet:v1.99.0".into(),
        store,
    });
    let both = [pulled.clone(), elsewhere.clone()];
    let missing = async || ports.talos.missing_images(node, &both).await.unwrap();
    assert_eq!(missing().await, both);
    ports.talos.pull(node, &pulled, PULL).await.unwrap();
    assert_eq!(missing().await, [elsewhere]);
}

/// Returns the new boot id.
async fn upgrade(ports: &Ports, spec: &Spec, worker: NodeRef) -> String {
    let talos = &ports.talos;
    let before = talos.system(worker).await.unwrap();
    assert_eq!(before.version, spec.talos.version);
    let refusal = talos
        .upgrade(worker, "registry.test/installer:missing", PULL)
        .await;
    assert!(
        matches!(refusal, Err(PortError::Refused { .. })),
        "{refusal:?}"
    );
    assert_unavailable(talos.control_plane_revisions(worker).await);

    let mut newer = spec.clone();
    newer.talos.version.patch += 1;
    an_image_is_only_where_it_was_pulled_to(ports, worker).await;
    talos
        .upgrade(worker, &newer.installer(&spec.talos.image()), PULL)
        .await
        .unwrap();
    let after = until(
        async || talos.system(worker).await,
        |it| it.boot_id != before.boot_id,
    )
    .await;
    assert_eq!(after.version, newer.talos.version);
    assert!(
        until(async || talos.stored_data(worker).await, |_| true)
            .await
            .kubelet
    );
    after.boot_id
}
