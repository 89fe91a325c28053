//! The files that an entry of `patches` stands for: one, a folder's, or those that match a glob.

use std::path::Path;

use crate::form::{Place, Reader};
use crate::limits;

/// Of the files in a folder that are patches.
const EXTENSIONS: [&str; 4] = ["yaml", "yml", "json", "j2"];

/// Each file's path, as it would be typed, and its bytes.
pub fn read(typed: &str, place: &Place, reader: &mut Reader<'_>) -> Option<Vec<(String, Vec<u8>)>> {
    if reader.patch_bytes > limits::TEXT_BYTES {
        return None;
    }
    let path = reader.locate(typed, place)?;
    let error = match (reader.around.read)(&path) {
        Ok(bytes) => return Some(vec![(typed.to_owned(), counted(bytes, place, reader)?)]),
        Err(error) => error,
    };
    let wildcard = typed.find(['*', '?', '[']);
    let (folder, glob) = match wildcard {
        Some(at) => typed.split_at(typed[..at].rfind('/').map_or(0, |it| it + 1)),
        None => (typed, "*"),
    };
    let is_patch = |name: &String| {
        let extension = Path::new(name).extension().unwrap_or_default();
        wildcard.is_some()
            || EXTENSIONS
                .iter()
                .any(|it| extension.eq_ignore_ascii_case(it))
    };
    let fix = "correct the path, which starts from this file's folder";
    let base = reader.locate(folder, place)?;
    let names = match (reader.around.find)(&base, glob) {
        Ok(names) => Vec::from_iter(names.into_iter().filter(is_patch)),
        Err(unlisted) => {
            let why = if wildcard.is_some() { unlisted } else { error };
            return reader.refuse(place, &format!("cannot be read: {why}"), fix);
        }
    };
    if names.is_empty() {
        let what = match wildcard {
            Some(_) => "matches no file",
            None => "is a folder with no .yaml, .yml, .json or .j2 file",
        };
        return reader.refuse(place, what, fix);
    }
    let join = |name: String| Path::new(folder).join(name).to_string_lossy().into_owned();
    (names.into_iter().map(join))
        .map(|it| read_one(it, place, reader))
        .collect()
}

fn read_one(typed: String, place: &Place, reader: &mut Reader<'_>) -> Option<(String, Vec<u8>)> {
    let path = reader.locate(&typed, place)?;
    match (reader.around.read)(&path) {
        Ok(bytes) => Some((typed, counted(bytes, place, reader)?)),
        Err(error) => {
            let what = format!("stands for {typed}, which cannot be read: {error}");
            reader.refuse(place, &what, "make that readable, or move it away")
        }
    }
}

fn counted(bytes: Vec<u8>, place: &Place, reader: &mut Reader<'_>) -> Option<Vec<u8>> {
    reader.patch_bytes += bytes.len();
    if reader.patch_bytes <= limits::TEXT_BYTES {
        return Some(bytes);
    }
    let most = limits::TEXT_BYTES >> 20;
    let what = format!("brings the patch files to more than {most} MiB");
    let fix = "list a patch that all pools share once, under `talos`";
    reader.refuse(place, &what, fix)
}
