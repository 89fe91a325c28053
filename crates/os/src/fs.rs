//! Durable, owner-only files.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// Starts the name of every half-written file, so that leftovers of a crash can be recognised.
pub const PARTIAL_PREFIX: &str = ".partial-";

/// Creates `path` and its missing parents at mode 0700, durably.
pub fn create_private_dir(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let parent = parent_of(path);
    create_private_dir(parent)?;
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
        created => created.and_then(|()| sync_dir(parent)),
    }
}

/// Replaces `path` at mode 0600. After a crash it holds the old bytes or the new, never a mix.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = partial_file(path)?;
    file.write_all(bytes)?;
    commit(file, path)
}

/// Opens an owner-only file beside `path`, for [`commit`] to move into place.
pub fn partial_file(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    tempfile::Builder::new()
        .prefix(PARTIAL_PREFIX)
        .tempfile_in(parent_of(path))
}

/// Makes a [`partial_file`] durable under its final name.
pub fn commit(file: tempfile::NamedTempFile, path: &Path) -> io::Result<()> {
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_dir(parent_of(path))
}

/// Makes `path` a link to a new, owner-only file that lives in memory for as long as the result.
#[cfg(target_os = "linux")]
pub fn link_to_memory(path: &Path) -> io::Result<File> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::{PermissionsExt, symlink};

    let file = File::from(rustix::fs::memfd_create(
        "butler",
        rustix::fs::MemfdFlags::CLOEXEC,
    )?);
    file.set_permissions(fs::Permissions::from_mode(0o600))?;
    // A child has another `/proc/self`.
    let own = fs::canonicalize("/proc/self")?.join(format!("fd/{}", file.as_raw_fd()));
    File::open(&own)?;
    symlink(own, path).map(|()| file)
}

#[cfg(not(target_os = "linux"))]
pub fn link_to_memory(_: &Path) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Clears away what a crash left half-written in `dir` and its folders. The caller must be the only
/// writer there. What cannot be removed does no harm.
pub fn remove_partial_files(dir: &Path) {
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let is_dir = entry.file_type().is_ok_and(|kind| kind.is_dir());
        let is_partial = (entry.file_name().to_string_lossy()).starts_with(PARTIAL_PREFIX);
        match (is_partial, is_dir) {
            (true, true) => drop(fs::remove_dir_all(entry.path())),
            (true, false) => drop(fs::remove_file(entry.path())),
            (false, true) => remove_partial_files(&entry.path()),
            (false, false) => {}
        }
    }
}

/// Removes a file durably. A missing file is no error.
pub fn remove_file(path: &Path) -> io::Result<()> {
    if_found(fs::remove_file(path))?.map_or(Ok(()), |()| sync_dir(parent_of(path)))
}

/// Makes the creation, renaming and removal of a directory's entries durable.
pub fn sync_dir(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Turns "no such file" into `None`, and leaves every other error an error.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn parent_of(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}
