//! How far a change of config has come into force.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;

use super::connection::{Connection, Failure, Stored};
use butler_ports::{ConfigChanges, PortError, Result};
use butler_talos_api::control_plane::{
    ApiServerConfig, ControllerManagerConfig, FINAL, SchedulerConfig,
};
use butler_talos_api::cosi::{MachineConfig, Singleton};
use butler_talos_api::kubelet::KubeletSpec;
use butler_talos_config::Settings;

pub async fn observe(node: &Connection) -> Result<ConfigChanges, Failure> {
    let config = node.stored::<MachineConfig>().await?;
    let Some(changed) = changed_at(&config) else {
        return Ok(ConfigChanges::default());
    };
    let (kubelet, (api_server, manager, scheduler)) = tokio::try_join!(
        node.optional::<KubeletSpec>(KubeletSpec::ID),
        static_pod_sources(node)
    )?;
    let static_pods = [
        api_server.as_ref().and_then(changed_at),
        manager.as_ref().and_then(changed_at),
        scheduler.as_ref().and_then(changed_at),
    ];
    let wanted = Settings::parse(&String::from_utf8_lossy(&config.spec.yaml_marshalled));
    let derived = (kubelet.as_ref()).and_then(|it| serde_saphyr::from_str::<Value>(&it.yaml).ok());
    Ok(ConfigChanges {
        config: Some(changed),
        kubelet: (kubelet.as_ref().and_then(changed_at)).filter(|time| *time >= changed),
        static_pods: static_pods.into_iter().flatten().max(),
        unapplied: derived.and_then(|derived| {
            missing_field(
                wanted.get("/machine/kubelet/extraConfig"),
                &derived["config"],
            )
        }),
    })
}

/// What each enabled component's Pod is annotated with, once it runs the present config.
pub async fn control_plane_revisions(node: &Connection) -> Result<BTreeMap<String, String>> {
    // One that Talos has not made yet must not pass for disabled.
    let (Some(api_server), Some(manager), Some(scheduler)) = static_pod_sources(node).await? else {
        let text = format!("{} has no settings for a control plane yet", node.address);
        return Err(PortError::Unavailable(text));
    };
    let components = [
        (ApiServerConfig::ID, true, api_server.metadata),
        (
            ControllerManagerConfig::ID,
            manager.spec.enabled,
            manager.metadata,
        ),
        (
            SchedulerConfig::ID,
            scheduler.spec.enabled,
            scheduler.metadata,
        ),
    ];
    let enabled = components.into_iter().filter(|&(_, enabled, _)| enabled);
    Ok(enabled
        .map(|(id, _, metadata)| (id.to_owned(), metadata.version))
        .collect())
}

type Source<K> = Option<Stored<K>>;

async fn static_pod_sources(
    node: &Connection,
) -> Result<
    (
        Source<ApiServerConfig>,
        Source<ControllerManagerConfig>,
        Source<SchedulerConfig>,
    ),
    Failure,
> {
    async fn source<K: Singleton>(node: &Connection) -> Result<Source<K>, Failure> {
        match node.optional(&format!("{FINAL}{}", K::ID)).await? {
            None => node.optional(K::ID).await,
            found => Ok(found),
        }
    }
    tokio::try_join!(source(node), source(node), source(node))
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
