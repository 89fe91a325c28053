//! The GitOps branch, through real git.

mod checks;
mod failure;
#[cfg(test)]
mod gitea_tests;
mod kustomize;
mod rehearsal;
mod repository;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};
use url::Url;

use repository::Repository;

use super::child::Workspace;
use super::http::Authorities;
use super::tools::{Tool, Toolbox};
use super::{credentials, ssh};
use butler_ports::{Checkout, Commit, Git, GitAccess, PortError, Result, Tree};
use butler_spec as spec;

/// Where the latest fetch is kept, so that the next one brings only what is new.
const FETCHED: &str = "refs/heads/fetched";

pub struct GitCli {
    toolbox: Arc<Toolbox>,
    url: Url,
    branch: String,
    access: GitAccess,
    ca_file: Option<PathBuf>,
    age_key: Option<SecretString>,
    /// A forge is going to create the repository if it is missing, so that counts as empty.
    may_be_missing: bool,
    scratch: PathBuf,
    /// Created at first use. Its refs and index serve one call at a time.
    repository: Mutex<Option<Repository>>,
    /// The latest build, by commit and folder.
    built: Mutex<Option<([String; 2], String)>>,
}

enum Fetched {
    Commit(String),
    NoSuchRef,
    NoRepositoryYet,
}

impl GitCli {
    /// Reads the credentials and the CA file.
    pub fn new(
        toolbox: Arc<Toolbox>,
        gitops: &spec::GitOps,
        scratch_dir: impl Into<PathBuf>,
    ) -> Result<Self> {
        let access = match &gitops.ssh_key {
            Some(key) => GitAccess::Ssh {
                key: ssh::read_key(key)?,
                known_hosts: gitops.known_hosts(),
            },
            None => {
                let authorities = gitops.ca_file.as_deref().map(Authorities::read);
                GitAccess::Https {
                    ca: authorities.transpose()?.map(|authorities| authorities.pem),
                    username: gitops.username.clone(),
                    token: credentials::git_token(gitops.token.as_ref())?,
                }
            }
        };
        Ok(Self {
            toolbox,
            url: gitops.push_url(),
            branch: gitops.branch.clone(),
            access,
            age_key: gitops.sops_age_key.as_ref().map(read_age_key).transpose()?,
            may_be_missing: gitops.forge.is_some(),
            built: Mutex::default(),
            ca_file: gitops.ca_file.clone(),
            scratch: scratch_dir.into(),
            repository: Mutex::default(),
        })
    }

    /// Only for the branch of `butler acceptance`, which is butler's own.
    pub async fn delete_branch(&self) -> Result<()> {
        let repository = self.repository().await?;
        match self.fetch(&repository, &self.branch_ref()).await? {
            Some(_) => self.send(&repository, "", &[]).await,
            None => Ok(()),
        }
    }

    async fn repository(&self) -> Result<MappedMutexGuard<'_, Repository>> {
        let mut slot = self.repository.lock().await;
        let repository = match slot.take() {
            Some(repository) => repository,
            None => {
                Repository::create(&self.toolbox, &self.scratch, &self.url, &self.access).await?
            }
        };
        Ok(MutexGuard::map(slot, |slot| slot.insert(repository)))
    }

    fn branch_ref(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    /// Fetches a ref of the remote, and returns its commit if it exists.
    async fn fetch(&self, repository: &Repository, name: &str) -> Result<Option<String>> {
        Ok(match self.try_fetch(repository, name).await? {
            Fetched::Commit(id) => Some(id),
            Fetched::NoSuchRef | Fetched::NoRepositoryYet => None,
        })
    }

    async fn try_fetch(&self, repository: &Repository, name: &str) -> Result<Fetched> {
        let refspec = format!("+{name}:{FETCHED}");
        let args = [
            "fetch",
            "--quiet",
            "--no-tags",
            "--",
            self.url.as_str(),
            &refspec,
        ];
        match repository.run(&args, "").await?.text() {
            Ok(_) => repository
                .id(&["rev-parse", "--verify", FETCHED], "")
                .await
                .map(Fetched::Commit),
            Err(text) if text.contains("couldn't find remote ref") => Ok(Fetched::NoSuchRef),
            Err(text) if self.may_be_missing && failure::is_not_found(&text) => {
                Ok(Fetched::NoRepositoryYet)
            }
            Err(text) => Err(failure::of_read(&self.url, &text)),
        }
    }

    /// Returns the id of the commit to push. The remote is not changed.
    async fn prepare(&self, repository: &Repository, commit: &Commit) -> Result<String> {
        let head = self.fetch(repository, &self.branch_ref()).await?;
        if head != commit.parent {
            return Err(failure::moved(&self.branch));
        }
        let base = self.base(repository, &head).await?;
        repository.commit(base.as_deref(), commit).await
    }

    /// What the next commit builds on: the branch's head, or else the default branch's.
    async fn base(&self, repository: &Repository, head: &Option<String>) -> Result<Option<String>> {
        match head {
            Some(_) => Ok(head.clone()),
            None => self.fetch(repository, "HEAD").await,
        }
    }

    async fn send(&self, repository: &Repository, commit: &str, flags: &[&str]) -> Result<()> {
        let refspec = format!("{commit}:{}", self.branch_ref());
        let operands = ["--", self.url.as_str(), &refspec];
        let args = [&["push", "--porcelain"], flags, &operands].concat();
        let output = repository.run(&args, "").await?;
        if output.status.success() {
            return Ok(());
        }
        let report = String::from_utf8_lossy(&output.stdout);
        Err(failure::of_push(
            &self.url,
            &self.branch,
            &report,
            &output.stderr,
        ))
    }
}

