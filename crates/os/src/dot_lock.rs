//! kubectl's lock: a file is locked for as long as one with `.lock` after its name exists.
//!
//! A kill would leave that behind for good. So ours has a mark in it and an OS lock on it, and one
//! with the mark that nobody holds is taken over.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::fs::partial_file;

const MARK: &[u8] = b"butler\n";

/// Dropping it unlocks.
pub struct DotLock {
    path: PathBuf,
    _held: File,
}

impl DotLock {
    pub fn path_for(file: &Path) -> PathBuf {
        let mut path = file.as_os_str().to_owned();
        path.push(".lock");
        path.into()
    }

    /// `None` while somebody else has it.
    pub fn try_take(file: &Path) -> io::Result<Option<Self>> {
        let path = Self::path_for(file);
        let mut new = partial_file(&path)?;
        new.write_all(MARK)?;
        new.as_file().sync_all()?;
        new.as_file().lock()?;
        let held = match new.persist_noclobber(&path) {
            Ok(held) => Some(held),
            Err(it) if it.error.kind() == io::ErrorKind::AlreadyExists => abandoned(&path),
            Err(it) => return Err(it.error),
        };
        Ok(held.map(|_held| Self { path, _held }))
    }
}

fn abandoned(path: &Path) -> Option<File> {
    let named = || path.metadata().ok().filter(fs::Metadata::is_file);
    let file = named().and_then(|_| File::open(path).ok())?;
    file.try_lock().ok()?;
    let mut content = Vec::new();
    (&file).take(64).read_to_end(&mut content).ok()?;
    // Its holder may have finished, and removed it, since it was opened.
    let is_still_there = named()?.ino() == file.metadata().ok()?.ino();
    (content == MARK && is_still_there).then_some(file)
}

impl Drop for DotLock {
    fn drop(&mut self) {
        // What is left is taken over by the next butler.
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lock_that_a_dead_butler_left_is_taken_over() {
        let dir = tempfile::tempdir().unwrap();
        let (file, lock) = (dir.path().join("config"), dir.path().join("config.lock"));
        let take = || DotLock::try_take(&file).unwrap();
        let first = take().unwrap();
        assert!(lock.exists() && take().is_none());
        drop(first);
        fs::write(&lock, "").unwrap();
        assert!(take().is_none());
        fs::write(&lock, MARK).unwrap();
        assert!(take().is_some());
        assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    }
}
