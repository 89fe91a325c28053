//! Flux's folder as the branch has it now, with the user's patches.

use std::time::Duration;

use serde_json::Value;

use super::{Context, Result, StepError};
use butler_manifests::documents;
use butler_manifests::flux::{self, COMPONENTS_FILE, KUSTOMIZATION_FILE, SYNC_FILE};
use butler_model::FluxTarget;
use butler_ports::{Checkout, Git};

const FILES: [&str; 3] = [COMPONENTS_FILE, SYNC_FILE, KUSTOMIZATION_FILE];
const GOOD_FOR: Duration = Duration::from_secs(3);

pub struct Layout<'a> {
    git: &'a dyn Git,
    pub target: FluxTarget,
    checkout: Checkout,
}

impl<'a> Layout<'a> {
    pub async fn read(cx: &'a Context) -> Result<Self> {
        let (git, target) = cx.git()?;
        let paths = FILES.map(|file| flux::path_of(&target, file));
        let checkout = git.read(&paths).await?;
        cx.checkout.keep((), checkout.clone(), GOOD_FOR);
        Ok(Self {
            git,
            target,
            checkout,
        })
    }

    /// For acting on what was just observed, without fetching it again. It proves nothing.
    pub async fn recent(cx: &'a Context) -> Result<Self> {
        let Some(checkout) = cx.checkout.recall(&()) else {
            return Self::read(cx).await;
        };
        let (git, target) = cx.git()?;
        Ok(Self {
            git,
            target,
            checkout,
        })
    }

    pub fn head(&self) -> Option<&String> {
        self.checkout.head.as_ref()
    }

    /// The commit that the next one builds on.
    pub fn base(&self) -> Option<&String> {
        self.checkout.base.as_ref()
    }

    pub fn is_patched(&self) -> bool {
        (self.file(KUSTOMIZATION_FILE)).is_some_and(|it| !flux::is_plain(it))
    }

    pub fn is_empty(&self) -> bool {
        self.missing() == FILES
    }

    pub fn namespace(&self) -> &str {
        flux::namespace(&self.target)
    }

    /// A placeholder counts as missing.
    pub fn file(&self, name: &str) -> Option<&str> {
        let content = self.checkout.files.get(&flux::path_of(&self.target, name));
        content
            .map(String::as_str)
            .filter(|it| !flux::is_placeholder(it))
    }

    pub fn missing(&self) -> Vec<&'static str> {
        Vec::from_iter(FILES.into_iter().filter(|it| self.file(it).is_none()))
    }

    /// What kustomize makes of the folder. `None` where that is just what the files say.
    pub async fn build(&self) -> Result<Option<Vec<Value>>> {
        let Some(head) = self.head().filter(|_| self.is_patched()) else {
            return Ok(None);
        };
        let folder = flux::path_of(&self.target, "");
        let built = self.git.build(head, &folder).await?;
        documents(&built).map(Some).map_err(|problem| {
            let cause = format!("cannot read what kustomize makes of {folder}: {problem}");
            StepError::refused(cause, "try `kubectl kustomize` on that folder")
        })
    }

    /// The controllers, and what they need.
    pub async fn components(&self) -> Result<Vec<Value>> {
        match self.build().await? {
            Some(mut built) => {
                built.retain(|it| flux::is_needed_to_start(it, self.namespace()));
                Ok(built)
            }
            None => self.objects_in(COMPONENTS_FILE),
        }
    }

    /// The GitRepository and the Kustomization.
    pub async fn sync_objects(&self) -> Result<Vec<Value>> {
        match self.build().await? {
            Some(built) if !flux::follows(&built, &self.target) => Err(self.contradiction()),
            Some(mut built) => {
                built.retain(|it| flux::is_sync_object(it, self.namespace()));
                Ok(built)
            }
            None => self.objects_in(SYNC_FILE),
        }
    }

    /// Flux would undo at once what butler applied, so one of the two has to give way.
    pub fn contradiction(&self) -> StepError {
        let path = flux::path_of(&self.target, KUSTOMIZATION_FILE);
        StepError::refused(
            format!("{path} gives Flux another URL, branch, path or decryption than `gitops` does"),
            "make the two agree",
        )
    }

    fn objects_in(&self, file: &str) -> Result<Vec<Value>> {
        let path = flux::path_of(&self.target, file);
        let content = (self.file(file))
            .ok_or_else(|| StepError::Drift(format!("{path} is no longer in the repository")))?;
        documents(content).map_err(|problem| {
            StepError::refused(
                format!("cannot read {path} in the repository: {problem}"),
                "mend the file, or delete it and butler writes it again",
            )
        })
    }
}