#[async_trait]
impl Git for GitCli {
    fn access(&self) -> &GitAccess {
        &self.access
    }

    fn age_key(&self) -> Option<&SecretString> {
        self.age_key.as_ref()
    }

    async fn build(&self, commit: &str, folder: &str) -> Result<String> {
        let (mut built, inputs) = (self.built.lock().await, [commit, folder].map(String::from));
        if let Some((_, output)) = built.as_ref().filter(|(known, _)| *known == inputs) {
            return Ok(output.clone());
        }
        let kubectl = self.toolbox.find(Tool::Kubectl).await?;
        let tree = Workspace::new(&self.scratch)?;
        self.repository().await?.check_out(commit, &tree).await?;
        let output = kustomize::build(&kubectl, &tree, folder).await?;
        *built = Some((inputs, output.clone()));
        Ok(output)
    }

    async fn read(&self, paths: &[String]) -> Result<Checkout> {
        let repository = self.repository().await?;
        let head = self.fetch(&repository, &self.branch_ref()).await?;
        let base = self.base(&repository, &head).await?;
        let files = match &base {
            Some(base) => repository.files(base, paths).await?,
            None => Default::default(),
        };
        Ok(Checkout { head, base, files })
    }

    async fn tree(&self, commit: &str) -> Result<Option<Tree>> {
        let repository = self.repository().await?;
        match repository.is_ancestor(commit, commit).await? {
            true => repository.tree(commit).await.map(Some),
            false => Ok(None),
        }
    }

    async fn files(&self, commit: &str, paths: &[String]) -> Result<BTreeMap<String, String>> {
        self.repository().await?.files(commit, paths).await
    }

    async fn push(&self, commit: &Commit) -> Result<()> {
        let repository = self.repository().await?;
        let id = self
            .prepare(&repository, commit)
            .await
            .map_err(|error| match error {
                PortError::Unanswered(text) => PortError::Unavailable(text),
                other => other,
            })?;
        self.send(&repository, &id, &[]).await
    }

    async fn descends_from(&self, revision: &str, ancestor: &str) -> Result<bool> {
        let repository = self.repository().await?;
        let Some(head) = self.fetch(&repository, &self.branch_ref()).await? else {
            return Ok(false);
        };
        Ok(repository.is_ancestor(revision, &head).await?
            && repository.is_ancestor(ancestor, revision).await?)
    }
}

fn read_age_key(credential: &spec::Credential) -> Result<SecretString> {
    let key = credentials::read(credential)?;
    let mut lines = key.expose_secret().lines();
    if !lines.any(|line| line.trim().starts_with("AGE-SECRET-KEY-")) {
        return Err(PortError::refused(
            "`gitops.sopsAgeKey` has no line that starts with AGE-SECRET-KEY-",
            "give the file that `age-keygen` wrote, and not the public key",
        ));
    }
    Ok(key)
}
