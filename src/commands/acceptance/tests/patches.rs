//! Which of production's patches the throwaway cluster may have.

use serde_json::json;

use super::{Derived, VIP, assert_refused, counts, derive, edited};

#[test]
fn a_patch_that_names_an_address_is_refused() {
    for patch in [
        "machine: {network: {interfaces: [{interface: eth0, addresses: [10.0.0.5/24]}]}}",
        "machine: {certSANs: ['2001:db8::5']}",
        "machine: {certSANs: [\"10.0.0.\\x35\"]}",
        "machine: {certSANs: [API.prod.example.net]}",
        "machine: {registries: {config: {'10.0.0.5:5000': {}}}}",
        "machine: {install: {extraKernelArgs: ['ip=10.0.0.5::10.0.0.1:255.0.0.0']}}",
        "machine: {sysctls: {a: b}}\n---\nkind: KmsgLogConfig\nurl: tcp://[2001:db8::5]:3478/\n",
        "- {op: add, path: /machine/certSANs/-, value: 10.0.0.5}",
    ] {
        for (pointer, origin) in [("/talos", "talos.patches[0]"), ("/pools/1", "patches[0]")] {
            let file = edited(pointer, "patches", json!([patch]));
            let cause = assert_refused(&file, VIP, &format!("{origin} names an address"));
            assert!(
                !cause.contains("10.0.0.5") && !cause.contains("db8"),
                "{cause}"
            );
        }
    }
    let cni = json!({"name": "cilium", "values": {"k8sServiceHost": "192.0.2.10"}});
    assert_refused(&edited("/network", "cni", cni), VIP, "k8sServiceHost");
}

#[test]
fn a_patch_with_productions_identity_secrets_or_add_ons_is_refused() {
    for (patch, phrase) in [
        (
            "cluster: {controlPlane: {endpoint: 'https://other.example.net'}}",
            "an endpoint",
        ),
        (
            "- {op: replace, path: /cluster/id, value: prod}",
            "names a cluster",
        ),
        (
            "{kind: KubeAPIServerCAConfig, issuingCA: {key: a}}",
            "secrets",
        ),
        (
            "{kind: KubeInlineManifestConfig, name: a, manifest: b}",
            "add-ons",
        ),
        ("cluster: {ca: {key: a2V5}}", "secrets"),
        (
            "cluster: {extraManifests: ['https://example.net/argo.yaml']}",
            "add-ons",
        ),
    ] {
        assert_refused(&edited("/talos", "patches", json!([patch])), VIP, phrase);
    }
}

#[test]
fn a_patch_that_suits_any_cluster_is_kept() {
    let patch = "\
# Not 10.0.0.5 any more.
machine: {registries: {mirrors: {docker.io: {endpoints: ['http://mirror.example.net:5000']}}}}
cluster: {scheduler: {extraArgs: {bind-address: 0.0.0.0, master: '127.0.0.1:7445'}, image: 'a/b:v1.34.3'}}
";
    let Derived { spec, .. } = derive(&edited("/talos", "patches", json!([patch])), VIP);
    assert!(spec.talos.patches[0].yaml.ends_with(patch));
    let unused = edited(
        "/pools/1",
        "patches",
        json!(["machine: {certSANs: [10.0.0.5]}"]),
    );
    assert_eq!(
        counts(&derive(&unused, &format!("{VIP} --workers 0")).spec),
        [3]
    );
}
