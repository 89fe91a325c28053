//! Editing a document by JSON pointers.

use ipnet::Ipv4Net;
use serde_json::{Value, json};

/// What a patch puts in the place of a key to remove it.
pub fn deletion() -> Value {
    json!({"$patch": "delete"})
}

pub fn is_deletion(value: &Value) -> bool {
    value["$patch"] == "delete"
}

/// A list's items. Anything else has none.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

/// The IPv4 one among a list of ranges, or a range alone.
pub fn ipv4_range(setting: &Value) -> Option<Ipv4Net> {
    let mut ranges = items(setting).chain([setting]);
    Some(
        ranges
            .find_map(|it| it.as_str()?.parse::<Ipv4Net>().ok())?
            .trunc(),
    )
}

/// Sets a value, and makes the maps that lead to it.
pub fn put(tree: &mut Value, pointer: &str, value: Value) {
    let slot = pointer.split('/').skip(1).fold(tree, |parent, key| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[unescaped(key)]
    });
    *slot = value;
}

/// Removes a value, and the maps that are empty without it.
pub fn take(tree: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, key) = pointer.rsplit_once('/')?;
    let siblings = tree.pointer_mut(parent)?.as_object_mut()?;
    let value = siblings.remove(&unescaped(key))?;
    if siblings.is_empty() {
        take(tree, parent);
    }
    Some(value)
}

/// The rest of `pointer`, if it is `ancestor` or lies below that.
pub fn below<'a>(pointer: &'a str, ancestor: &str) -> Option<&'a str> {
    (pointer.strip_prefix(ancestor)).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn unescaped(key: &str) -> String {
    key.replace("~1", "/").replace("~0", "~")
}
