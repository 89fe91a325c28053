//! What the user's patches set, so that butler's own settings can yield.

use serde_json::Value;

use super::documents;
use butler_spec::{Pool, Spec};

/// The last value that the pool's patches put at a JSON pointer, or below it.
pub fn setting(spec: &Spec, pool: &Pool, pointer: &str) -> Option<Value> {
    let key = pointer.rsplit('/').next()?;
    (mentioning(spec, pool, key))
        .filter_map(|document| set_by(&document, pointer).cloned())
        .next_back()
}

/// The documents of those patches that have this word in them, which saves parsing the rest.
pub fn mentioning<'a>(
    spec: &'a Spec,
    pool: &'a Pool,
    word: &'a str,
) -> impl DoubleEndedIterator<Item = Value> {
    let patches = spec.talos.patches.iter().chain(&pool.patches);
    (patches.filter(move |patch| patch.yaml.contains(word)))
        .flat_map(|patch| documents(&patch.yaml).unwrap_or_default())
}

fn set_by<'a>(document: &'a Value, pointer: &str) -> Option<&'a Value> {
    let Value::Array(operations) = document else {
        return document.pointer(pointer);
    };
    operations.iter().rev().find_map(|operation| {
        let (path, value) = (operation["path"].as_str()?, operation.get("value")?);
        match path.strip_prefix(pointer) {
            Some(below) => (below.is_empty() || below.starts_with('/')).then_some(value),
            None => value.pointer(pointer.strip_prefix(path)?),
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_kinds_of_patch_are_read() {
        let add = |path: &str, value: Value| json!([{"op": "add", "path": path, "value": value}]);
        for (patch, expected) in [
            (json!({"a": {"disk": 1}}), Some(1)),
            (json!({"a": {"disks": 1}}), None),
            (add("/a/disk", json!(2)), Some(2)),
            (add("/a", json!({"disk": 3})), Some(3)),
            (add("/a/disk/-", json!(4)), Some(4)),
            (add("/a/diskSelector", json!(5)), None),
            (json!([{"op": "remove", "path": "/a/disk"}]), None),
        ] {
            let found = set_by(&patch, "/a/disk").and_then(Value::as_u64);
            assert_eq!(found, expected, "{patch}");
        }
    }
}
