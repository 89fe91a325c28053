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

    /// Every path in a commit. `None` unless [`Self::read`] has fetched it, or a descendant.
    async fn tree(&self, commit: &str) -> Result<Option<Tree>>;

    /// Those of `paths` that exist in a commit that [`Self::read`] has named.
    async fn files(&self, commit: &str, paths: &[String]) -> Result<BTreeMap<String, String>>;

    /// What kustomize makes of a folder, in a commit that [`Self::read`] has named.
    async fn build(&self, commit: &str, folder: &str) -> Result<String>;

    /// Pushes one commit, never by force. If the branch is no longer at `commit.parent`, the
    /// error is `Unavailable`. A new branch starts from the default branch, where there is one.
    async fn push(&self, commit: &Commit) -> Result<()>;

    /// Whether `revision` is in the branch as it is now, and is `ancestor` or descends from it.
    async fn descends_from(&self, revision: &str, ancestor: &str) -> Result<bool>;
}

/// Each file's path, with the id of its content.
pub type Tree = BTreeMap<String, String>;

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
    /// The commit that the files are from: the head, or else the default branch's.
    pub base: Option<String>,
    pub files: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub parent: Option<String>,
    pub message: String,
    /// Written over the parent's files. All others stay.
    pub files: BTreeMap<String, String>,
}
