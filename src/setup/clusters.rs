//! Which cluster a command is about, and what is known of it.

use std::fs;

use super::file::{self, ClusterFile};
use super::global::Global;
use super::holder::this_butler;
use crate::terminal::failure::Failure;
use crate::terminal::output;
use butler_adapters::secret_store::{EncryptedDir, FolderStore, Keyring};
use butler_journal::{self as journal, Folder, Holder, Record};
use butler_model::{Digest, Quoted, State};
use butler_remote::{Remote, Snapshots};
use butler_spec::{Spec, Storage};

/// A cluster's name and its state folder, which may not exist yet.
pub struct Selected {
    pub name: String,
    pub folder: Folder,
    pub storage: Storage,
    pub encrypted_dir: EncryptedDir,
    /// Who was writing to the shared state when it was last read.
    elsewhere: Option<Holder>,
}

impl Selected {
    pub fn of(global: &Global, file: &ClusterFile) -> Self {
        Self::kept_in(global, file.name(), file.storage())
    }

    /// For when there is no file to go by.
    pub fn named(global: &Global, name: &str) -> Self {
        Self::kept_in(global, name, Storage::default())
    }

    fn kept_in(global: &Global, name: &str, storage: Storage) -> Self {
        let path = global.state_dir.join(name);
        Self {
            name: name.to_owned(),
            encrypted_dir: EncryptedDir::new(&path, Keyring::find(storage.identity.as_ref())),
            folder: Folder::new(path),
            storage,
            elsewhere: None,
        }
    }

    /// The cluster that the file names. Without `-f`, the only cluster will do as well, so that a
    /// missing or half-edited file hides no state.
    pub fn find(global: &Global) -> Result<Self, Failure> {
        if let Some(file) = file::peek(global) {
            return Ok(Self::of(global, &file));
        }
        let mut all = Self::all(global);
        if global.file.is_some() || (all.len() != 1 && file::path_of(global).exists()) {
            return Ok(Self::of(global, &ClusterFile::read(global)?));
        }
        let dir = global.state_dir.display();
        match all.len() {
            1 => Ok(all.remove(0)),
            0 => Err(Failure::bad_input(format!(
                "there is no butler.yaml, and no cluster in {dir}"
            ))
            .hint("name a file with -f, or another state folder with --state-dir")),
            _ => {
                let names: Vec<_> = all.into_iter().map(|cluster| cluster.name).collect();
                let cause = format!("{dir} holds several clusters: {}", names.join(", "));
                Err(Failure::bad_input(cause).hint("name the file of one with -f"))
            }
        }
    }

    /// Every cluster that has a state folder.
    pub fn all(global: &Global) -> Vec<Self> {
        let entries = fs::read_dir(&global.state_dir).into_iter().flatten();
        let mut all: Vec<_> = entries
            .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
            .filter(|name| !name.starts_with('.'))
            .map(|name| Self::named(global, &name))
            .filter(|cluster| cluster.folder.exists())
            .collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    /// With what other computers have done since, for a command that only reads.
    pub async fn refreshed(mut self, snapshots: Snapshots) -> Result<Self, Failure> {
        self.elsewhere = self.refresh(snapshots).await?;
        Ok(self)
    }

    /// Says who is writing elsewhere. If the store cannot say, the folder's own copy has to do.
    pub async fn refresh(&self, snapshots: Snapshots) -> Result<Option<Holder>, Failure> {
        // A butler that is writing here keeps the folder up to date.
        if journal::holder(&self.folder).is_some() {
            return Ok(None);
        }
        let refresh = async {
            let Some(remote) = self.remote()? else {
                return Ok(None);
            };
            Ok::<_, Failure>(remote.refresh(&this_butler("status"), snapshots).await?)
        };
        match refresh.await {
            Err(Failure { cause, .. }) if self.folder.exists() => {
                output::warning(&format!(
                    "{cause}; going by this computer's copy, which may be old"
                ));
                Ok(None)
            }
            outcome => outcome,
        }
    }

    /// For a command that is going to write, if there is any history here or in the store.
    pub async fn fetched_if_absent(self) -> Result<Self, Failure> {
        match self.folder.exists() {
            true => Ok(self),
            false => self.refreshed(Snapshots::Spared).await,
        }
    }

    /// All that the store has of this folder's history, if it has any.
    pub async fn shared_history(&self) -> Result<Option<Vec<Record>>, Failure> {
        match self.remote()? {
            Some(remote) => Ok(remote.history().await?),
            None => Ok(None),
        }
    }

    pub fn remote(&self) -> Result<Option<Remote>, Failure> {
        let connect = |it| Remote::new(it, &self.name, &self.folder, self.encrypted_dir.clone());
        Ok(self.storage.remote.as_ref().map(connect).transpose()?)
    }

    /// Says where butler has looked, if it found no state there.
    pub fn absence(&self) -> Option<String> {
        let path = self.folder.path();
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        (!self.folder.exists()).then(|| {
            format!(
                "found no state of {} in {}. If `butler up` ran from another folder, name \
                 its state folder with --state-dir",
                self.name,
                path.display()
            )
        })
    }

    pub fn secret_store(&self) -> FolderStore {
        FolderStore(self.encrypted_dir.clone())
    }

    /// Who is writing right now, here or elsewhere.
    pub fn holder(&self) -> Option<Holder> {
        journal::holder(&self.folder).or(self.elsewhere.clone())
    }

    pub fn history(&self) -> Result<Vec<Record>, Failure> {
        Ok(journal::read(&self.folder)?)
    }

    pub fn state(&self) -> Result<State, Failure> {
        Ok(journal::replay(&self.history()?)?)
    }

    /// The spec that `up` last worked towards.
    pub fn recorded_spec(&self, state: &State) -> Result<Option<Spec>, Failure> {
        (state.spec()).map_or(Ok(None), |digest| self.stored_spec(digest))
    }

    pub fn stored_spec(&self, digest: Digest) -> Result<Option<Spec>, Failure> {
        serde_json::from_slice(&self.secret_store().spec(digest)?).map_err(|error| {
            Failure::new(format!("cannot read the recorded spec: {}", Quoted(error)))
                .hint("if a newer butler recorded it, upgrade this one")
        })
    }
}
