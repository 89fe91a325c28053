//! What a series of patches sets, in either layout and as either kind of patch.

use std::borrow::Cow;

use ipnet::Ipv4Net;
use serde_json::Value;

use super::fold::fold;
use super::moved::{INSTALL, KINDS, REPLACED, VOLUME};
use super::tree::{below, ipv4_range, is_deletion};
use super::yaml;

/// Their texts, in the order in which they are applied.
#[derive(Default)]
pub struct Patches<'a>(Vec<Cow<'a, str>>);

impl<'a, T: Into<Cow<'a, str>>> FromIterator<T> for Patches<'a> {
    fn from_iter<I: IntoIterator<Item = T>>(texts: I) -> Self {
        Self(texts.into_iter().map(Into::into).collect())
    }
}

impl Patches<'_> {
    /// The last of [`Self::settings`].
    pub fn setting(&self, pointer: &str) -> Option<Value> {
        self.settings(pointer).pop()
    }

    /// Each value that a patch puts at a pointer, or that a JSON patch puts below it.
    pub fn settings(&self, pointer: &str) -> Vec<Value> {
        let key = pointer.rsplit("~1").flat_map(|it| it.rsplit('/')).take(1);
        let kinds = KINDS.iter().map(|it| it.name).chain([VOLUME]);
        let documents = self.mentioning(key.chain(kinds));
        documents
            .flat_map(|it| set_by(&fold(&it), pointer))
            .collect()
    }

    pub fn text(&self, pointer: &str) -> Option<String> {
        Some(self.setting(pointer)?.as_str()?.to_owned())
    }

    /// The IPv4 range of a list of ranges, which each patch replaces.
    pub fn subnet(&self, pointer: &str) -> Option<Ipv4Net> {
        self.settings(pointer).iter().rev().find_map(ipv4_range)
    }

    /// Whether a JSON patch sets it, which may count on what was there before.
    pub fn operate_on(&self, pointer: &str) -> bool {
        self.mentioning(["path"])
            .any(|it| it.is_array() && !set_by(&it, pointer).is_empty())
    }

    /// The items that they add to a list.
    pub fn items(&self, pointer: &str) -> Vec<Value> {
        let added = |setting| match setting {
            Value::Array(items) => items,
            one => vec![one],
        };
        self.settings(pointer).into_iter().flat_map(added).collect()
    }

    /// Whether one of them takes the setting away, alone or with all around it, or fills it from
    /// elsewhere in the config.
    pub fn removes(&self, pointer: &str) -> bool {
        let ancestors = || {
            pointer
                .match_indices('/')
                .map(|(at, _)| &pointer[..at])
                .chain([pointer])
        };
        let disturbs = |operation: &Value| {
            let reaches = |key: &str| ancestors().any(|it| operation[key] == it);
            match operation["op"].as_str() {
                Some("remove" | "copy") => reaches("path"),
                Some("move") => reaches("path") || reaches("from"),
                _ => false,
            }
        };
        self.mentioning(["$patch", "path"])
            .any(|document| match fold(&document) {
                Value::Array(operations) => operations.iter().any(disturbs),
                main => ancestors()
                    .filter_map(|it| main.pointer(it))
                    .any(is_deletion),
            })
    }

    /// Their documents of these kinds.
    pub fn documents(&self, kinds: &[&str]) -> Vec<Value> {
        let is_wanted = |document: &Value| kinds.iter().any(|it| document["kind"] == *it);
        self.mentioning(kinds.iter().copied())
            .filter(is_wanted)
            .collect()
    }

    /// Whether they can be applied only to the layout that Talos had before 1.14.
    pub fn need_main_document(&self) -> bool {
        let is_replaced = |it: Value| REPLACED.iter().any(|pointer| it.pointer(pointer).is_some());
        let mut replacing = Vec::from_iter(KINDS.iter().map(|it| it.name));
        replacing.retain(|it| it.starts_with("Kube") || *it == INSTALL);
        self.mentioning(["machine", "cluster"]).any(is_replaced)
            && self.documents(&replacing).is_empty()
    }

    /// The documents of the patches that have one of these words, which saves parsing the rest.
    fn mentioning<'w>(
        &self,
        words: impl IntoIterator<Item = &'w str>,
    ) -> impl Iterator<Item = Value> {
        let words = Vec::from_iter(words);
        let texts = self
            .0
            .iter()
            .filter(move |text| words.iter().any(|it| text.contains(it)));
        texts.flat_map(|text| yaml::documents(text).unwrap_or_default())
    }
}

fn set_by(document: &Value, pointer: &str) -> Vec<Value> {
    let Value::Array(operations) = document else {
        return Vec::from_iter(document.pointer(pointer).cloned());
    };
    let set = |operation: &Value| {
        let (path, value) = (operation["path"].as_str()?, operation.get("value")?);
        match below(path, pointer) {
            Some(_) => Some(value.clone()),
            None => value.pointer(below(pointer, path)?).cloned(),
        }
    };
    operations.iter().filter_map(set).collect()
}
