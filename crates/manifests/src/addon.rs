//! The objects that an add-on stands for.

use serde_json::{Value, json};

use super::{documents, merge};
use butler_model::{AddonIntent, Digest};
use butler_spec::{Addon, Source, Spec, text, tiers};

/// On each object, with the add-on's name as its value.
pub const OWNER_LABEL: &str = "butler-addon";

/// On a namespace that butler has created. Several add-ons may share it.
pub const MADE_LABEL: &str = "butler-made";

pub fn intent(spec: &Spec, addon: &Addon, content: Digest) -> AddonIntent {
    let (source, values) = match &addon.source {
        Source::Chart(helm) => (json!([helm.chart, helm.version]), json!(helm.values)),
        other => (json!(other), Value::Null),
    };
    let mut tiers = spec.addons.iter().zip(tiers(&spec.addons));
    AddonIntent {
        source: Digest::of(json!([source, addon.sha256]).to_string()),
        content,
        settings: Digest::of(json!([addon.namespace, addon.pod_security, values]).to_string()),
        release: addon.release().cloned(),
        tier: tiers
            .find_map(|(it, tier)| tier.filter(|_| it.name == addon.name))
            .unwrap_or(0),
    }
}

/// The objects in a YAML stream, with its lists unpacked. The error continues a sentence about it.
pub fn manifests(yaml: &str) -> Result<Vec<Value>, String> {
    let mut objects = Vec::new();
    for mut document in documents(yaml.trim_start_matches('\u{feff}'))? {
        let is_list = document["kind"]
            .as_str()
            .is_some_and(|it| it.ends_with("List"));
        match document.get_mut("items").filter(|_| is_list) {
            Some(Value::Array(items)) => objects.append(items),
            _ => objects.push(document),
        }
    }
    Ok(objects)
}

/// Those in `yaml`, and the add-on's namespace. The error continues a sentence about the text.
pub fn objects(addon: &Addon, yaml: &[u8]) -> Result<Vec<Value>, String> {
    let mut objects = manifests(&text::decode(yaml).map_err(|why| format!("it {why}"))?)?;
    if let Some(at) = objects.iter().position(|it| !is_whole(it)) {
        return Err(format!(
            "its object number {} lacks `apiVersion`, `kind` or `metadata.name`",
            at + 1
        ));
    }
    if objects.is_empty() && addon.release().is_none() {
        return Err("it holds no object".into());
    }
    objects.iter_mut().for_each(drop_placeholders);
    if let Some(name) = &addon.namespace {
        let mut namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        if let Some(level) = addon.pod_security {
            namespace["metadata"]["labels"] = json!({"pod-security.kubernetes.io/enforce": level});
        }
        match objects
            .iter_mut()
            .find(|it| is_namespace(it) && it["metadata"]["name"] == *name)
        {
            Some(listed) => merge(listed, &namespace),
            None => objects.insert(0, namespace),
        }
    }
    Ok(objects)
}

/// Controllers fill these in, and applying them would empty them again.
fn drop_placeholders(object: &mut Value) {
    fn drop_empty_bundle(holder: Option<&mut Value>) {
        if let Some(Value::Object(holder)) = holder {
            // Nothing, a line end, or the two characters `\n`.
            let is_empty = |it: &Value| matches!(it.as_str(), None | Some("" | "Cg==" | "XG4="));
            holder.retain(|key, value| key != "caBundle" || !is_empty(value));
        }
    }
    if let Some(role) = object
        .as_object_mut()
        .filter(|it| it.contains_key("aggregationRule"))
    {
        role.remove("rules");
    }
    drop_empty_bundle(object.pointer_mut("/spec/conversion/webhook/clientConfig"));
    if object["kind"] == "APIService" {
        drop_empty_bundle(object.get_mut("spec"));
    }
    if let Some(Value::Array(webhooks)) = object.get_mut("webhooks") {
        (webhooks.iter_mut()).for_each(|it| drop_empty_bundle(it.get_mut("clientConfig")));
    }
}

pub fn is_whole(object: &Value) -> bool {
    let fields = [
        &object["apiVersion"],
        &object["kind"],
        &object["metadata"]["name"],
    ];
    fields
        .iter()
        .all(|it| it.as_str().is_some_and(|it| !it.is_empty()))
}

pub fn is_namespace(object: &Value) -> bool {
    object["apiVersion"] == "v1" && object["kind"] == "Namespace"
}

pub fn is_definition(object: &Value) -> bool {
    object["kind"] == "CustomResourceDefinition"
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(yaml: &str) -> Result<Vec<Value>, String> {
        let addon = json!({"name": "a", "manifest": "/a.yaml", "namespace": "n", "podSecurity": "baseline"});
        objects(&serde_json::from_value(addon).unwrap(), yaml.as_bytes())
    }

    #[test]
    fn manifests_are_read_as_kubectl_reads_them() {
        let objects = read(
            "\u{feff}---\r\n# nothing\r\n---\r
{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Namespace, metadata: {name: 'n', labels: {a: b}}}]}
---
{apiVersion: v1, kind: Pod, metadata: {name: p}, mode: 0644, text: '0644'}",
        )
        .unwrap();
        let labels = json!({"a": "b", "pod-security.kubernetes.io/enforce": "baseline"});
        assert_eq!(objects[0]["metadata"]["labels"], labels);
        assert_eq!(
            (&objects[1]["mode"], &objects[1]["text"]),
            (&json!(420), &json!("0644"))
        );
        assert_eq!(objects.len(), 2);
    }

    #[test]
    fn what_is_no_manifest_is_refused_without_being_quoted() {
        for (yaml, cause) in [
            ("", "no object"),
            ("<html>hunter2</html>", "object number 1"),
            (
                "{apiVersion: v1, kind: Secret, metadata: hunter2}",
                "metadata.name",
            ),
            ("a: [hunter2", "not valid YAML"),
        ] {
            let error = read(yaml).unwrap_err();
            assert!(
                error.contains(cause) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }

    #[test]
    fn what_controllers_fill_in_is_left_out() {
        let objects = read(
            "{apiVersion: v1, kind: Role, metadata: {name: a}, aggregationRule: {}, rules: [], \
             webhooks: [{clientConfig: {caBundle: Cg==}}, {clientConfig: {caBundle: real}}]}",
        );
        let object = &objects.unwrap()[1];
        let webhooks = json!([{"clientConfig": {}}, {"clientConfig": {"caBundle": "real"}}]);
        assert_eq!(
            (object.get("rules"), &object["webhooks"]),
            (None, &webhooks)
        );
        for empty in ["null", "''", "Cg==", "XG4="] {
            let service = "apiVersion: a/v1, kind: APIService, metadata: {name: a}";
            let objects = read(&format!("{{{service}, spec: {{caBundle: {empty}}}}}"));
            assert_eq!(objects.unwrap()[1]["spec"], json!({}), "{empty}");
        }
    }
}
