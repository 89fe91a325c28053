//! Which file a cluster came from. State is kept by name, so without this a file whose `name` was
//! edited would quietly get a second cluster.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::clusters::Selected;
use super::file::ClusterFile;
use super::global::Global;
use crate::terminal::failure::Failure;
use butler_os::fs::write_private;

const RECORD: &str = "origin";

/// The caller holds the cluster's lock.
pub fn remember(cluster: &Selected, file: &ClusterFile) -> Result<(), Failure> {
    let Some(route) = route(cluster, file).filter(|it| recorded(cluster).as_ref() != Some(it))
    else {
        return Ok(());
    };
    let path = cluster.folder.path().join(RECORD);
    write_private(&path, route.as_os_str().as_bytes()).map_err(|error| {
        Failure::new(format!("cannot write {}: {error}", path.display()))
            .hint("check the path, its permissions and the free space")
    })
}

/// Fails if a cluster of another name was brought up from this file, and still has machines.
pub fn refuse_renaming(global: &Global, file: &ClusterFile) -> Result<(), Failure> {
    let now = file.name();
    for other in Selected::all(global) {
        let came_from_it = || recorded(&other).is_some_and(|it| Some(it) == route(&other, file));
        if other.name != now && came_from_it() && other.state()?.machines().next().is_some() {
            let (was, file) = (&other.name, file.path().display());
            return Err(Failure::bad_input(format!(
                "the cluster cannot take these changes to the file:\n  - name was {was}, and is now {now}"
            ))
            .hint(format!(
                "put `name: {was}` back in {file}. To replace {was}, run `butler destroy` then, \
                 which erases its data; to have both, give {now} a file of its own"
            )));
        }
    }
    Ok(())
}

fn recorded(cluster: &Selected) -> Option<PathBuf> {
    let bytes = fs::read(cluster.folder.path().join(RECORD)).ok()?;
    Some(OsStr::from_bytes(&bytes).into())
}

/// The way from the state folder to the file, which stays the same when both are moved. A pipe has
/// none.
fn route(cluster: &Selected, file: &ClusterFile) -> Option<PathBuf> {
    let file = file.path().canonicalize().ok().filter(|it| it.is_file())?;
    relative(&cluster.folder.path().canonicalize().ok()?, &file)
}

fn relative(from: &Path, to: &Path) -> Option<PathBuf> {
    from.ancestors().enumerate().find_map(|(levels, ancestor)| {
        let up = std::iter::repeat_n(Component::ParentDir, levels);
        Some(
            up.chain(to.strip_prefix(ancestor).ok()?.components())
                .collect(),
        )
    })
}
