//! What the spec means for Talos, kube-vip, the CNI and Flux, as data. Pure.

pub mod addon;
pub mod certificates;
pub mod cni;
pub mod config_view;
pub mod edition;
mod emulation;
pub mod endpoint;
pub mod erasure;
pub mod flux;
pub mod host_network;
pub mod info;
mod install_disk;
pub mod issuer;
pub mod kube_vip;
pub mod kubeconfig;
pub mod machine_config;
pub mod node_addresses;
pub mod node_marks;
mod options;
pub mod ovn_exit;
mod patches;
pub mod review;
pub mod serving;
pub mod talos_release;

use serde_json::Value;

/// The documents of a YAML stream, without the empty ones. The error gives only a position,
/// because the text may hold keys.
pub fn documents(yaml: &str) -> Result<Vec<Value>, String> {
    /// Operators' definitions run to megabytes.
    const MOST_NODES: usize = 5_000_000;
    let mut options = serde_saphyr::Options::default();
    // As Kubernetes reads `defaultMode: 0644`.
    options.legacy_octal_numbers = true;
    if let Some(budget) = &mut options.budget {
        (budget.max_nodes, budget.max_events) = (MOST_NODES, 2 * MOST_NODES);
        budget.max_documents = 10_000;
    }
    let parsed = serde_saphyr::from_slice_multiple_with_options(yaml.as_bytes(), options);
    let mut documents: Vec<Value> = parsed.map_err(|error| match error.location() {
        Some(at) => format!("it is not valid YAML at line {}", at.line()),
        None => "it is not valid YAML".to_owned(),
    })?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// The first document of a YAML stream, or null if there is none to be had.
pub fn first_document(yaml: &str) -> Value {
    (documents(yaml).ok())
        .and_then(|documents| documents.into_iter().next())
        .unwrap_or_default()
}

/// The release that an image's tag names.
pub fn release_of(image: &str) -> Option<butler_model::Version> {
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    tag.parse().ok()
}

/// Whether `live` says all that `wanted` says. What a server or a user has added does not count
/// as a difference.
pub fn covers(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (Value::Object(live), Value::Object(wanted)) => wanted
            .iter()
            .all(|(key, wanted)| live.get(key).is_some_and(|live| covers(live, wanted))),
        (Value::Array(live), Value::Array(wanted)) => wanted
            .iter()
            .all(|wanted| live.iter().any(|live| covers(live, wanted))),
        _ => live == wanted,
    }
}

/// Lays `overlay` over `base` as Helm does with values: maps merge, and anything else replaces.
pub fn merge(base: &mut Value, overlay: &Value) {
    match (base, overlay) {
        (Value::Object(base), Value::Object(overlay)) => {
            for (key, value) in overlay {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, overlay) => *base = overlay.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn additions_are_no_drift_but_changes_are() {
        let wanted = json!({"env": [{"name": "a", "value": "1"}]});
        let added = json!({"env": [{"name": "b"}, {"name": "a", "value": "1"}], "status": {}});
        assert!(covers(&added, &wanted));
        assert!(!covers(
            &json!({"env": [{"name": "a", "value": "2"}]}),
            &wanted
        ));
        assert!(!covers(&json!({}), &wanted));
    }

    #[test]
    fn maps_merge_and_lists_replace() {
        let mut base = json!({"ipv4": {"a": 1, "b": 2}, "list": [1]});
        merge(&mut base, &json!({"ipv4": {"b": 3}, "list": [2]}));
        assert_eq!(base, json!({"ipv4": {"a": 1, "b": 3}, "list": [2]}));
    }

    #[test]
    fn a_yaml_error_does_not_quote_the_text() {
        let error = documents("key: hunter2\n  token: [hunter2\n").unwrap_err();
        assert!(
            error.contains("line") && !error.contains("hunter2"),
            "{error}"
        );
    }
}
