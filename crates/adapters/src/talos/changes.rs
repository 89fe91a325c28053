//! What a change of config takes to come into force, and how far it has come.

use ipnet::IpNet;
use jiff::Timestamp;
use serde_json::Value;
use tonic::Code;

use super::connection::{Connection, Failure, Stored};
use crate::main_document;
use butler_ports::ConfigChanges;
use butler_talos_api::control_plane::{ApiServerConfig, ControllerManagerConfig, SchedulerConfig};
use butler_talos_api::cosi::{MachineConfig, Singleton};
use butler_talos_api::kubelet::KubeletSpec;

pub async fn observe(node: &Connection) -> Result<ConfigChanges, Failure> {
    let config = node.stored::<MachineConfig>().await?;
    let Some(changed) = changed_at(&config) else {
        return Ok(ConfigChanges::default());
    };
    let (kubelet, api_server, manager, scheduler) = tokio::try_join!(
        optional::<KubeletSpec>(node),
        optional::<ApiServerConfig>(node),
        optional::<ControllerManagerConfig>(node),
        optional::<SchedulerConfig>(node),
    )?;
    let static_pods = [
        api_server.as_ref().and_then(changed_at),
        manager.as_ref().and_then(changed_at),
        scheduler.as_ref().and_then(changed_at),
    ];
    let wanted = main_document(&config.spec.yaml_marshalled);
    let derived = (kubelet.as_ref()).and_then(|it| serde_saphyr::from_str::<Value>(&it.yaml).ok());
    Ok(ConfigChanges {
        config: Some(changed),
        kubelet: (kubelet.as_ref().and_then(changed_at)).filter(|time| *time >= changed),
        static_pods: static_pods.into_iter().flatten().max(),
        unapplied: derived.and_then(|derived| {
            missing_field(
                &wanted["machine"]["kubelet"]["extraConfig"],
                &derived["config"],
            )
        }),
    })
}

async fn optional<K: Singleton>(node: &Connection) -> Result<Option<Stored<K>>, Failure> {
    match node.stored().await {
        Err(failure) if failure.code == Some(Code::NotFound) => Ok(None),
        found => found.map(Some),
    }
}

/// A first version is from the boot, when the clock may have been wrong.
fn changed_at<K>(resource: &Stored<K>) -> Option<Timestamp> {
    let metadata = &resource.metadata;
    (metadata.updated.filter(|_| metadata.version != "1")).map(Into::into)
}

/// Values are not compared, since Talos spells some anew, and leaves out those that are empty.
fn missing_field(wanted: &Value, derived: &Value) -> Option<String> {
    wanted.as_object()?.iter().find_map(|(key, value)| {
        let is_empty = match value {
            Value::Object(_) => {
                return missing_field(value, &derived[key]).map(|rest| format!("{key}.{rest}"));
            }
            Value::Null => true,
            Value::Bool(is_on) => !is_on,
            Value::Number(number) => number.as_f64() == Some(0.0),
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
        };
        (!is_empty && derived[key].is_null()).then(|| key.clone())
    })
}

/// Talos takes these changes without a reboot, and does not act on them until the next one: it
/// never restarts etcd, and never unloads a kernel module.
pub fn waits_for_reboot(live: &[u8], new: &[u8]) -> bool {
    let (mut live, mut new) = (main_document(live), main_document(new));
    let [had, has] = [&mut live, &mut new].map(|config| {
        let etcd = config.pointer_mut("/cluster/etcd");
        let subnets = etcd.and_then(|it| it.as_object_mut()?.remove("advertisedSubnets"));
        let subnets = items(subnets.as_ref()).filter_map(|it| it.as_str()?.parse().ok());
        subnets.collect::<Vec<IpNet>>()
    });
    // What etcd advertises does follow at once, and it goes on listening where it did.
    let is_covered = |subnet| had.iter().any(|it| it.contains(subnet));
    let listens_there = had.is_empty() || (!has.is_empty() && has.iter().all(is_covered));
    let [loaded, listed] = [&live, &new].map(|it| items(it.pointer("/machine/kernel/modules")));
    let is_unlisted = |module| !listed.clone().any(|it| it == module);
    live["cluster"]["etcd"] != new["cluster"]["etcd"]
        || !listens_there
        || loaded.clone().any(is_unlisted)
}

fn items(list: Option<&Value>) -> impl Iterator<Item = &Value> + Clone {
    list.and_then(Value::as_array).into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn etcds_settings_and_a_loaded_module_wait_for_a_reboot() {
        let etcd = |it: Value| json!({"cluster": {"etcd": it}});
        let subnets = |it: &[&str]| etcd(json!({"advertisedSubnets": it}));
        let modules = |it: Value| json!({"machine": {"kernel": {"modules": it}}});
        let quota = etcd(json!({"extraArgs": {"quota-backend-bytes": "8589934592"}}));
        let (wide, own) = (["192.0.2.0/24", "!192.0.2.10/32"], ["192.0.2.11/32"]);
        let (plain, tuned) = (
            json!({"name": "a"}),
            json!({"name": "a", "parameters": ["b"]}),
        );
        for (live, new, waits) in [
            (quota.clone(), quota.clone(), false),
            (etcd(json!({})), quota, true),
            (subnets(&wide), subnets(&own), false),
            (etcd(json!({})), subnets(&own), false),
            (subnets(&own), subnets(&wide), true),
            (subnets(&own), etcd(json!({})), true),
            (modules(json!([])), modules(json!([plain])), false),
            (modules(json!([plain])), modules(json!([tuned])), true),
            (modules(json!([plain])), json!({"machine": {}}), true),
        ] {
            let (live, new) = (live.to_string(), new.to_string());
            let found = waits_for_reboot(live.as_bytes(), new.as_bytes());
            assert_eq!(found, waits, "{live} to {new}");
        }
    }

    #[test]
    fn a_field_is_missing_unless_it_is_there_or_empty() {
        let derived = json!({"shutdownGracePeriod": "1m0s", "featureGates": {"A": true}});
        let missing = |wanted: Value| missing_field(&wanted, &derived);
        assert_eq!(missing(json!(null)), None);
        assert_eq!(
            missing(json!({"shutdownGracePeriod": "60s", "maxPods": 0})),
            None
        );
        assert_eq!(missing(json!({"maxPod": 250})).unwrap(), "maxPod");
        let gates = json!({"featureGates": {"A": true, "B": true}});
        assert_eq!(missing(gates).unwrap(), "featureGates.B");
    }
}
