//! A private folder for one job.

use std::fs::{File, OpenOptions, Permissions};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::file_error;
use butler_os as os;
use butler_ports::Result;

/// Removed when dropped. A kill leaves it behind, so it lives in a scratch folder that its owner
/// empties at the next start, rather than in the system's temporary folder.
pub struct Workspace {
    folder: TempDir,
    /// What the links in the folder lead to.
    in_memory: Mutex<Vec<File>>,
}

impl Workspace {
    pub fn new(scratch: &Path) -> Result<Self> {
        os::fs::create_private_dir(scratch)
            .and_then(|()| std::path::absolute(scratch))
            .and_then(|scratch| {
                tempfile::Builder::new()
                    .prefix("job-")
                    .permissions(Permissions::from_mode(0o700))
                    .tempdir_in(scratch)
            })
            .map(|folder| Self {
                folder,
                in_memory: Mutex::default(),
            })
            .map_err(file_error("create a folder in", scratch))
    }

    /// Absolute.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Writes an owner-only file, and returns its path. On Linux that is a link to a file in this
    /// process's memory, so that a kill leaves no secret on the disk.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path().join(name);
        let write = || {
            os::fs::if_found(std::fs::remove_file(&path))?;
            if let Ok(file) = os::fs::link_to_memory(&path) {
                self.in_memory.lock().push(file);
            }
            let mut options = OpenOptions::new();
            let options = options.write(true).create(true).truncate(true).mode(0o600);
            options.open(&path)?.write_all(content.as_ref())
        };
        write().map_err(file_error("write", &path))?;
        Ok(path)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_private_and_ends_with_its_holder() {
        let scratch = tempfile::tempdir().unwrap();
        let workspace = Workspace::new(scratch.path()).unwrap();
        workspace.write("key", "an earlier, longer one").unwrap();
        let path = workspace.write("key", "s3cret").unwrap();
        let read = std::process::Command::new("cat")
            .arg(&path)
            .output()
            .unwrap();
        assert_eq!(read.stdout, b"s3cret");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(path.read_link().unwrap().starts_with("/proc"));
    }
}
