//! The objects that a Kustomization manages: how they are named, ordered and found.

use std::collections::HashMap;
use std::fmt;

use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::kubernetes::api::{self, Api, ApiError, if_found, segment};

/// Objects sort in the order in which they are applied.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    stage: Stage,
    namespace: String,
    name: String,
    group: String,
    kind: String,
    /// Last, and no part of the identity: an object stays the same under a new API version.
    version: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Definition,
    Content,
}

impl Entry {
    fn new(namespace: &str, name: &str, group: &str, kind: &str, version: &str) -> Self {
        Self {
            stage: match kind {
                "CustomResourceDefinition" | "Namespace" => Stage::Definition,
                _ => Stage::Content,
            },
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            group: group.to_owned(),
            kind: kind.to_owned(),
            version: version.to_owned(),
        }
    }

    pub fn of(manifest: &Value) -> Self {
        let text = |field| manifest.pointer(field).and_then(Value::as_str);
        let text = |field| text(field).unwrap_or_default();
        let api_version = text("/apiVersion");
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let (namespace, name) = (text("/metadata/namespace"), text("/metadata/name"));
        Self::new(namespace, name, group, text("/kind"), version)
    }

    /// The entries in a Kustomization's status.
    pub fn listed_in(status: &Value) -> Vec<Self> {
        let entries = status["inventory"]["entries"].as_array().into_iter();
        entries.flatten().filter_map(Self::parse).collect()
    }

    fn parse(entry: &Value) -> Option<Self> {
        let (namespace, rest) = entry["id"].as_str()?.split_once('_')?;
        let (rest, kind) = rest.rsplit_once('_')?;
        let (name, group) = rest.rsplit_once('_')?;
        let (name, version) = (name.replace("__", ":"), entry["v"].as_str()?);
        Some(Self::new(namespace, &name, group, kind, version))
    }

    /// Flux's key for the object, which has no room for the colons of RBAC names.
    pub fn id(&self) -> String {
        let name = self.name.replace(':', "__");
        format!("{}_{name}_{}_{}", self.namespace, self.group, self.kind)
    }

    pub fn to_status(&self) -> Value {
        json!({"id": self.id(), "v": self.version})
    }

    fn api_path(&self) -> String {
        match self.group.as_str() {
            "" => format!("/api/{}", segment(&self.version)),
            group => format!("/apis/{}/{}", segment(group), segment(&self.version)),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{}/{}", self.kind, self.name),
            namespace => write!(f, "{}/{namespace}/{}", self.kind, self.name),
        }
    }
}

#[derive(Default, Deserialize)]
struct Served {
    resources: Vec<ServedKind>,
}

#[derive(Deserialize)]
struct ServedKind {
    name: String,
    kind: String,
    namespaced: bool,
}

/// Remembers which kinds the API server has.
#[derive(Default)]
pub struct Discovery(HashMap<String, Served>);

impl Discovery {
    /// Where the object lives. A kind that the server does not have is "not found".
    pub async fn path(&mut self, api: &Api, entry: &Entry) -> api::Result<String> {
        let prefix = entry.api_path();
        if self.find(&prefix, entry).is_none() {
            let served = if_found(api.get(&prefix).await)?.unwrap_or_default();
            self.0.insert(prefix.clone(), served);
        }
        let refused = |code, message| Err(ApiError::Refused { code, message });
        let (namespace, name) = (segment(&entry.namespace), segment(&entry.name));
        match self.find(&prefix, entry) {
            None => refused(
                StatusCode::NOT_FOUND,
                format!("no matches for kind {:?} in {prefix}", entry.kind),
            ),
            Some(kind) if !kind.namespaced => Ok(format!("{prefix}/{}/{name}", kind.name)),
            Some(_) if entry.namespace.is_empty() => refused(
                StatusCode::BAD_REQUEST,
                "namespace not specified".to_owned(),
            ),
            Some(ServedKind { name: plural, .. }) => {
                Ok(format!("{prefix}/namespaces/{namespace}/{plural}/{name}"))
            }
        }
    }

    fn find(&self, prefix: &str, entry: &Entry) -> Option<&ServedKind> {
        let mut kinds = self.0.get(prefix)?.resources.iter();
        kinds.find(|served| served.kind == entry.kind && !served.name.contains('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(api_version: &str, kind: &str, metadata: Value) -> Entry {
        Entry::of(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}))
    }

    #[test]
    fn entries_survive_the_status() {
        let rbac = "rbac.authorization.k8s.io/v1";
        let entries = [
            entry("v1", "Secret", json!({"namespace": "a", "name": "b.c"})),
            entry(rbac, "ClusterRole", json!({"name": "system:my_role"})),
        ];
        assert_eq!(entries[0].id(), "a_b.c__Secret");
        let listed: Vec<_> = entries.iter().map(Entry::to_status).collect();
        let status = json!({"inventory": {"entries": listed}});
        assert_eq!(Entry::listed_in(&status), entries);
    }

    #[test]
    fn a_namespace_comes_before_what_it_holds() {
        let role = entry("rbac/v1", "ClusterRole", json!({"name": "a"}));
        assert!(entry("v1", "Namespace", json!({"name": "z"})) < role);
    }
}
