//! Add-ons from files, URLs, kustomize folders and Helm.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use reqwest::{RequestBuilder, StatusCode};
use url::Url;

use super::child::{Run, Workspace};
use super::tools::{Tool, Toolbox};
use super::{HelmCli, file_error, http};
use butler_model::Quoted;
use butler_ports::{PortError, Result, Sources};
use butler_spec::{Location, Source};

const DEADLINE: Duration = Duration::from_secs(180);
const MOST_BYTES: usize = 64 << 20;

pub struct Downloads {
    toolbox: Arc<Toolbox>,
    helm: Arc<HelmCli>,
    scratch: PathBuf,
}

impl Downloads {
    pub fn new(toolbox: Arc<Toolbox>, helm: Arc<HelmCli>, scratch_dir: impl Into<PathBuf>) -> Self {
        let scratch = scratch_dir.into();
        Self {
            toolbox,
            helm,
            scratch,
        }
    }

    async fn kustomize(&self, folder: &Path) -> Result<Bytes> {
        let kubectl = self.toolbox.find(Tool::Kubectl).await?;
        let workspace = Workspace::new(&self.scratch)?;
        let run = Run::new(&kubectl, DEADLINE)
            .env("KUBECONFIG", "/dev/null")
            .env("KUBERC", "off")
            .env("GIT_TERMINAL_PROMPT", "0")
            .within(&workspace)
            .args(["kustomize", "--"])
            .arg(folder);
        run.output().await?.text().map(Into::into).map_err(|text| {
            let cause = format!(
                "kustomize cannot build {}: {}",
                folder.display(),
                Quoted(text)
            );
            PortError::refused(
                cause,
                "mend the folder, which `kubectl kustomize` has to accept",
            )
        })
    }
}

#[async_trait]
impl Sources for Downloads {
    async fn fetch(&self, source: &Source) -> Result<Bytes> {
        match source {
            Source::Chart(chart) => self.helm.archive(chart).await,
            Source::Kustomize { kustomize } => self.kustomize(kustomize).await,
            Source::Manifest { manifest } => match manifest {
                Location::Local(path) => read(path),
                Location::Remote(url) => download(url).await,
            },
        }
    }
}

fn read(path: &Path) -> Result<Bytes> {
    let mut content = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MOST_BYTES as u64 + 1).read_to_end(&mut content))
        .map_err(file_error("read", path))?;
    match content.len() {
        ..=MOST_BYTES => Ok(content.into()),
        _ => Err(too_large(path.display())),
    }
}

pub(super) fn client(url: &Url) -> Result<reqwest::Client> {
    match url.scheme() {
        // No redirect may leave TLS.
        "https" => http::build(http::builder(None)?.https_only(true)),
        _ => http::direct(None),
    }
}

async fn download(url: &Url) -> Result<Bytes> {
    match exchange(url, client(url)?.get(url.clone())).await? {
        (status, content) if status.is_success() => Ok(content),
        (status, _) => {
            let cause = format!("{} answered {status}", shown(url));
            Err(PortError::refused(cause, "check the address"))
        }
    }
}

/// A signed URL has a credential in its query.
fn shown(url: &Url) -> &str {
    &url[..url::Position::AfterPath]
}

/// The reply, unless it says to try again later.
pub(super) async fn exchange(url: &Url, request: RequestBuilder) -> Result<(StatusCode, Bytes)> {
    let shown = shown(url);
    let lost = |error: reqwest::Error| http::transport_error(shown, &error.without_url());
    let mut response = request.timeout(DEADLINE).send().await.map_err(lost)?;
    let status = response.status();
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        return Err(PortError::Unavailable(format!("{shown} answered {status}")));
    }
    let mut content = BytesMut::new();
    while let Some(chunk) = response.chunk().await.map_err(lost)? {
        content.extend_from_slice(&chunk);
        if content.len() > MOST_BYTES {
            return Err(too_large(shown));
        }
    }
    Ok((status, content.freeze()))
}

fn too_large(what: impl std::fmt::Display) -> PortError {
    let cause = format!("{what} is larger than {} MiB", MOST_BYTES >> 20);
    PortError::refused(cause, "check that it is a file of manifests")
}
