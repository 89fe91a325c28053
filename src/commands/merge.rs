//! `butler kubeconfig --merge`: finds, locks and replaces the files that kubectl reads.

use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::setup::clusters::Selected;
use crate::setup::file::read_regular;
use crate::terminal::failure::Failure;
use crate::terminal::output::{self, Format};
use butler_manifests::first_document;
use butler_manifests::kubeconfig::{Clash, Entries, UserFile, context_name};
use butler_os::dot_lock::DotLock;
use butler_os::fs::{commit, create_private_dir, if_found, partial_file};
use butler_ports::SecretFile;

/// kubectl holds its lock for milliseconds.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// Merges `own`, the cluster's kubeconfig, under `name`.
pub async fn run(
    cluster: &Selected,
    own: &SecretString,
    name: &str,
    format: Format,
) -> Result<(), Failure> {
    let id = cluster.state()?.identity().map(|it| it.id);
    let own = first_document(own.expose_secret());
    let entries = id.and_then(|id| Entries::of(&own, &cluster.name, id, name));
    let key = own["users"][0]["user"]["client-key-data"].as_str();
    let (entries, key) = entries.zip(key).ok_or_else(|| {
        Failure::new(format!("the kubeconfig of {} is damaged", cluster.name))
            .hint("`butler certs renew` writes a new one")
    })?;

    let listed = listed_files()?;
    let mut paths = Vec::new();
    for path in &listed {
        let real = follow(path).map_err(cannot("find", path))?;
        if !paths.contains(&real) {
            paths.push(real);
        }
    }
    let own_path = cluster.folder.path().join(SecretFile::Kubeconfig.name());
    if follow(&own_path).is_ok_and(|it| paths.contains(&it)) {
        let cause = format!("kubectl reads {} itself", own_path.display());
        return Err(Failure::bad_input(cause).hint("to merge it, take it out of KUBECONFIG"));
    }
    let default = (paths.iter().position(|it| it.exists())).unwrap_or(paths.len() - 1);
    if let Some(folder) = paths[default].parent() {
        create_private_dir(folder).map_err(cannot("create", folder))?;
    }

    let _locks = lock(listed).await?;
    let mut files = (paths.iter().map(|it| read(it))).collect::<Result<Vec<_>, _>>()?;
    let is_current = entries.merge(&mut files, default).map_err(|clash| {
        let Clash { file, kind, name } = clash;
        let file = paths[file].display();
        Failure::new(format!("the {kind} {name} in {file} is another cluster's")).hint(format!(
            "nothing was changed. Add `--name OTHER`, or remove it with \
             `kubectl config delete-{kind} {name}`"
        ))
    })?;
    let mut written = Vec::new();
    for (path, file) in paths.iter().zip(files) {
        let yaml = file.to_yaml();
        let holds_key = yaml.contains(key);
        // An earlier merge may have left the key in a file that others can read.
        if file.changed || (holds_key && path.metadata().is_ok_and(|it| is_open_to_others(&it))) {
            replace(path, &yaml, holds_key).map_err(cannot("write", path))?;
            written.push(path.to_string_lossy());
        }
    }

    let context = context_name(name);
    if format == Format::Json {
        return output::json(&json!({"context": context, "current": is_current, "files": written}));
    }
    output::note(&match written.is_empty() {
        true => format!("The context {context} is up to date."),
        false => format!("Merged the context {context} into {}.", written.join(", ")),
    });
    if !is_current {
        output::note(&format!(
            "`kubectl config use-context {context}` switches to it."
        ));
    }
    Ok(())
}

/// Never empty.
fn listed_files() -> Result<Vec<PathBuf>, Failure> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut files: Vec<_> = std::env::split_paths(&list).collect();
    files.retain(|file| !file.as_os_str().is_empty());
    if files.is_empty() {
        let home = std::env::var_os("HOME").filter(|it| !it.is_empty());
        let home = home.ok_or_else(|| {
            Failure::bad_input("neither KUBECONFIG nor HOME is set")
                .hint("set KUBECONFIG to the file to merge into")
        })?;
        files.push(Path::new(&home).join(".kube/config"));
    }
    Ok(files)
}

/// The file that a write to `path` would reach, whether or not it exists yet.
fn follow(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        match (if_found(path.canonicalize())?, fs::read_link(&path)) {
            (Some(real), _) => return Ok(real),
            (None, Ok(target)) => path.set_file_name(target),
            (None, Err(_)) => break,
        }
    }
    Ok(path)
}

/// In kubectl's order, and under the names that it knows the files by.
async fn lock(mut files: Vec<PathBuf>) -> Result<Vec<DotLock>, Failure> {
    let real_folder = |file: &Path| {
        let file = std::path::absolute(file).ok()?;
        Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?))
    };
    files = files.iter().filter_map(|it| real_folder(it)).collect();
    files.sort();
    files.dedup();
    let deadline = Instant::now() + LOCK_PATIENCE;
    let mut locks = Vec::new();
    for file in &files {
        locks.extend(loop {
            match DotLock::try_take(file) {
                Ok(None) if Instant::now() < deadline => sleep(LOCK_PATIENCE / 20).await,
                Ok(None) => return Err(locked(file)),
                Ok(lock) => break lock,
                // Where no lock can be made, kubectl changes nothing either.
                Err(error) if is_read_only(&error) => break None,
                Err(error) => return Err(cannot("lock", file)(error)),
            }
        });
    }
    Ok(locks)
}

fn is_read_only(error: &io::Error) -> bool {
    [ErrorKind::PermissionDenied, ErrorKind::ReadOnlyFilesystem].contains(&error.kind())
}

fn locked(file: &Path) -> Failure {
    let lock = DotLock::path_for(file);
    Failure::new(format!("another program has locked {}", file.display())).hint(format!(
        "run the same command again. If no kubectl is running, remove {}",
        lock.display()
    ))
}

fn read(path: &Path) -> Result<UserFile, Failure> {
    let bytes = if_found(read_regular(path)).map_err(cannot("read", path))?;
    UserFile::parse(&bytes.unwrap_or_default()).map_err(|why| {
        Failure::new(format!("cannot merge with {}: {why}", path.display()))
            .hint("nothing was changed. Mend that file, or set KUBECONFIG to another")
    })
}

/// All at once, keeping the file's owner. A file with the admin's key is for that owner alone.
fn replace(path: &Path, yaml: &str, holds_key: bool) -> io::Result<()> {
    // A rename would go through a file that was made read-only.
    let old = if_found(OpenOptions::new().write(true).open(path))?;
    let mut new = partial_file(path)?;
    new.write_all(yaml.as_bytes())?;
    if let Some(old) = old.map(|it| it.metadata()).transpose()? {
        fchown(new.as_file(), Some(old.uid()), Some(old.gid()))?;
        if !holds_key {
            new.as_file().set_permissions(old.permissions())?;
        } else if is_open_to_others(&old) {
            let path = path.display();
            output::note(&format!(
                "{path} holds the admin's key, so its mode is now 0600."
            ));
        }
    }
    commit(new, path)
}

fn is_open_to_others(file: &Metadata) -> bool {
    file.mode() & 0o077 != 0
}

fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Failure + use<> {
    let attempt = format!("cannot {verb} {}", path.display());
    move |error| {
        Failure::new(format!("{attempt}: {error}"))
            .hint("check the path and its permissions, or set KUBECONFIG to another file")
    }
}
