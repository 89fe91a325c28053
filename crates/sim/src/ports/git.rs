//! The Git repository.

use async_trait::async_trait;
use secrecy::SecretString;
use serde_json::Value;

use super::{Memory, unavailable};
use crate::world::World;
use butler_manifests::{documents, first_document, merge};
use butler_ports::{Checkout, Commit, Git, GitAccess, PortError, Result};

#[async_trait]
impl Git for Memory {
    fn access(&self) -> &GitAccess {
        &self.git_access
    }

    fn age_key(&self) -> Option<&SecretString> {
        Some(&self.age_key)
    }

    /// Of kustomize it knows `resources`, and `patches` that are partial objects.
    async fn build(&self, commit: &str, folder: &str) -> Result<String> {
        let build = |world: &mut World| {
            let (_, files) = &world.repository.commits[world.repository.position(commit).unwrap()];
            let kustomization = first_document(&files[&format!("{folder}kustomization.yaml")]);
            let list = |key: &str| kustomization[key].as_array().into_iter().flatten();
            let mut objects: Vec<Value> = Vec::new();
            for name in list("resources").filter_map(Value::as_str) {
                let file = files.get(&format!("{folder}{name}"));
                objects.extend(
                    documents(file.ok_or(PortError::refused("no such file", ""))?).unwrap(),
                );
            }
            let id = |it: &Value| [it["kind"].clone(), it["metadata"]["name"].clone()];
            for patch in list("patches") {
                merge(
                    objects.iter_mut().find(|it| id(it) == id(patch)).unwrap(),
                    patch,
                );
            }
            Ok(objects.iter().map(|it| format!("---\n{it}\n")).collect())
        };
        self.wire.look(build).await
    }

    async fn read(&self, paths: &[String]) -> Result<Checkout> {
        let fetch = |world: &mut World| {
            let file = |path: &String| Some((path.clone(), world.repository.file(path)?.clone()));
            Ok(Checkout {
                head: world.repository.head().cloned(),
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
