//! JSON over mutual TLS: how the stand-ins speak to the API server and to etcd.

use std::net::SocketAddrV4;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use reqwest::{RequestBuilder, Response};
use rustls::{ClientConfig, RootCertStore};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::objects::Object;
use crate::pki::{Authority, PkiError};
use butler_talos_api::keys;

const TIMEOUT: Duration = Duration::from_secs(30);

pub type Result<T> = std::result::Result<T, ApiError>;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message}")]
    Refused { code: StatusCode, message: String },
    #[error(transparent)]
    Transport(#[from] reqwest::Error),
    #[error("unreadable reply: {0}")]
    Reply(#[from] serde_json::Error),
}

impl ApiError {
    pub fn is(&self, status: StatusCode) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status)
    }
}

/// Turns "not found" into `None`, and leaves every other error an error.
pub fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
        other => other.map(Some),
    }
}

/// Makes a name that a user chose safe inside a path.
pub fn segment(name: &str) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(name, ESCAPED)
}

/// Trusts `authority` alone, and presents an administrator's certificate from it.
pub fn administrator(authority: &Authority) -> std::result::Result<ClientConfig, PkiError> {
    let identity = authority.client("sandbox", Some("system:masters"))?;
    let mut roots = RootCertStore::empty();
    roots.add(keys::certificate(authority.certificate())?)?;
    let provider = crate::pki::provider();
    Ok(ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(
            vec![keys::certificate(&identity.certificate)?],
            keys::private_key(&identity.key)?,
        )?)
}

#[derive(Clone)]
pub struct Api {
    client: reqwest::Client,
    server: SocketAddrV4,
}

impl Api {
    pub fn new(server: SocketAddrV4, tls: ClientConfig) -> Result<Self> {
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .user_agent("sandbox")
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .build()?;
        Ok(Self { client, server })
    }

    /// Whether a health endpoint reports success.
    pub async fn is_healthy(&self, path: &str) -> bool {
        send(self.request(Method::GET, path).timeout(TIMEOUT))
            .await
            .is_ok()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        read(self.request(Method::GET, path)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        read(self.request(Method::POST, path).json(body)).await
    }

    /// A JSON merge patch: maps are merged, lists are replaced and `null` removes.
    pub async fn patch(&self, path: &str, patch: &Value) -> Result<Object> {
        let request = self.request(Method::PATCH, path);
        let request = request.header(CONTENT_TYPE, "application/merge-patch+json");
        read(request.json(patch)).await
    }

    /// Server-side apply, taking over conflicting fields.
    pub async fn apply(&self, path: &str, manager: &str, manifest: &Value) -> Result<Object> {
        let request = self
            .request(Method::PATCH, path)
            .query(&[("fieldManager", manager), ("force", "true")])
            .header(CONTENT_TYPE, "application/apply-patch+yaml");
        read(request.json(manifest)).await
    }

    pub async fn delete(&self, path: &str, options: &Value) -> Result<Object> {
        read(self.request(Method::DELETE, path).json(options)).await
    }

    /// Starts a request whose reply is one JSON value a line, for as long as the server likes.
    pub async fn watch(&self, path: &str) -> Result<Lines> {
        Ok(Lines {
            response: send(self.request(Method::GET, path)).await?,
            unread: Vec::new(),
        })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = format!("https://{}{path}", self.server);
        self.client.request(method, url)
    }
}

pub struct Lines {
    response: Response,
    unread: Vec<u8>,
}

impl Lines {
    /// The next values to arrive, or `None` at the end of the reply.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Vec<T>>> {
        while let Some(chunk) = self.response.chunk().await? {
            let mut halves = chunk.rsplitn(2, |&byte| byte == b'\n');
            let partial = halves.next().unwrap_or_default();
            let Some(complete) = halves.next() else {
                self.unread.extend_from_slice(partial);
                continue;
            };
            self.unread.extend_from_slice(complete);
            let lines = std::mem::replace(&mut self.unread, partial.to_vec());
            let values = serde_json::Deserializer::from_slice(&lines).into_iter();
            return Ok(Some(values.collect::<serde_json::Result<_>>()?));
        }
        Ok(None)
    }
}

async fn read<T: DeserializeOwned>(request: RequestBuilder) -> Result<T> {
    let body = send(request.timeout(TIMEOUT)).await?.bytes().await?;
    Ok(serde_json::from_slice(&body)?)
}

async fn send(request: RequestBuilder) -> Result<Response> {
    #[derive(Deserialize)]
    struct Status {
        message: String,
    }

    let response = request.send().await?;
    let code = response.status();
    if code.is_success() {
        return Ok(response);
    }
    let message = serde_json::from_slice::<Status>(&response.bytes().await?)
        .map_or_else(|_| code.to_string(), |status| status.message);
    Err(ApiError::Refused { code, message })
}
