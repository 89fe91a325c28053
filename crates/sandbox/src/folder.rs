//! A sandbox's folder: its lock, its log, and what lasts only while it runs.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

use butler_os::fs::{create_private_dir, if_found, write_private};

const SOCKET: &str = "control";

/// The folder may hold a user's own files too, so the sandbox touches only three names in it.
#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

/// Held by the running sandbox, or by whoever clears up after it.
pub struct Lock {
    pub file: File,
    path: PathBuf,
}

impl Folder {
    pub fn new(dir: &Path) -> io::Result<Self> {
        std::path::absolute(dir).map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("sandbox.log")
    }

    /// Holds everything that is discarded when the sandbox stops.
    pub fn scratch(&self) -> PathBuf {
        self.0.join("sandbox.run")
    }

    fn lock_file(&self) -> PathBuf {
        self.0.join("sandbox.lock")
    }

    pub fn was_used(&self) -> bool {
        self.lock_file().exists()
    }

    pub fn open_log(&self) -> io::Result<File> {
        self.open(&self.log())
    }

    /// `None` if somebody else holds it.
    pub fn try_lock(&self) -> io::Result<Option<Lock>> {
        let path = self.lock_file();
        let file = self.open(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock { file, path })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn open(&self, file: &Path) -> io::Result<File> {
        create_private_dir(&self.0)?;
        OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(file)
    }

    pub fn discard_scratch(&self, _: &Lock) -> io::Result<()> {
        if_found(fs::remove_dir_all(self.scratch())).map(drop)
    }

    /// Replaces whatever a dead sandbox left with an empty, owner-only folder.
    pub fn renew_scratch(&self, lock: &Lock) -> io::Result<()> {
        self.discard_scratch(lock)?;
        create_private_dir(&self.scratch())?;
        write_private(&self.scratch().join(".gitignore"), b"*\n")
    }

    pub fn listen(&self) -> io::Result<UnixListener> {
        UnixListener::bind(socket_in(&File::open(self.scratch())?))
    }

    pub async fn dial(&self) -> io::Result<UnixStream> {
        let scratch = File::open(self.scratch())?;
        UnixStream::connect(socket_in(&scratch)).await
    }

    /// False once the folder was deleted, even if another has taken its place.
    pub fn is_intact(&self, lock: &Lock) -> bool {
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        let held = lock.file.metadata().map(identity).ok();
        fs::metadata(&lock.path).map(identity).ok() == held && self.scratch().join(SOCKET).exists()
    }
}

/// A socket's path is limited to 107 bytes, so it is reached through its folder's descriptor.
fn socket_in(dir: &File) -> String {
    format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd())
}
