//! Machine config patches. butler checks that they are YAML; talosctl judges what they say.

use serde_json::{Value as Json, json};

use super::FileKeys;
use crate::credential::{HAS_PLACEHOLDER, HIDDEN, SHOW_SECRETS};
use crate::excerpt::line_number;
use crate::form::{Form, Key, Place, Reader};
use crate::problem::{Problem, Problems, Report};
use crate::yaml::{self, Node};
use crate::{Layout, Patch, Spec, Version, limits};
use butler_model::Role;
use butler_talos_config::Patches;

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

/// One patch of the file.
pub struct Listed<'a> {
    pub place: &'a Place,
    pub patch: Patches<'a>,
    /// Unset for one that every node gets.
    pub role: Option<Role>,
    typed: &'a TypedPatch,
}

impl Listed<'_> {
    /// A patch that an earlier butler took must not keep its cluster from being run or destroyed.
    pub fn is_in(&self, recorded: Option<&Spec>) -> bool {
        recorded.is_some_and(|was| was.all_patches().has(&self.typed.yaml))
    }
}

/// Those under `talos`, and then each pool's.
pub fn listed(file: &FileKeys) -> impl Iterator<Item = Listed<'_>> {
    let of_pools = file
        .pools
        .items()
        .map(|(_, pool)| (pool.role.value(), &pool.patches));
    let lists = file
        .talos
        .get()
        .map(|it| (None, &it.patches))
        .into_iter()
        .chain(of_pools);
    lists.flat_map(|(role, list)| {
        list.items().map(move |(place, typed)| Listed {
            place,
            patch: Patches::from_iter([typed.yaml.as_str()]),
            role,
            typed,
        })
    })
}

/// Whether they are written for the layout that Talos had before 1.14.
pub fn need_main_document(file: &FileKeys) -> bool {
    Patches::from_iter(listed(file).map(|it| it.typed.yaml.as_str())).need_main_document()
}

pub fn check(file: &FileKeys, format: Version, report: &mut Report) {
    let talos = file.talos.keys();
    if Layout::of(format) == Layout::Single
        || talos.version.is_faulty()
        || talos.config_version.is_faulty()
    {
        return;
    }
    for Listed { place, .. } in listed(file).filter(|it| it.typed.is_json_patch) {
        let Version { major, minor, .. } = format;
        let what = format!("is a JSON patch, which talosctl refuses for Talos {major}.{minor}");
        let fix = "write the part of the config to merge, with `$patch: delete` to remove a key";
        report.error(
            place
                .problem(&what, fix)
                .provisional_if(talos.config_version.is_unset()),
        );
    }
}
