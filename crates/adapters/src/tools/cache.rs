//! The folder of installed programs. A program is in it whole or not at all.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::Tool;
use crate::child::Workspace;
use crate::{cache, file_error};
use butler_os as os;
use butler_ports::Result;
use butler_spec::Version;

pub struct Cache {
    root: PathBuf,
}

/// The sole right to install, which ends with this value or this process.
pub struct Installer<'a> {
    cache: &'a Cache,
    /// On the cache's file system, so that a program can be renamed into place.
    pub staging: Workspace,
    _lock: File,
}

impl Cache {
    /// `None` when the environment names no place for it.
    pub fn locate(variable: impl Fn(&str) -> Option<OsString>) -> Option<Self> {
        let root = cache::locate("tools", variable)?;
        Some(Self { root })
    }

    pub fn path(&self, tool: Tool, version: Version) -> PathBuf {
        self.root
            .join(format!("{tool}-{version}"))
            .join(tool.name())
    }

    /// Takes the lock, calling `waiting` once if somebody else has it.
    pub async fn installer(&self, waiting: impl FnOnce()) -> Result<Installer<'_>> {
        let lock = cache::lock(&self.root, waiting).await?;

        let scratch = self.root.join("staging");
        // Whatever is there was left by an installer that was killed.
        os::fs::if_found(fs::remove_dir_all(&scratch)).map_err(file_error("remove", &scratch))?;
        Ok(Installer {
            cache: self,
            staging: Workspace::new(&scratch)?,
            _lock: lock,
        })
    }
}

impl Installer<'_> {
    /// Moves a staged program into the cache, durably.
    pub fn commit(&self, staged: &Path, tool: Tool, version: Version) -> Result<()> {
        let path = self.cache.path(tool, version);
        let folder = path.parent().unwrap_or(&self.cache.root);
        let commit = || -> io::Result<()> {
            File::open(staged)?.sync_all()?;
            os::fs::create_private_dir(folder)?;
            fs::rename(staged, &path)?;
            os::fs::sync_dir(folder)
        };
        commit().map_err(file_error("install", &path))
    }
}
