//! The Git repository.

use std::collections::BTreeMap;

use async_trait::async_trait;
use secrecy::SecretString;

use super::{Memory, unavailable};
use crate::world::{Author, World, kustomize};
use butler_ports::{Checkout, Commit, Git, GitAccess, PortError, Result, Tree};

#[async_trait]
impl Git for Memory {
    fn access(&self) -> &GitAccess {
        &self.git_access
    }

    fn age_key(&self) -> Option<&SecretString> {
        Some(&self.age_key)
    }

    /// A file's content serves as its id.
    async fn tree(&self, commit: &str) -> Result<Option<Tree>> {
        Ok(self.wire.world().repository.files_at(commit).cloned())
    }

    async fn files(&self, commit: &str, paths: &[String]) -> Result<BTreeMap<String, String>> {
        let mut files = self.tree(commit).await?.unwrap();
        files.retain(|path, _| paths.contains(path));
        Ok(files)
    }

    async fn build(&self, commit: &str, folder: &str) -> Result<String> {
        let build = |world: &mut World| {
            let objects = kustomize(world.repository.files_at(commit).unwrap(), folder);
            let objects = objects.ok_or(PortError::refused("no such file", ""))?;
            Ok(objects.iter().map(|it| format!("---\n{it}\n")).collect())
        };
        self.wire.look(build).await
    }

    async fn read(&self, paths: &[String]) -> Result<Checkout> {
        let fetch = |world: &mut World| {
            let file = |path: &String| Some((path.clone(), world.repository.file(path)?.clone()));
            Ok(Checkout {
                head: world.repository.head().cloned(),
                base: world.repository.head().cloned(),
                files: paths.iter().filter_map(file).collect(),
            })
        };
        self.wire.look(fetch).await
    }

    async fn push(&self, commit: &Commit) -> Result<()> {
        let commit = commit.clone();
        let push = move |world: &mut World| {
            if world.repository.is_missing {
                return Err(PortError::refused("no such repository", ""));
            }
            if world.repository.head() != commit.parent.as_ref() {
                return unavailable("the branch has moved");
            }
            world.repository.commit(&commit.files);
            world.note_push(Author::Butler);
            Ok(())
        };
        self.wire.change("push", push).await
    }

    async fn descends_from(&self, revision: &str, ancestor: &str) -> Result<bool> {
        let compare = |world: &mut World| {
            let [revision, ancestor] = [revision, ancestor].map(|it| world.repository.position(it));
            Ok(ancestor.is_some() && revision >= ancestor)
        };
        self.wire.look(compare).await
    }
}
