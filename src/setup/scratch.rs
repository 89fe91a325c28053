//! Where child programs keep their files during one command.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use uuid::Uuid;

use super::clusters::Selected;
use super::session::Session;
use crate::terminal::failure::Failure;

/// Dropping it wipes it.
pub struct Scratch(pub PathBuf);

impl Scratch {
    /// Inside the private state folder. What a killed run left there is wiped first.
    pub fn claim(session: &Session, cluster: &Selected) -> Self {
        if session.is_read_only() {
            // That one may be a writer's. Whoever needs this one creates it, for its owner alone.
            return Self(std::env::temp_dir().join(format!("butler-{}", Uuid::new_v4())));
        }
        let path = cluster.folder.path().join("scratch");
        let _ = std::fs::remove_dir_all(&path);
        Self(path)
    }

    /// For a command that must leave the state folder alone.
    pub fn temporary() -> Result<Self, Failure> {
        let private = Permissions::from_mode(0o700);
        match (tempfile::Builder::new()
            .prefix("butler-")
            .permissions(private))
        .tempdir()
        {
            Ok(dir) => Ok(Self(dir.keep())),
            Err(error) => Err(
                Failure::new(format!("cannot create a temporary folder: {error}"))
                    .hint("set TMPDIR to a folder that you can write to"),
            ),
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}
