//! The folder of installed programs. A program is in it whole or not at all.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Tool;
use crate::child::Workspace;
use crate::{cache, file_error};
use butler_os as os;
use butler_ports::Result;
use butler_spec::Version;

/// How long butler does without a program that it could not install, before it tries again.
const RESPITE: Duration = Duration::from_hours(24);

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

    /// Those that have a folder, newest first.
    pub fn versions(&self, tool: Tool) -> Vec<Version> {
        let version = |entry: fs::DirEntry| {
            entry
                .file_name()
                .to_str()?
                .strip_prefix(&format!("{tool}-"))?
                .parse()
                .ok()
        };
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let mut versions: Vec<Version> = entries.filter_map(version).collect();
        versions.sort_by(|a, b| b.cmp(a));
        versions
    }

    /// If this fails, the next command only tries again.
    pub fn note_miss(&self, tool: Tool, version: Version) {
        let _ = File::create(self.miss(tool, version));
    }

    pub fn has_missed_lately(&self, tool: Tool, version: Version) -> bool {
        let noted = fs::metadata(self.miss(tool, version)).and_then(|it| it.modified());
        noted.is_ok_and(|it| it.elapsed().is_ok_and(|age| age < RESPITE))
    }

    fn miss(&self, tool: Tool, version: Version) -> PathBuf {
        self.root.join(format!("missed-{tool}-{version}"))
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
