//! The branch that Flux follows.

use std::collections::BTreeMap;

use async_trait::async_trait;
use secrecy::SecretString;

use super::Result;

/// One branch of one repository.
#[async_trait]
pub trait Git: Send + Sync {
    /// What Flux needs to read the repository as butler does.
    fn access(&self) -> &GitAccess;

    /// The age identity with which Flux is to decrypt the repository's files.
    fn age_key(&self) -> Option<&SecretString>;

    /// Fetches the branch, and reads those of `paths` that exist at its head. A branch that does
    /// not exist yet has the files that it would start with.
    async fn read(&self, paths: &[String]) -> Result<Checkout>;

    /// What kustomize makes of a folder, in a commit that [`Self::read`] has named.
    async fn build(&self, commit: &str, folder: &str) -> Result<String>;

    /// Pushes one commit, never by force. If the branch is no longer at `commit.parent`, the
    /// error is `Unavailable`. A new branch starts from the default branch, where there is one.
    async fn push(&self, commit: &Commit) -> Result<()>;

    /// Whether `revision` is in the branch as it is now, and is `ancestor` or descends from it.
    async fn descends_from(&self, revision: &str, ancestor: &str) -> Result<bool>;
}

#[derive(Clone, Debug)]
pub enum GitAccess {
    Https {
        username: String,
        token: SecretString,
        /// PEM.
        ca: Option<String>,
    },
    Ssh {
        key: SecretString,
        known_hosts: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkout {
    /// `None` when the branch does not exist yet.
    pub head: Option<String>,
    pub files: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub parent: Option<String>,
    pub message: String,
    /// Written over the parent's files. All others stay.
    pub files: BTreeMap<String, String>,
}
