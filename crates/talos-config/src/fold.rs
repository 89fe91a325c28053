//! Reading any document as the part of the main one that it stands for.

use serde_json::{Value, json};

use super::moved::{FLANNEL, INSTALL, KINDS, PRISM, PROXY, VOLUME};
use super::pointer::{CNI, INSTALL_DISK, INSTALL_DISK_SELECTOR};
use super::tree::{deletion, is_deletion, put};

/// Null for a kind that holds nothing which butler reads. A patch that deletes a document deletes
/// each of its settings.
pub fn fold(document: &Value) -> Value {
    let Some(kind) = document["kind"].as_str() else {
        return document.clone();
    };
    let mut main = Value::Null;
    let is_deleted = is_deletion(document);
    for (pointer, own) in KINDS
        .iter()
        .filter(|it| it.name == kind)
        .flat_map(|it| it.pointers())
    {
        if let Some(value) = is_deleted
            .then(deletion)
            .or_else(|| document.pointer(own).cloned())
        {
            put(&mut main, &pointer, value);
        }
    }
    if let Some((pointer, value)) = reshaped(kind, document, is_deleted) {
        put(&mut main, pointer, value);
    }
    main
}

/// The setting that a document of this kind has in another shape than the main one.
fn reshaped(kind: &str, document: &Value, is_deleted: bool) -> Option<(&'static str, Value)> {
    Some(match kind {
        FLANNEL if is_deleted => (CNI, json!("none")),
        FLANNEL => (CNI, json!("flannel")),
        PRISM => ("/machine/features/kubePrism/enabled", json!(!is_deleted)),
        PROXY => (
            "/cluster/proxy/disabled",
            json!(is_deleted || !document["enabled"].as_bool()?),
        ),
        INSTALL => {
            let expression = document
                .pointer("/provisioning/diskSelector/match")?
                .as_str()?;
            match named_disk(expression) {
                Some(disk) => (INSTALL_DISK, json!(disk)),
                None => (INSTALL_DISK_SELECTOR, json!({"match": expression})),
            }
        }
        VOLUME => {
            let pointer = match document["name"].as_str()? {
                "STATE" => "/machine/systemDiskEncryption/state",
                "EPHEMERAL" => "/machine/systemDiskEncryption/ephemeral",
                _ => return None,
            };
            (
                pointer,
                document
                    .get("encryption")
                    .filter(|it| !it.is_null())?
                    .clone(),
            )
        }
        _ => return None,
    })
}

/// The disk of a CEL expression that does no more than name one.
fn named_disk(expression: &str) -> Option<String> {
    let expression = expression.trim();
    let literal = (expression.strip_prefix("disk.dev_path == "))
        .or_else(|| expression.strip_suffix(" in disk.symlinks"))?;
    serde_json::from_str(literal).ok()
}
