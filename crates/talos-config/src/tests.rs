use serde_json::{Value, json};

use super::*;
use butler_model::Role;

fn document(kind: &str, mut fields: Value) -> Value {
    (fields["apiVersion"], fields["kind"]) = ("v1alpha1".into(), kind.into());
    fields
}

#[test]
fn every_kind_of_patch_is_read() {
    let add = |path: &str, value: Value| json!([{"op": "add", "path": path, "value": value}]);
    let selector = |it: &str| json!({"provisioning": {"diskSelector": {"match": it}}});
    let install = |it| document("UnattendedInstallConfig", selector(it));
    for (patch, expected) in [
        (json!({"machine": {"install": {"disk": "a"}}}), Some("a")),
        (json!({"machine": {"install": {"disks": "a"}}}), None),
        (add("/machine/install/disk", json!("b")), Some("b")),
        (add("/machine/install", json!({"disk": "c"})), Some("c")),
        (add("/machine/install/diskSelector", json!("d")), None),
        (
            json!([{"op": "remove", "path": "/machine/install/disk"}]),
            None,
        ),
        (install(r#"disk.dev_path == "e""#), Some("e")),
        (install(r#""f" in disk.symlinks"#), Some("f")),
        (install(r#"disk.dev_path == "g" || disk.size > 1u"#), None),
    ] {
        let text = patch.to_string();
        let found = Patches::from_iter([&*text]).text("/machine/install/disk");
        assert_eq!(found.as_deref(), expected, "{patch}");
    }
}

#[test]
fn a_setting_is_removed_with_whatever_holds_it() {
    let operation = |op: &str, path: &str| json!([{"op": op, "from": "/a", "path": path}]);
    for (patch, is_removed) in [
        (
            json!({"cluster": {"network": {"podSubnets": deletion()}}}),
            true,
        ),
        (json!({"cluster": {"network": deletion()}}), true),
        (json!({"cluster": {"network": {"cni": deletion()}}}), false),
        (document("KubeNetworkConfig", deletion()), true),
        (document("KubeFlannelCNIConfig", deletion()), false),
        (operation("remove", "/cluster/network"), true),
        (operation("copy", "/cluster/network/podSubnets"), true),
        (operation("remove", "/cluster/net"), false),
    ] {
        let text = patch.to_string();
        let found = Patches::from_iter([&*text]).removes("/cluster/network/podSubnets");
        assert_eq!(found, is_removed, "{patch}");
    }
}

#[test]
fn what_is_split_reads_as_it_did() {
    let main = json!({
        "machine": {
            "kubelet": {"nodeIP": {"validSubnets": ["192.0.2.0/24"]}, "extraConfig": {"maxPods": 9}},
            "install": {"disk": "/dev/disk/by-id/a"},
            "features": {"kubePrism": {"enabled": true, "port": 7445}},
            "certSANs": ["a"],
        },
        "cluster": {
            "network": {"podSubnets": ["198.18.0.0/16"], "cni": {"name": "flannel", "flannel": {"extraArgs": ["b"]}}},
            "apiServer": {"certSANs": ["c"], "extraArgs": {"service-account-issuer": "d", "v": "2"}},
            "proxy": {"disabled": true},
        },
    });
    let documents = split(main.clone(), Role::ControlPlane);
    assert_eq!(documents[0], json!({"machine": {"certSANs": ["a"]}}));
    let text = Vec::from_iter(documents.iter().map(Value::to_string)).join("\n---\n");
    assert_eq!(*Settings::parse(&text).get(""), main);
}

#[test]
fn some_changes_wait_for_a_reboot() {
    let etcd = |it: Value| json!({"cluster": {"etcd": it}});
    let subnets = |it: &[&str]| etcd(json!({"advertisedSubnets": it}));
    let modules = |it: Value| json!({"machine": {"kernel": {"modules": it}}});
    let quota = etcd(json!({"extraArgs": {"quota-backend-bytes": "8589934592"}}));
    let (wide, own) = (["192.0.2.0/24", "!192.0.2.10/32"], ["192.0.2.11/32"]);
    let (plain, tuned) = (
        json!({"name": "a"}),
        json!({"name": "a", "parameters": ["b"]}),
    );
    let module = document("KernelModuleConfig", plain.clone());
    let variables = document("EnvironmentConfig", json!({"variables": {"A": "1"}}));
    let none = json!({"machine": {}});
    for (live, new, waits) in [
        (quota.clone(), quota.clone(), false),
        (etcd(json!({})), quota, true),
        (subnets(&wide), subnets(&own), false),
        (etcd(json!({})), subnets(&own), false),
        (subnets(&own), subnets(&wide), true),
        (subnets(&own), etcd(json!({})), true),
        (modules(json!([])), modules(json!([plain])), false),
        (modules(json!([plain])), modules(json!([tuned])), true),
        (modules(json!([plain])), none.clone(), true),
        (modules(json!([plain])), module.clone(), false),
        (module, none.clone(), true),
        (none.clone(), variables.clone(), true),
        (json!({"machine": {"env": {"A": "1"}}}), variables, false),
        (
            none.clone(),
            json!({"machine": {"files": [{"path": "/var/a"}]}}),
            true,
        ),
        (none, json!({"machine": {"sysctls": {"a": "1"}}}), false),
    ] {
        let [was, is] = [&live, &new].map(|it| Settings::parse(&it.to_string()));
        assert_eq!(waits_for_reboot(&was, &is), waits, "{live} to {new}");
    }
}

#[test]
fn a_yaml_error_does_not_quote_the_text() {
    let error = documents("key: hunter2\n  token: [hunter2\n").unwrap_err();
    assert!(
        error.contains("line") && !error.contains("hunter2"),
        "{error}"
    );
}
