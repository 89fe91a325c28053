//! What the declared keys add up to.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::{Value as Json, json};

use super::form::{Block, fold};
use super::keys::FileKeys;

/// Every key, as in `pools[].memory`.
pub static KEY_PATHS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let mut paths = BTreeSet::new();
    collect_paths(&schema(), "", &mut paths);
    paths.into_iter().collect()
});

/// A JSON Schema of butler.yaml, for editors.
pub fn schema() -> Json {
    let mut schema = FileKeys::schema();
    if let Json::Object(root) = &mut schema {
        root.insert(
            "$schema".into(),
            "http://json-schema.org/draft-07/schema#".into(),
        );
        root.insert("title".into(), "butler.yaml".into());
        root.insert("patternProperties".into(), json!({"^x-": {}}));
    }
    schema
}

fn collect_paths(schema: &Json, path: &str, paths: &mut BTreeSet<String>) {
    let forms = schema.get("anyOf").and_then(Json::as_array);
    let forms = forms.map_or(&[][..], Vec::as_slice);
    match forms.iter().find_map(|form| form.get("items")) {
        Some(item) => collect_paths(item, &format!("{path}[]"), paths),
        None => forms
            .iter()
            .for_each(|form| collect_paths(form, path, paths)),
    }
    let keys = schema.get("properties").and_then(Json::as_object);
    for (name, key) in keys.into_iter().flatten() {
        let path = format!("{path}.{name}").trim_start_matches('.').to_owned();
        collect_paths(key, &path, paths);
        paths.insert(path);
    }
}

/// Whether `name` is a key of ours that never holds a credential.
pub fn is_harmless(name: &str) -> bool {
    let name = fold(name);
    let mut keys = KEY_PATHS.iter().filter_map(|path| path.rsplit('.').next());
    let secret = [
        "token",
        "password",
        "secret",
        "key",
        "env",
        "identity",
        "recipients",
    ];
    !secret.iter().any(|word| name.contains(word))
        && keys.any(|key| key.eq_ignore_ascii_case(&name))
}
