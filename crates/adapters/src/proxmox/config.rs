//! A VM's configuration, and the property strings in it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::Deserialize;
use serde_json::Value;

/// Every value is text, since releases differ in which they send as numbers.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, Value>")]
pub struct Config(BTreeMap<String, String>);

/// As in `tank:vm-100-disk-1,discard=on`. Proxmox replaces one whole, so an edit has to keep the rest.
#[derive(Clone, Debug, PartialEq)]
pub struct Properties(Vec<String>);

impl Config {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Empty if it is unset.
    pub fn text(&self, key: &str) -> &str {
        self.get(key).unwrap_or_default()
    }

    pub fn number<N: FromStr>(&self, key: &str) -> Option<N> {
        self.get(key)?.parse().ok()
    }

    pub fn properties(&self, key: &str) -> Option<Properties> {
        self.get(key).map(Properties::new)
    }

    /// `net0`, `net1` and so on, by their numbers.
    pub fn numbered(&self, kind: &str) -> BTreeMap<usize, Properties> {
        let device = |(key, value): (&str, &str)| {
            let number = key.strip_prefix(kind)?.parse().ok()?;
            Some((number, Properties::new(value)))
        };
        self.iter().filter_map(device).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn set(&mut self, key: impl Into<String>, value: impl ToString) {
        self.0.insert(key.into(), value.to_string());
    }

    pub fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }

    /// The parameters of a call that turns `old` into this.
    pub fn changes_from(&self, old: &Self) -> Vec<(String, String)> {
        let changed = self.iter().filter(|(key, it)| old.get(key) != Some(*it));
        let mut changes = Vec::from_iter(changed.map(|(key, it)| (key.into(), it.into())));
        let gone = Vec::from_iter(
            old.iter()
                .map(|it| it.0)
                .filter(|it| self.get(it).is_none()),
        );
        if !gone.is_empty() {
            changes.push(("delete".into(), gone.join(",")));
        }
        changes
    }
}

impl From<BTreeMap<String, Value>> for Config {
    fn from(settings: BTreeMap<String, Value>) -> Self {
        let text = |(key, value)| match value {
            Value::String(text) => (key, text),
            Value::Bool(flag) => (key, u8::from(flag).to_string()),
            other => (key, other.to_string()),
        };
        Self(settings.into_iter().map(text).collect())
    }
}

impl Properties {
    pub fn new(text: &str) -> Self {
        let parts = text.split(',').filter(|it| !it.is_empty());
        Self(parts.map(str::to_owned).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|it| it.split_once('='))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.iter().find(|it| it.0 == name).map(|it| it.1)
    }

    /// The one property whose name may be left out.
    pub fn main(&self, name: &str) -> Option<&str> {
        let bare = self.0.iter().find(|it| !it.contains('='));
        self.get(name).or(bare.map(String::as_str))
    }

    /// `None` takes the property out.
    pub fn with(mut self, name: &str, value: Option<impl fmt::Display>) -> Self {
        self.0.retain(|it| it.split('=').next() != Some(name));
        self.0.extend(value.map(|it| format!("{name}={it}")));
        self
    }
}

impl fmt::Display for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(","))
    }
}
