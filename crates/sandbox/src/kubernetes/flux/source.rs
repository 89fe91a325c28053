//! The source controller: turns a GitRepository into the files of one commit.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::remote::{self, Credentials, Files, LocalUrl, Remote};
use super::{Controller, Failure, Resource};
use crate::kubernetes::api::{self, Api, segment};
use crate::kubernetes::objects::{Metadata, now};
use butler_model::Digest;

/// Far sooner than any `interval`, so that nobody waits a minute to see a commit arrive.
const POLL_EVERY: Duration = Duration::from_millis(1500);

/// The newest artifact of each GitRepository, by namespace and name.
pub type Artifacts = HashMap<(String, String), Arc<Artifact>>;

pub struct Artifact {
    /// `<branch>@sha1:<commit>`.
    pub revision: String,
    pub files: Files,
    /// The reference and what it pointed at, which for a tag is not the commit.
    fetched: (String, String),
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GitRepository {
    url: String,
    r#ref: BTreeMap<String, String>,
    secret_ref: Option<SecretRef>,
}

#[derive(Deserialize)]
struct SecretRef {
    name: String,
}

impl GitRepository {
    /// The full name of the reference to follow, and the name that revisions show.
    fn reference(&self) -> Result<(String, &str), Failure> {
        let field = |name| self.r#ref.get(name).map(String::as_str);
        if field("commit").or(field("semver")).is_some() {
            let message = "the sandbox follows only a branch, a tag or a name";
            Err(Failure::new("GitOperationFailed", message))
        } else if let Some(name) = field("name") {
            Ok((name.to_owned(), name))
        } else if let Some(tag) = field("tag") {
            Ok((format!("refs/tags/{tag}"), tag))
        } else {
            let branch = field("branch").unwrap_or("master");
            Ok((format!("refs/heads/{branch}"), branch))
        }
    }
}

pub struct SourceController<'a> {
    api: Api,
    git: &'a Path,
    dir: &'a Path,
    artifacts: watch::Sender<Artifacts>,
}

impl<'a> SourceController<'a> {
    pub fn new(
        api: Api,
        git: &'a Path,
        dir: &'a Path,
        artifacts: watch::Sender<Artifacts>,
    ) -> Self {
        Self {
            api,
            git,
            dir,
            artifacts,
        }
    }

    async fn credentials(&self, namespace: &str, name: &str) -> Result<Credentials, Failure> {
        #[derive(Deserialize)]
        struct Secret {
            #[serde(default)]
            data: BTreeMap<String, String>,
        }

        let path = format!("/api/v1/namespaces/{namespace}/secrets/{}", segment(name));
        let secret: Secret = self.api.get(&path).await.map_err(|error| {
            let message = format!("failed to get secret '{namespace}/{name}': {error}");
            Failure::new("AuthenticationFailed", message)
        })?;
        let text = |key: &str| String::from_utf8(BASE64.decode(secret.data.get(key)?).ok()?).ok();
        let login = match (text("username"), text("password")) {
            (None, Some(_)) => {
                let message = "invalid 'http' auth option: 'password' requires 'username'";
                return Err(Failure::new("AuthenticationFailed", message));
            }
            (user, password) => user.zip(password),
        };
        let authority = text("ca.crt").or_else(|| text("caFile"));
        let ssh = text("identity").zip(text("known_hosts"));
        Ok(Credentials {
            login,
            authority,
            ssh,
        })
    }

    /// Fetches only when the reference has moved.
    async fn artifact(
        &self,
        remote: &Remote<'_>,
        object: &Metadata,
        (reference, shown): (String, &str),
    ) -> io::Result<Arc<Artifact>> {
        let target = remote.resolve(&reference).await?;
        let fetched = (reference, target);
        let known = self.artifacts.borrow().get(&key(object)).cloned();
        if let Some(known) = known.filter(|known| known.fetched == fetched) {
            return Ok(known);
        }
        let (commit, archive) = remote.fetch(&fetched.0).await?;
        let revision = format!("{shown}@sha1:{commit}");
        let Metadata {
            namespace, name, ..
        } = object;
        let path = format!("gitrepository/{namespace}/{name}/{commit}.tar.gz");
        let artifact = Arc::new(Artifact {
            files: remote::unpack(&archive)?,
            status: json!({
                "revision": revision,
                "url": format!("http://source-controller.flux-system.svc.cluster.local./{path}"),
                "path": path,
                "digest": format!("sha256:{}", Digest::of(&archive)),
                "size": archive.len(),
                "lastUpdateTime": now(),
            }),
            revision,
            fetched,
        });
        self.artifacts
            .send_modify(|all| _ = all.insert(key(object), artifact.clone()));
        Ok(artifact)
    }
}

impl Controller for SourceController<'_> {
    const APP: &'static str = "source-controller";
    const COLLECTION: &'static str = "/apis/source.toolkit.fluxcd.io/v1/gitrepositories";
    const SUCCESS: &'static str = "Succeeded";
    type Spec = GitRepository;

    fn input(&self, _: &Resource<Self>) -> Option<String> {
        None
    }

    fn interval(_: &Resource<Self>) -> Duration {
        POLL_EVERY
    }

    async fn reconcile(
        &mut self,
        object: &Resource<Self>,
        status: &mut Value,
    ) -> Result<String, Failure> {
        let (metadata, spec) = (&object.metadata, &object.spec.own);
        let url = LocalUrl::parse(&spec.url).ok_or_else(|| {
            let message = "the sandbox fetches only over HTTP, HTTPS or SSH from 127.0.0.0/8";
            Failure::new("URLInvalid", message)
        })?;
        let credentials = match &spec.secret_ref {
            Some(secret) => self.credentials(&metadata.namespace, &secret.name).await?,
            None => Credentials::default(),
        };
        if url.is_ssh() && credentials.ssh.is_none() {
            let message = "invalid 'ssh' auth option: 'identity' and 'known_hosts' are required";
            return Err(Failure::new("AuthenticationFailed", message));
        }
        let failed = |error: io::Error| {
            let message = format!("failed to checkout and determine revision: {error}");
            Failure::new("GitOperationFailed", message)
        };
        let remote = Remote::new(self.git, self.dir, url, credentials).map_err(failed)?;
        let artifact = self.artifact(&remote, metadata, spec.reference()?).await;
        let artifact = artifact.map_err(failed)?;
        status["artifact"] = artifact.status.clone();
        let revision = &artifact.revision;
        Ok(format!("stored artifact for revision '{revision}'"))
    }

    async fn finalize(&mut self, object: &Resource<Self>) -> api::Result<()> {
        self.artifacts
            .send_modify(|all| _ = all.remove(&key(&object.metadata)));
        Ok(())
    }

    fn stopped(&mut self) {
        self.artifacts.send_replace(Artifacts::new());
    }
}

fn key(object: &Metadata) -> (String, String) {
    (object.namespace.clone(), object.name.clone())
}
