//! An archive is checked to its last byte before any of it is used.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use serde::Deserialize;

use super::{EVENTS, FORMAT, MANIFEST, Manifest};
use butler_adapters::file_error;
use butler_adapters::secret_store::{EncryptedDir, Item, Keyring, Recipients, measure};
use butler_journal::{self as journal, JournalError, Other, Record};
use butler_model::{Digest, Identity, State, kind};
use butler_ports::{PortError, Result, SecretFile};

/// Of the manifest and the history, which are read into memory.
const MOST_BYTES: u64 = 1 << 30;

pub struct Archive {
    source: Source,
    manifest: Manifest,
    pub cluster: Identity,
    pub history: Vec<Record>,
    pub state: State,
}

struct Source {
    file: File,
    path: PathBuf,
    keyring: Keyring,
}

impl Archive {
    pub fn open(path: &Path, keyring: Keyring) -> Result<Self> {
        Self::verify(
            File::open(path).map_err(file_error("read", path))?,
            path,
            keyring,
        )
    }

    pub(super) fn verify(file: File, path: &Path, keyring: Keyring) -> Result<Self> {
        let path = path.to_owned();
        let source = Source {
            file,
            path,
            keyring,
        };
        let (mut manifest, mut events, mut found) = (Vec::new(), Vec::new(), BTreeMap::new());
        source.each_entry(|name, content| {
            let mut keep = |kept| content.take(MOST_BYTES).read_to_end(kept).map(drop);
            let is_new = match name {
                MANIFEST => keep(&mut manifest).map(|()| true),
                EVENTS => keep(&mut events).map(|()| true),
                _ => measure(content).map(|(it, _)| found.insert(name.to_owned(), it).is_none()),
            };
            match is_new.map_err(|error| source.unreadable(error))? {
                true => Ok(()),
                false => Err(source.damaged("a file is in it twice")),
            }
        })?;

        let manifest = source.manifest(&manifest)?;
        found.insert(EVENTS.to_owned(), Digest::of(&events));
        let listed = manifest.files.iter().map(|(name, it)| (name, &it.sha256));
        if !listed.eq(&found) || !found.keys().all(|it| it == EVENTS || Item::is_name(it)) {
            return Err(source.damaged("its files are not the ones that it lists"));
        }
        let events = String::from_utf8_lossy(&events);
        let history = match journal::compare(&[], 1, &Vec::from_iter(events.lines())) {
            Ok(Other::Ahead(history)) => history,
            Ok(_) => Vec::new(),
            Err(JournalError::TooNew { .. }) => return Err(source.too_new()),
            Err(error) => return Err(source.damaged(error)),
        };
        let state = journal::replay(&history).map_err(|error| source.damaged(error))?;
        let secrets = state
            .evidence::<kind::Secrets>(None)
            .map(|it| (SecretFile::Secrets.name().to_owned(), *it));
        let spec = state.spec().map(|digest| (Item::spec(digest), digest));
        for (name, digest) in secrets.into_iter().chain(spec) {
            if found.get(&name) != Some(&digest) {
                return Err(source.damaged(format!("it lacks the {name} that its history names")));
            }
        }
        let is_label = |name: &str| {
            let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
            (1..=63).contains(&name.len()) && name.chars().all(allowed)
        };
        let cluster = state.identity().filter(|it| is_label(&it.name)).cloned();
        Ok(Self {
            cluster: cluster.ok_or_else(|| source.damaged("its history names no cluster"))?,
            source,
            manifest,
            history,
            state,
        })
    }

    /// Of the folder that it was made from.
    pub fn recipients(&self) -> &Recipients {
        &self.manifest.recipients
    }

    /// Stores every file but the history. A snapshot that is there already stays as it is.
    pub fn unpack(&self, encrypted_dir: &EncryptedDir) -> Result<()> {
        self.source.each_entry(|name, content| {
            let is_there = Item::is_snapshot(name) && encrypted_dir.path(name).exists();
            match self
                .manifest
                .files
                .get(name)
                .filter(|_| name != EVENTS && !is_there)
            {
                Some(listed) => encrypted_dir.put(name, content, Some(listed.modified)),
                None => Ok(()),
            }
        })
    }
}

impl Source {
    fn each_entry(&self, mut take: impl FnMut(&str, &mut dyn Read) -> Result<()>) -> Result<()> {
        let unreadable = |error| self.unreadable(error);
        (&self.file).rewind().map_err(unreadable)?;
        let mut tar = tar::Archive::new(GzDecoder::new(
            self.keyring.decrypt(&self.file, &self.path)?,
        ));
        for entry in tar.entries().map_err(unreadable)? {
            let mut entry = entry.map_err(unreadable)?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            take(&name, &mut entry)?;
        }
        // Only its last block tells that it has not been cut short.
        let mut rest = tar.into_inner();
        io::copy(&mut rest, &mut io::sink()).map_err(unreadable)?;
        io::copy(&mut rest.into_inner(), &mut io::sink())
            .map(drop)
            .map_err(unreadable)
    }

    fn manifest(&self, bytes: &[u8]) -> Result<Manifest> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }

        if serde_json::from_slice(bytes).is_ok_and(|Versioned { format }| format > FORMAT) {
            return Err(self.too_new());
        }
        serde_json::from_slice(bytes).map_err(|_| self.damaged("it has no list of its files"))
    }

    fn too_new(&self) -> PortError {
        let cause = format!("{} was written by a newer butler", self.path.display());
        PortError::refused(cause, "nothing was changed; upgrade butler")
    }

    fn unreadable(&self, error: io::Error) -> PortError {
        match error.raw_os_error() {
            Some(_) => file_error("read", &self.path)(error),
            None => self.damaged("it is cut short, changed, or not from `butler state export`"),
        }
    }

    fn damaged(&self, why: impl std::fmt::Display) -> PortError {
        PortError::refused(
            format!("{} is not a whole archive: {why}", self.path.display()),
            "nothing was changed; export the state again, from a folder that is whole",
        )
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn an_archive_of_format_1_is_opened_and_unpacked() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("lab.age");
        let (recipients, keyring) = Recipients::default().with_a_witness();
        let mut sealed = recipients.encrypt(File::create(&path).unwrap()).unwrap();
        sealed
            .write_all(include_bytes!("../../../fixtures/state-v1/archive.tar.gz"))
            .unwrap();
        sealed.finish().unwrap();

        let archive = Archive::open(&path, keyring.clone()).unwrap();
        assert_eq!((&*archive.cluster.name, archive.history.len()), ("lab", 4));
        let encrypted_dir = EncryptedDir::new(root.path().join("lab"), keyring);
        archive.unpack(&encrypted_dir).unwrap();
        let spec = archive.state.spec().unwrap();
        assert_eq!(
            encrypted_dir
                .read(&Item::spec(spec))
                .unwrap()
                .map(Digest::of),
            Some(spec)
        );
    }
}
