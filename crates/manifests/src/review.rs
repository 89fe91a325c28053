//! Configs and values as they may be shown: without their secrets.
//!
//! Users put secrets anywhere in a patch, so this goes by the look of keys and values, and errs
//! towards hiding.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Map, Value};

const HIDDEN: &str = "<hidden>";

/// Everything under a key that contains one of these is hidden.
const TELLING_WORDS: [&str; 12] = [
    "auth", "cert", "content", "cred", "crt", "header", "key", "pass", "private", "psk", "secret",
    "token",
];
const TELLING_KEYS: [&str; 4] = ["env", "environment", "id", "identity"];

/// Their values are long and random, or their names telling, and they hold no secret.
const HARMLESS_KEYS: [&str; 2] = ["image", "certSANs"];

/// One setting that differs between two configs. Where it is secret, both sides are hidden.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub path: String,
    pub live: Option<Value>,
    pub wanted: Option<Value>,
}

pub fn without_secrets(document: &Value) -> Value {
    hide(document, false)
}

pub fn differences(live: &[Value], wanted: &[Value]) -> Vec<Difference> {
    let shown =
        |documents: &[Value]| settings(&documents.iter().map(without_secrets).collect::<Vec<_>>());
    let (mut shown_live, mut shown_wanted) = (shown(live), shown(wanted));
    let (live, wanted) = (settings(live), settings(wanted));
    let paths: BTreeSet<_> = live.keys().chain(wanted.keys()).collect();
    (paths.into_iter())
        .filter(|path| live.get(*path) != wanted.get(*path))
        .map(|path| Difference {
            live: shown_live.remove(path),
            wanted: shown_wanted.remove(path),
            path: path.clone(),
        })
        .collect()
}

fn hide(value: &Value, is_secret: bool) -> Value {
    match value {
        Value::Object(map) => (map.iter())
            .map(
                |(key, value)| match HARMLESS_KEYS.contains(&key.as_str()) && !is_secret {
                    true => (key.clone(), value.clone()),
                    false => (
                        key.clone(),
                        hide(value, is_secret || holds_secret(key, map)),
                    ),
                },
            )
            .collect(),
        Value::Array(items) => items.iter().map(|item| hide(item, is_secret)).collect(),
        Value::String(text) if is_secret || looks_secret(text) => HIDDEN.into(),
        Value::Number(_) if is_secret => HIDDEN.into(),
        plain => plain.clone(),
    }
}

/// In `{name: DB_PASSWORD, value: …}`, it is the name that tells.
fn holds_secret(key: &str, map: &Map<String, Value>) -> bool {
    let name = map.get("name").and_then(Value::as_str);
    is_telling(key) || (key == "value" && name.is_some_and(is_telling))
}

fn is_telling(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    TELLING_KEYS.contains(&key.as_str()) || TELLING_WORDS.iter().any(|word| key.contains(word))
}

fn looks_secret(text: &str) -> bool {
    let is_file = text.trim().contains('\n');
    let has_login = text.contains("://") && text.contains(['@', '?']);
    let is_setting = (text.rsplit_once(['=', ':'])).is_some_and(|(name, _)| is_telling(name));
    let is_random = |word: &str| {
        word.len() >= 32 || (word.len() >= 12 && word.contains(|c: char| c.is_ascii_digit()))
    };
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric());
    is_file || has_login || is_setting || words.any(is_random)
}

/// Each scalar by its path. That of any document but Talos's main one starts with its kind.
fn settings(documents: &[Value]) -> BTreeMap<String, Value> {
    let mut settings = BTreeMap::new();
    let mut seen = BTreeMap::<_, usize>::new();
    for document in documents {
        let kind = document["kind"].as_str().unwrap_or_default();
        let earlier = seen.entry(kind).or_default();
        let root = match *earlier {
            0 => kind.to_owned(),
            _ => format!("{kind}[{earlier}]"),
        };
        *earlier += 1;
        flatten(root, document, &mut settings);
    }
    settings
}

fn flatten(path: String, value: &Value, settings: &mut BTreeMap<String, Value>) {
    match value {
        Value::Object(map) if !map.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            for (key, value) in map {
                flatten(format!("{path}{dot}{key}"), value, settings);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                flatten(format!("{path}[{index}]"), item, settings);
            }
        }
        leaf => drop(settings.insert(path, leaf.clone())),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn secrets_are_hidden_wherever_users_put_them() {
        let document = json!({
            "registries": {"config": {"r.example": {"auth": {"username": "CANARY"}}}},
            "files": [{"content": "CANARY"}],
            "env": {"https_proxy": "CANARY"},
            "extraKernelArgs": ["oauth.client_secret=CANARY"],
            "endpoint": "https://user:CANARY@example.net",
            "apiUrl": "https://example.net/?join=CANARY",
            "vars": [{"name": "DB_PASSWORD", "value": "CANARY"}],
            "note": "CANARY8f3a9c1d77",
            "script": "one\nCANARY",
            "pinToken": 424242,
        });
        let shown = without_secrets(&document).to_string();
        assert!(
            !shown.contains("CANARY") && !shown.contains("424242"),
            "{shown}"
        );
    }

    #[test]
    fn what_a_reviewer_needs_stays() {
        let document = json!({
            "install": {"disk": "/dev/sda", "image": "f.example/ce4c980550dd2ab1b17b:v1.12.6"},
            "certSANs": ["192.0.2.10"],
            "endpoint": "https://192.0.2.10:6443",
            "nodeLabels": {"tier": "edge"},
            "rotateCertificates": true,
        });
        assert_eq!(without_secrets(&document), document);
    }

    #[test]
    fn a_changed_secret_shows_as_a_change_and_no_more() {
        let live = [
            json!({"a": 1, "token": "old", "same": 0}),
            json!({"kind": "K", "b": 1}),
        ];
        let wanted = [
            json!({"a": 2, "token": "new", "same": 0}),
            json!({"kind": "K"}),
        ];
        assert_eq!(
            json!(differences(&live, &wanted)),
            json!([
                {"path": "K.b", "live": 1, "wanted": null},
                {"path": "a", "live": 1, "wanted": 2},
                {"path": "token", "live": HIDDEN, "wanted": HIDDEN},
            ])
        );
    }
}
