//! butler's cache on this computer, which all clusters share.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::file_error;
use butler_os as os;
use butler_ports::{PortError, Result};

const LOCK_PATIENCE: Duration = Duration::from_secs(3600);
const LOCK_POLL: Duration = Duration::from_millis(100);

/// One of the cache's folders. `None` when the environment names no place for it.
pub fn locate(folder: &str, variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    let path = |name| variable(name).filter(|v| !v.is_empty()).map(PathBuf::from);
    let root = path("BUTLER_CACHE_DIR").or_else(|| {
        let xdg = path("XDG_CACHE_HOME").filter(|path| path.is_absolute());
        let caches = xdg.or_else(|| Some(path("HOME")?.join(".cache")))?;
        Some(caches.join("butler"))
    })?;
    std::path::absolute(root.join(folder)).ok()
}

/// Creates the folder and takes its lock, calling `waiting` once if somebody else has that.
pub async fn lock(folder: &Path, waiting: impl FnOnce()) -> Result<File> {
    let path = folder.join("lock");
    let lock = os::fs::create_private_dir(folder)
        .and_then(|()| File::create(&path))
        .map_err(|error| {
            PortError::refused(
                format!("cannot write to {}: {error}", folder.display()),
                "set BUTLER_CACHE_DIR to a folder that you can write to",
            )
        })?;
    acquire(&lock, &path, waiting).await.map(|()| lock)
}

async fn acquire(lock: &File, path: &Path, waiting: impl FnOnce()) -> Result<()> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    let mut waiting = Some(waiting);
    while Instant::now() < deadline {
        match lock.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(file_error("lock", path)(error)),
            Err(TryLockError::WouldBlock) => waiting.take().map_or((), |waiting| waiting()),
        }
        sleep(LOCK_POLL).await;
    }
    let text = format!("another butler still holds {}", path.display());
    Err(PortError::Unavailable(text))
}
