//! Machine config patches. butler checks that they are YAML; talosctl judges what they say.

use serde_json::{Value as Json, json};

use super::FileKeys;
use crate::credential::{HAS_PLACEHOLDER, HIDDEN, SHOW_SECRETS};
use crate::excerpt::line_number;
use crate::form::{Form, Key, Place, Reader};
use crate::problem::{Problem, Problems, Report};
use crate::talos_release::Release;
use crate::yaml::{self, Node};
use crate::{Patch, Version, limits};

#[derive(Clone)]
pub struct TypedPatch {
    /// As typed. Unset for an inline patch.
    path: Option<String>,
    yaml: String,
    /// A list of RFC 6902 operations, not a config to merge.
    is_json_patch: bool,
}

/// A map, a block of YAML text, or the path of a file.
pub struct PatchForm;

impl Form for PatchForm {
    type Value = TypedPatch;

    fn read(&self, node: &Node, place: &Place, reader: &mut Reader<'_>) -> Option<TypedPatch> {
        match node.text() {
            Some(text) if text.contains(['\n', '{']) || text.contains(": ") => {
                from_text(text.as_bytes(), None, place, reader)
            }
            Some(path) => {
                reader.exposure.show(&node.at, path);
                // talosctl marks a path with `@`.
                from_file(path.trim().trim_start_matches('@'), place, reader)
            }
            None if is_operation(node) => {
                let fix = "put the operations in a list of their own, as in `- [{op: add, …}]`";
                reader.refuse(place, "is a lone JSON patch operation", fix)
            }
            None => {
                let documents = std::slice::from_ref(node);
                from_documents(documents, node.to_yaml(), None, place, reader)
            }
        }
    }

    fn schema(&self) -> Json {
        json!({"type": ["object", "string", "array"]})
    }

    fn example(&self) -> String {
        "{machine: {time: {servers: [time.example.net]}}}".into()
    }
}

fn from_file(path: &str, place: &Place, reader: &mut Reader<'_>) -> Option<TypedPatch> {
    if reader.patch_bytes > limits::TEXT_BYTES {
        return None;
    }
    let located = reader.locate(path, place)?;
    let bytes = match (reader.around.read)(&located) {
        Ok(bytes) => bytes,
        Err(error) => {
            let fix = "correct the path, which starts from this file's folder";
            return reader.refuse(place, &format!("cannot be read: {error}"), fix);
        }
    };
    reader.patch_bytes += bytes.len();
    if reader.patch_bytes > limits::TEXT_BYTES {
        let what = format!(
            "brings the patch files to more than {} MiB",
            limits::TEXT_BYTES >> 20
        );
        return reader.refuse(
            place,
            &what,
            "list a patch that all pools share once, under `talos`",
        );
    }
    from_text(&bytes, Some(path), place, reader)
}

fn from_text(
    bytes: &[u8],
    path: Option<&str>,
    place: &Place,
    reader: &mut Reader<'_>,
) -> Option<TypedPatch> {
    let mut errors = Problems::default();
    let yaml::Parsed { text, documents } = yaml::load(bytes, &mut errors);
    match documents {
        Ok(documents) if errors.is_empty() => {
            return from_documents(&documents, text, path, place, reader);
        }
        Ok(_) => {}
        Err(problem) => errors.push(problem),
    }
    for Problem { at, what, fix, .. } in errors.kept {
        let (line, source) = (line_number(&text, at.start), path.unwrap_or("its text"));
        let what = format!("has a mistake on line {line} of {source}: {what}");
        reader.report.error(place.problem(&what, fix));
    }
    None
}

fn from_documents(
    documents: &[Node],
    yaml: String,
    path: Option<&str>,
    place: &Place,
    reader: &mut Reader<'_>,
) -> Option<TypedPatch> {
    if documents
        .iter()
        .any(|it| Node::to_json(it).to_string().contains(HIDDEN))
    {
        return reader.refuse(place, HAS_PLACEHOLDER, SHOW_SECRETS);
    }
    let has_keys = |node: &Node| node.entries().is_some_and(|entries| !entries.is_empty());
    let is_json_patch = match documents {
        [] => return reader.refuse(place, "is empty", "remove it from the list"),
        [list] if list.is_list() && list.items().iter().all(is_operation) => true,
        _ if documents.iter().all(has_keys) => false,
        _ => {
            let fix = format!(
                "write part of a machine config, like `{}`",
                PatchForm.example()
            );
            return reader.refuse(place, "is not a machine config patch", fix);
        }
    };
    Some(TypedPatch {
        path: path.map(String::from),
        yaml,
        is_json_patch,
    })
}

fn is_operation(node: &Node) -> bool {
    let entries = node.entries().unwrap_or_default();
    entries.iter().any(|entry| entry.name() == "op")
}

/// `owner` names the list in a way that does not depend on the order of the file.
pub fn resolve(patches: &Key<Vec<Key<TypedPatch>>>, owner: &str) -> Vec<Patch> {
    let patch = |(index, typed): (usize, TypedPatch)| Patch {
        origin: typed
            .path
            .unwrap_or_else(|| format!("{owner}.patches[{index}]")),
        yaml: typed.yaml,
    };
    patches
        .values()
        .into_iter()
        .enumerate()
        .map(patch)
        .collect()
}

pub fn check(file: &FileKeys, config_version: Version, report: &mut Report) {
    let talos = file.talos.keys();
    let Some(release) = Release::of(config_version) else {
        return;
    };
    if release.takes_json_patches() || talos.version.is_faulty() || talos.config_version.is_faulty()
    {
        return;
    }
    let of_pools = file
        .pools
        .items()
        .flat_map(|(_, pool)| pool.patches.items());
    for (place, patch) in talos.patches.items().chain(of_pools) {
        if patch.is_json_patch {
            let what = format!(
                "is a JSON patch, which talosctl refuses for Talos {}",
                release.name()
            );
            let fix =
                "write the part of the config to merge, with `$patch: delete` to remove a key";
            report.error(
                place
                    .problem(&what, fix)
                    .provisional_if(talos.config_version.is_unset()),
            );
        }
    }
}
