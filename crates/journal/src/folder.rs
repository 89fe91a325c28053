//! Where the journal's files are in a cluster's state folder.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Result;
use super::error::At;
use butler_os::fs::{create_private_dir, sync_dir, write_private};
use butler_ports::SecretFile;

/// `state/<cluster>/`.
#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Whether butler has ever written here.
    pub fn exists(&self) -> bool {
        self.mirror().exists() || self.store().exists() || self.witness().is_some()
    }

    /// A file that is written only after the journal has its first events.
    pub(super) fn witness(&self) -> Option<PathBuf> {
        let secrets = SecretFile::Secrets.name();
        ["specs", secrets, &format!("{secrets}.age")]
            .map(|name| self.0.join(name))
            .into_iter()
            .find(|path| path.exists())
    }

    pub(super) fn create(&self) -> Result<()> {
        create_private_dir(&self.0).at(&self.0)?;
        // The run that made it may have been killed before it synced.
        let parent = self.0.join("..");
        sync_dir(&parent).at(&parent)?;
        // A folder restored from a backup may have lost its mode.
        fs::set_permissions(&self.0, Permissions::from_mode(0o700)).at(&self.0)?;
        // Wherever the folder is, its keys stay out of Git.
        let ignore = self.0.join(".gitignore");
        if !ignore.exists() {
            write_private(&ignore, b"*\n").at(&ignore)?;
        }
        Ok(())
    }

    pub(super) fn store(&self) -> PathBuf {
        self.0.join("log")
    }

    /// The file that sled writes its pages to, and locks.
    pub(super) fn store_data(&self) -> PathBuf {
        self.store().join("db")
    }

    pub fn mirror(&self) -> PathBuf {
        self.0.join("events.jsonl")
    }

    pub(super) fn head(&self) -> PathBuf {
        self.0.join("head")
    }

    pub(super) fn lock(&self) -> PathBuf {
        self.0.join("lock")
    }

    /// Keeps what a repair replaced.
    pub(super) fn damaged(&self) -> PathBuf {
        self.0.join("damaged")
    }
}
