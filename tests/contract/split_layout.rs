//! Talos 1.14's own config format, which the talosctl that the tests install cannot render. The
//! configs in `fixtures/talos-1.14` come from one that can.

use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::kubernetes::POD;
use super::released::sample;
use super::{start_sandbox, until};
use butler_adapters::secret_store::{EncryptedDir, FolderStore, Keyring};
use butler_adapters::testing::{talos_secrets, toolbox};
use butler_adapters::{GrpcTalos, KubeApi};
use butler_manifests::config_view::ConfigView;
use butler_manifests::machine_config::{self, Basis};
use butler_manifests::{covers, documents, erasure, first_document, merge};
use butler_model::{Digest, State, Version};
use butler_ports::{
    Access, Kube, NodeRef, NodeStatus, PortError, SecretFile, SecretStore, Stage, Talos, Wipe,
};
use butler_sandbox::{Handle, MachineCommand};
use butler_spec::{DiskKey, Patch, Provider, Spec};
use butler_talos_api::keys::decode_field;
use butler_talos_config::Settings;

const CONFIGS: [&str; 2] = [
    include_str!("../../fixtures/talos-1.14/lab-cp-1.yaml"),
    include_str!("../../fixtures/talos-1.14/lab-worker-1.yaml"),
];
const DISK: &str = "wwn-0x5000c5001";
const PULL: Duration = Duration::from_secs(60);

#[test]
fn the_readers_find_each_setting() {
    let spec = sample("talos-1.14/butler");
    let [control_plane, worker] = CONFIGS.map(|it| ConfigView::parse(&it.into()));
    for (config, node) in [&control_plane, &worker]
        .into_iter()
        .zip(spec.nodes(&State::default()))
    {
        assert_eq!(
            (config.role(), config.hostname()),
            (node.pool.role, Some(node.name.as_str()))
        );
        assert_eq!(
            config.installer(),
            Some(&*spec.installer(&spec.talos.image()))
        );
        assert_eq!(config.install_disk(), Some(&*spec.talos.install_disk));
        let releases = machine_config::releases(&spec, node.pool.role, Version::new(1, 37, 1));
        assert_eq!(config.releases(spec.talos.version), Some(releases));
        assert_eq!(config.contradictions(&spec), [""; 0]);
        assert_eq!(config.issuer(), None);
    }
    assert_eq!(
        control_plane.kube_proxy_image(),
        Some("registry.k8s.io/kube-proxy:v1.37.1")
    );

    let other = sample("proxmox");
    let found = control_plane.contradictions(&other).join("\n");
    for setting in ["endpoint", "network.podCidr", "the CNI is flannel"] {
        assert!(found.contains(setting), "{found}");
    }
}

/// So the fixtures have to be rendered again once butler asks for something else.
#[test]
fn butlers_patches_are_those_that_talosctl_took() {
    let (spec, state) = (sample("talos-1.14/butler"), State::default());
    for (config, node) in CONFIGS.into_iter().zip(spec.nodes(&state)) {
        let config = documents(config).unwrap();
        let request = machine_config::request(&spec, &state, &node);
        for mut patch in request
            .patches
            .iter()
            .flat_map(|it| documents(&it.yaml).unwrap())
        {
            let is_same = |it: &&Value| it["kind"] == patch["kind"] && it["name"] == patch["name"];
            let merged = config.iter().find(is_same).unwrap();
            // It only deletes from these.
            for map in ["labels", "taints"] {
                let deleted = patch.as_object_mut().unwrap().remove(map);
                let mut keys = deleted.iter().flat_map(|it| it.as_object().unwrap().keys());
                assert!(keys.all(|it| merged[map][it].is_null()), "{merged}");
            }
            assert!(covers(merged, &patch), "{patch} is not in {merged}");
        }
    }
    let worker = Settings::parse(CONFIGS[1]);
    assert_eq!(
        *worker.get("/machine/kubelet/nodeIP/validSubnets"),
        json!(["127.0.0.0/8", "!127.4.3.10/32"])
    );
}

