//! One request to a forge, and what its failure means.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{ACCEPT, AUTHORIZATION, HeaderValue};
use reqwest::{Client, Method, StatusCode};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

use crate::scrub::Scrubber;
use crate::{credentials, http, mentions};
use butler_ports::{PortError, Result};
use butler_spec::{Credential, ForgeKind, GitOps};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Api {
    root: Url,
    kind: ForgeKind,
    token: Option<Credential>,
    ca_file: Option<PathBuf>,
    session: OnceCell<Session>,
}

struct Session {
    client: Client,
    login: HeaderValue,
    scrubber: Scrubber,
}

impl Api {
    pub fn new(root: Url, kind: ForgeKind, gitops: &GitOps) -> Self {
        Self {
            root,
            kind,
            token: gitops.token.clone(),
            ca_file: gitops.ca_file.clone(),
            session: OnceCell::new(),
        }
    }

    /// `None` for 404.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let body = self.call(Method::GET, path, None).await?;
        let parsed = body.map(|body| serde_json::from_slice(&body)).transpose();
        parsed.map_err(|_| {
            PortError::refused(
                format!(
                    "the reply to GET {}{path} is not what butler expects",
                    self.root
                ),
                "check the kind and the address in `gitops.forge`",
            )
        })
    }

    /// The reply's body, or `None` for 404.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Option<Bytes>> {
        let session = self.session.get_or_try_init(async || self.open()).await?;
        let url = format!("{}{path}", self.root);
        let mut request = (session.client.request(method.clone(), &url))
            .header(AUTHORIZATION, &session.login)
            .timeout(TIMEOUT);
        request = match self.kind {
            ForgeKind::GitHub => request.header(ACCEPT, "application/vnd.github+json"),
            _ => request.header(ACCEPT, "application/json"),
        };
        if let Some(body) = body {
            request = request.json(body);
        }
        let lost = |error| http::transport_error(self.root.as_str(), &error);
        let response = request.send().await.map_err(lost)?;
        let status = response.status();
        let reply = response.bytes().await.map_err(lost)?;
        if status.is_success() || status == StatusCode::NOT_FOUND {
            return Ok(status.is_success().then_some(reply));
        }
        let words = session.scrubber.scrub(&complaint(&reply));
        let cause = format!("{method} {url} is answered with {status}{words}");
        Err(match status.as_u16() {
            429 => PortError::Unavailable(cause),
            403 if mentions(&words, &["rate limit"]) => PortError::Unavailable(cause),
            408 | 500.. => PortError::Unanswered(cause),
            300..=399 => {
                PortError::refused(cause, "it has moved: set `gitops.url` to its new address")
            }
            401 => PortError::refused(
                cause,
                "the server rejects `gitops.token`: it may have expired",
            ),
            403 => PortError::refused(cause, self.rights()),
            _ => PortError::refused(
                cause,
                "a repository that is hidden from the token, or a rule of the server's, gives this",
            ),
        })
    }

    /// For a change that was answered with 404.
    pub fn not_found(&self, path: &str) -> PortError {
        let cause = format!("POST {}{path} is answered with 404 Not Found", self.root);
        PortError::refused(cause, self.rights())
    }

    fn rights(&self) -> &'static str {
        match self.kind {
            ForgeKind::GitHub => {
                "give `gitops.token` the scope `repo`, or write access to Administration and Contents"
            }
            ForgeKind::GitLab => "give `gitops.token` the scope `api` and the role Maintainer",
            ForgeKind::Gitea => {
                "give `gitops.token` write access to repository, user and organization, and its \
                 user the right to administer the repository"
            }
        }
    }

    fn open(&self) -> Result<Session> {
        let token = credentials::git_token(self.token.as_ref())?;
        let login = http::sensitive(&format!("Bearer {}", token.expose_secret()));
        let login = login.ok_or_else(|| {
            let cause = "`gitops.token` holds a character that no token has";
            PortError::refused(cause, "look for a line end in it")
        })?;
        let mut scrubber = Scrubber::default();
        scrubber.hide(token.expose_secret());
        let client = http::for_git(&self.root, self.ca_file.as_deref())?;
        Ok(Session {
            client,
            login,
            scrubber,
        })
    }
}

/// What the server says is wrong, after a colon. A proxy's page of HTML says nothing.
fn complaint(reply: &[u8]) -> String {
    let reply: Value = serde_json::from_slice(reply).unwrap_or_default();
    let details = reply["errors"].as_array().into_iter().flatten();
    let parts = [
        &reply["message"],
        &reply["error"],
        &reply["error_description"],
    ];
    (parts.into_iter().chain(details.map(|it| &it["message"])))
        .filter(|part| !part.is_null())
        .map(|part| {
            format!(
                ": {}",
                part.as_str().map_or_else(|| part.to_string(), Into::into)
            )
        })
        .collect::<String>()
        .replace(char::is_control, " ")
}
