//! A guarded setting gets one answer, whether a key or a patch of either layout changes it.

use serde_json::{Value, json};

use super::{Case, UP, resolve};
use crate::edits::{Refusal, refusals};
use butler_manifests::merge;
use butler_model::Phase;

const FORMATS: [&str; 2] = ["1.13", "1.14"];

fn file(format: &str, more: &Value) -> String {
    let mut file = json!({
        "name": "lab",
        "provider": {"proxmox": {"endpoint": "127.0.0.1", "token": "a@pve!b=c", "hosts": ["pve1"], "storage": "s"}},
        "network": {"vip": "192.0.2.200"},
        "talos": {"version": "1.14.7", "configVersion": format},
        "pools": [{"name": "cp", "role": "control-plane", "count": 1}],
    });
    merge(&mut file, more);
    file.to_string()
}

/// What a cluster that runs with `before` says to `after`.
fn answer(format: &str, before: &Value, after: &Value) -> Vec<Refusal> {
    let mut case = Case::of(resolve(&file(format, before), None));
    case.run(UP, Phase::Networked).unwrap();
    let edited = resolve(&file(format, after), Some(&case.spec));
    refusals(&case.spec, &edited, &case.state)
}

fn patch(document: Value) -> Value {
    json!({"talos": {"patches": [document]}})
}

fn document(kind: &str, mut fields: Value) -> Value {
    merge(
        &mut fields,
        &json!({"apiVersion": "v1alpha1", "kind": kind}),
    );
    fields
}

fn encryption(keys: Value) -> [Value; 2] {
    let volume = json!({"provider": "luks2", "keys": keys});
    [
        json!({"machine": {"systemDiskEncryption": {"state": volume}}}),
        document(
            "VolumeConfig",
            json!({"name": "STATE", "encryption": volume}),
        ),
    ]
}

#[test]
fn a_patch_is_refused_as_the_key_is() {
    let network = |it: Value| {
        [
            json!({"cluster": {"network": it}}),
            document("KubeNetworkConfig", it),
        ]
    };
    let api_server = |version: &str| {
        let image = json!({"image": format!("registry.k8s.io/kube-apiserver:v{version}")});
        [
            json!({"cluster": {"apiServer": image}}),
            document("KubeAPIServerConfig", image),
        ]
    };
    let disk =
        json!({"provisioning": {"diskSelector": {"match": "disk.dev_path == \"/dev/sdb\""}}});
    let rows = [
        (
            json!({"network": {"podCidr": "198.18.0.0/16"}}),
            network(json!({"podSubnets": ["198.18.0.0/16"]})),
        ),
        (
            json!({"network": {"serviceCidr": "198.19.0.0/16"}}),
            network(json!({"serviceSubnets": ["198.19.0.0/16"]})),
        ),
        (
            json!({"network": {"cni": {"name": "flannel"}}}),
            [
                json!({"cluster": {"network": {"cni": {"name": "flannel"}}}}),
                document("KubeFlannelCNIConfig", json!({})),
            ],
        ),
        (
            json!({"talos": {"installDisk": "/dev/sdb"}}),
            [
                json!({"machine": {"install": {"disk": "/dev/sdb"}}}),
                document("UnattendedInstallConfig", disk),
            ],
        ),
        (
            json!({"talos": {"diskEncryption": "node-id"}}),
            encryption(json!([{"slot": 0, "nodeID": {}}])),
        ),
        (
            json!({"kubernetes": {"version": "1.34.1"}}),
            api_server("1.34.1"),
        ),
        (
            json!({"kubernetes": {"version": "1.37.1"}}),
            api_server("1.37.1"),
        ),
    ];
    let before = json!({"kubernetes": {"version": "1.35.8"}});
    for (key, patches) in rows {
        for (format, document) in FORMATS.into_iter().zip(patches) {
            let expected = answer(format, &before, &key);
            assert_eq!(expected.len(), 1, "{key}");
            assert_eq!(
                answer(format, &before, &patch(document)),
                expected,
                "{key} in {format}"
            );
        }
    }
}

#[test]
fn what_only_a_patch_can_set_is_guarded_too() {
    let domain = json!({"dnsDomain": "lab.example"});
    let endpoint = json!({"endpoint": "https://api.example.net:6443"});
    for (field, patches) in [
        (
            "cluster.network.dnsDomain",
            [
                json!({"cluster": {"network": domain}}),
                document("KubeNetworkConfig", domain),
            ],
        ),
        (
            "cluster.controlPlane.endpoint",
            [
                json!({"cluster": {"controlPlane": endpoint}}),
                document("KubeClusterConfig", endpoint),
            ],
        ),
    ] {
        for (format, document) in FORMATS.into_iter().zip(patches) {
            let (plain, patched) = (json!({}), patch(document));
            for (before, after) in [(&plain, &patched), (&patched, &plain)] {
                let fields = answer(format, before, after).into_iter().map(|it| it.field);
                assert_eq!(Vec::from_iter(fields), [field], "{after} in {format}");
            }
            assert_eq!(answer(format, &patched, &patched), []);
        }
    }
}

#[test]
fn a_disk_key_can_be_changed_only_while_another_stays() {
    let key =
        |slot: u8, passphrase: &str| json!({"slot": slot, "static": {"passphrase": passphrase}});
    let sets = [
        json!([key(0, "CANARY-a")]),
        json!([key(0, "CANARY-a"), key(1, "CANARY-b")]),
        json!([key(1, "CANARY-b")]),
    ];
    for (index, format) in FORMATS.into_iter().enumerate() {
        let [old, both, new] = sets.clone().map(|it| patch(encryption(it)[index].take()));
        assert_eq!(answer(format, &old, &both), []);
        assert_eq!(answer(format, &both, &new), []);
        assert_eq!(
            answer(format, &old, &new)[0].to_string(),
            "talos.diskEncryption was a passphrase, and is now a passphrase, with another key"
        );
    }
}