#[test]
fn a_partition_for_etcd_is_encrypted_as_ephemeral_is() {
    let (mut spec, state) = (sample("talos-1.14/butler"), State::default());
    let encryption = |spec: &Spec, erasable| {
        let basis = Basis {
            erasable,
            ..Basis::default()
        };
        let request = machine_config::request_on(basis, spec, &state, &spec.nodes(&state)[0]);
        let patches = request
            .patches
            .iter()
            .flat_map(|it| documents(&it.yaml).unwrap());
        let last = patches.rev().find(|it| it["name"] == "ETCD").unwrap();
        assert_eq!(last["provisioning"]["minSize"], "1GiB");
        last.pointer("/encryption/keys/0").cloned()
    };
    assert_eq!(encryption(&spec, false), None);
    assert_eq!(encryption(&spec, true), Some(erasure::key()));
    spec.talos.options.disk_encryption = Some(DiskKey::Tpm);
    assert_eq!(
        encryption(&spec, false),
        Some(json!({"slot": 0, "tpm": {}}))
    );
}

#[test]
fn the_issuer_follows_a_patched_endpoint_as_in_the_other_layouts() {
    let (mut spec, state) = (sample("talos-1.14/butler"), State::default());
    let endpoint = "https://api.example.net:6443";
    let yaml = json!({"kind": "KubeClusterConfig", "endpoint": endpoint}).to_string();
    spec.talos.patches.push(Patch {
        origin: "a.yaml".into(),
        yaml,
    });
    let request = machine_config::request(&spec, &state, &spec.nodes(&state)[0]);
    let own = Settings::parse(&request.patches[0].yaml);
    assert_eq!(
        own.of_kind("KubeServiceAccountConfig").next().unwrap()["issuer"]["issuerURL"],
        endpoint
    );
}

#[test]
fn an_emulated_api_server_has_no_probes() {
    let (mut spec, state) = (sample("libvirt"), State::default());
    let Provider::Libvirt(libvirt) = &mut spec.provider else {
        panic!("that sample is on libvirt");
    };
    libvirt.emulate = true;
    let request = machine_config::request(&spec, &state, &spec.nodes(&state)[0]);
    let own = Settings::parse(&request.patches[0].yaml);
    assert_eq!(
        own.of_kind("KubeAPIServerConfig").next().unwrap()["startupProbes"],
        false
    );
}

/// Puts each secret back, as it is in the bundle or as PEM.
fn unmasked(config: String, path: &str, secrets: &Value) -> String {
    match secrets {
        Value::Object(map) => (map.iter()).fold(config, |config, (key, value)| {
            unmasked(config, &format!("{path}.{key}"), value)
        }),
        Value::String(secret) => {
            let pem = json!(decode_field(secret).unwrap_or_default()).to_string();
            config
                .replace(&format!("<{path}>"), secret)
                .replace(&format!("<{path} as PEM>"), &pem)
        }
        _ => config,
    }
}

