//! Where a misplaced key belongs.

use super::form::{Form, Place, Reader, Surroundings, fold};
use super::keys::FILE;
use super::schema::KEY_PATHS;
use super::yaml::{Entry, Node};

/// The one key of this name, if this file could have it there, and with this value.
pub fn home_of(
    entry: &Entry,
    found_in: &Place,
    root: &Node,
    around: Surroundings<'_>,
) -> Option<&'static str> {
    let is_named = |it: &&String| it.rsplit('.').next() == Some(entry.name());
    let mut homes = Vec::from_iter(KEY_PATHS.iter().filter(is_named));
    // Of the levels at which one setting can stand, only the usual one counts.
    for rare in [
        ".nodes[].",
        "machines.",
        ".cards[].",
        ".extraDisks[].",
        "pools[].",
    ] {
        if homes.iter().any(|it| !it.contains(rare)) {
            homes.retain(|it| !it.contains(rare));
        }
    }
    let mut homes = homes.into_iter();
    let home = homes.next().filter(|_| homes.next().is_none())?;
    let keys = Vec::from_iter(home.split('.').map(|it| it.trim_end_matches("[]")));
    let (_, blocks) = keys.split_last()?;
    // A block that the file does not have is most likely for another provider, or another purpose.
    let is_below = found_in.path != "provider" && home.starts_with(&format!("{}.", found_in.path));
    let is_in_reach = blocks.len() < 2 || is_below || has(root, blocks);
    (is_in_reach && takes(&keys, &entry.value, around)).then_some(home)
}

fn has(node: &Node, keys: &[&str]) -> bool {
    let Some((key, rest)) = keys.split_first() else {
        return true;
    };
    let is_key = |name: &str| fold(name) == fold(key);
    let mut entries = (node.items().iter()).flat_map(|it| it.entries().unwrap_or_default());
    entries.any(|it| is_key(it.name()) && has(&it.value, rest))
        || (rest.is_empty() && node.text().is_some_and(is_key))
}

/// Reads a file that has nothing else. Its blocks lie nowhere, and so does what they lack.
fn takes(keys: &[&str], value: &Node, around: Surroundings<'_>) -> bool {
    let nowhere = 0..0;
    let file = keys.iter().rfold(value.clone(), |value, key| {
        let key = Node::plain(key, &value.at);
        Node::map([Entry { key, value }], &nowhere)
    });
    let mut reader = Reader::new(around, "", &|_, _| None);
    FILE.read(&file, &Place::default(), &mut reader);
    (reader.report.errors.kept.iter()).all(|it| it.at == nowhere)
}