#[derive(Parser)]
struct Line {
    #[command(subcommand)]
    command: MachineCommand,
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_lives_its_life_on_that_format() {
    let dir = tempfile::tempdir().unwrap();
    let folder = dir.path().join("sandbox");
    let daemon = start_sandbox(&toolbox(), &folder).await;
    let line = format!("machine add one --talos 1.14.7 --disk /dev/sda=20GiB,id={DISK}");
    let sandbox = Handle::connect(&folder).await.unwrap();
    let machine = sandbox
        .machine(Line::parse_from(line.split(' ')).command)
        .await
        .unwrap();
    let node = NodeRef {
        address: machine.address.unwrap(),
        uuid: machine.uuid,
        mac: None,
    };

    let (store, secrets) = (
        Arc::new(FolderStore(EncryptedDir::new(
            dir.path(),
            Keyring::of(None),
        ))),
        talos_secrets().await,
    );
    store.write(SecretFile::Secrets, secrets).unwrap();
    let talos = GrpcTalos::new(store.clone(), "lab");
    let config = unmasked(
        CONFIGS[0].into(),
        "secrets",
        &first_document(secrets.expose_secret()),
    );

    a_failing_install_says_why_and_takes_a_mended_config(&talos, node, &config).await;
    until(async || talos.bootstrap(node).await, |()| true).await;
    store
        .write(
            SecretFile::Kubeconfig,
            &talos.kubeconfig(node).await.unwrap(),
        )
        .unwrap();
    let kube = KubeApi::new(store);
    let revisions = talos.control_plane_revisions(node).await.unwrap();
    let pod = POD.within("kube-system", "kube-apiserver-lab-cp-1");
    let pod = until(async || kube.get(node.address, &pod).await, Option::is_some)
        .await
        .unwrap();
    assert_eq!(
        pod["metadata"]["annotations"]["talos.dev/config-version"],
        revisions["kube-apiserver"]
    );

    etcds_settings_are_staged_and_the_node_rebooted(&talos, node, &config).await;
    an_upgrade_takes_the_calls_that_the_node_has(&talos, node).await;
    assert!(
        until(async || talos.stored_data(node).await, |_| true)
            .await
            .etcd
    );
    // Its data is on a partition of its own.
    talos.reset(node, Wipe::Data).await.unwrap();
    until(async || talos.stored_data(node).await, |it| !it.etcd).await;

    Handle::stop(&folder).await.unwrap();
    daemon.await.unwrap();
}

async fn until_up(talos: &GrpcTalos, node: NodeRef, config: &SecretString) {
    let (uuid, stage, config) = (node.uuid, Stage::Up, Digest::of(config.expose_secret()));
    let up = NodeStatus::Ours {
        uuid,
        stage,
        config,
    };
    until(async || talos.probe(node.address).await, |it| *it == up).await;
}

async fn until_install_fails(talos: &GrpcTalos, node: NodeRef, phrase: &str) {
    let says_so = |status: &NodeStatus| match status {
        NodeStatus::Ours {
            stage: Stage::Up, ..
        } => panic!("it has no disk to be up on"),
        NodeStatus::Ours {
            stage: Stage::InstallFailing(why),
            ..
        } => why.contains(phrase),
        _ => false,
    };
    until(async || talos.probe(node.address).await, says_so).await;
}

async fn a_failing_install_says_why_and_takes_a_mended_config(
    talos: &GrpcTalos,
    node: NodeRef,
    config: &str,
) {
    let apply = async |access, config: &str| talos.apply_config(node, access, &config.into()).await;
    // A pull that cannot succeed shows no error, and outlasts the config that named its image.
    let wrong_image = config.replace(":v1.14.7", ":missing");
    until(
        async || apply(Access::Maintenance, &wrong_image).await,
        |()| true,
    )
    .await;
    let is_installing = |it: &NodeStatus| {
        matches!(
            it,
            NodeStatus::Ours {
                stage: Stage::Installing,
                ..
            }
        )
    };
    until(async || talos.probe(node.address).await, is_installing).await;
    apply(Access::Configured, config).await.unwrap();
    until_install_fails(talos, node, "of an earlier config").await;
    talos.reboot(node).await.unwrap();

    let wrong_disk = config.replace(DISK, "wwn-0x0");
    until(
        async || apply(Access::Maintenance, &wrong_disk).await,
        |()| true,
    )
    .await;
    until_install_fails(talos, node, "no disk matched").await;
    let old_key = config.replacen("machine:\n", "machine:\n    install: {disk: /dev/sda}\n", 1);
    let refusal = apply(Access::Configured, &old_key).await.unwrap_err();
    assert!(
        refusal.to_string().contains("already set in v1alpha1"),
        "{refusal}"
    );
    apply(Access::Configured, config).await.unwrap();
    until_up(talos, node, &config.into()).await;
}

async fn etcds_settings_are_staged_and_the_node_rebooted(
    talos: &GrpcTalos,
    node: NodeRef,
    config: &str,
) {
    let mut documents = documents(config).unwrap();
    merge(
        &mut documents[0],
        &json!({"cluster": {"etcd": {"extraArgs": {"quota-backend-bytes": "8589934592"}}}}),
    );
    let config = Vec::from_iter(documents.iter().map(Value::to_string))
        .join("\n---\n")
        .into();
    let before = talos.system(node).await.unwrap();
    assert_eq!(talos.needs_reboot(node, &config).await, Ok(true));
    assert_eq!(talos.system(node).await.as_ref(), Ok(&before));
    talos
        .apply_config(node, Access::Configured, &config)
        .await
        .unwrap();
    until_up(talos, node, &config).await;
    assert_ne!(talos.system(node).await.unwrap().boot_id, before.boot_id);
}

/// Talos 1.18 is to have only the image and lifecycle services.
async fn an_upgrade_takes_the_calls_that_the_node_has(talos: &GrpcTalos, node: NodeRef) {
    let upgrade = async |tag: &str| {
        talos
            .upgrade(node, &format!("registry.test/installer:{tag}"), PULL)
            .await
    };
    for version in ["1.16.0", "1.18.0", "1.18.1"] {
        until(async || upgrade(&format!("v{version}")).await, |()| true).await;
        until(
            async || talos.system(node).await,
            |it| it.version.to_string() == version,
        )
        .await;
    }
    for (tag, why) in [
        ("missing", "not found"),
        ("v1.12.0", "too new to downgrade"),
    ] {
        let outcome = upgrade(tag).await;
        assert!(
            matches!(&outcome, Err(PortError::Refused { cause, .. }) if cause.contains(why)),
            "{outcome:?}"
        );
    }
}
