//! The HTTP client for providers' APIs and for downloads. TLS is always verified.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::HeaderValue;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{CertificateError, ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use url::Url;

use super::pin::Pin;
use super::{causes, root_cause, text_file};
use butler_model::Digest;
use butler_ports::{PortError, Result};
use butler_spec::is_loopback;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A client for an API on the user's own network. It uses no proxy, and follows no redirect,
/// which would carry credentials elsewhere.
pub fn direct(ca_file: Option<&Path>) -> Result<reqwest::Client> {
    direct_with(tls(ca_file)?)
}

/// The same, for a server that is known by its certificate's SHA-256 alone.
pub fn pinned(fingerprint: Digest) -> Result<reqwest::Client> {
    let tls = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .map_err(|error| PortError::Unavailable(error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pin::to(fingerprint)));
    direct_with(tls.with_no_client_auth())
}

fn direct_with(tls: ClientConfig) -> Result<reqwest::Client> {
    let builder = builder_with(tls)
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none());
    build(builder)
}

/// Leaves proxies to the environment. The authorities in `ca_file` replace the system's.
pub fn builder(ca_file: Option<&Path>) -> Result<reqwest::ClientBuilder> {
    tls(ca_file).map(builder_with)
}

/// A client for a Git server: like git, it heeds proxies, though none could reach this computer's
/// loopback, and follows no redirect.
pub fn for_git(server: &Url, ca_file: Option<&Path>) -> Result<reqwest::Client> {
    match is_loopback(server) {
        true => direct(ca_file),
        false => build(builder(ca_file)?.redirect(reqwest::redirect::Policy::none())),
    }
}

fn builder_with(tls: ClientConfig) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("butler/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .retry(reqwest::retry::never())
}

pub fn build(builder: reqwest::ClientBuilder) -> Result<reqwest::Client> {
    builder.build().map_err(|error| {
        PortError::refused(
            format!("cannot set up an HTTP client: {}", root_cause(&error)),
            "check the proxy settings in the environment",
        )
    })
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but all of butler's TLS is built on it"
)]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn tls(ca_file: Option<&Path>) -> Result<ClientConfig> {
    let unusable = |error: rustls::Error| {
        PortError::refused(
            format!("cannot load the system's certificate authorities: {error}"),
            "install the system's CA certificates",
        )
    };
    let builder = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .map_err(unusable)?;
    let builder = match ca_file {
        Some(path) => builder.with_root_certificates(Authorities::read(path)?.roots),
        None => builder.with_platform_verifier().map_err(unusable)?,
    };
    Ok(builder.with_no_client_auth())
}

/// The certificates of a `caFile`.
pub struct Authorities {
    roots: RootCertStore,
    /// The certificates alone: a key in the same file is left behind.
    pub pem: String,
}

impl Authorities {
    pub fn read(path: &Path) -> Result<Self> {
        let text = text_file::read_lossy(path)?;
        let invalid = || {
            PortError::refused(
                format!("{} is not a file of PEM certificates", path.display()),
                "point `caFile` at the certificate of the authority that signed the server's",
            )
        };
        let mut roots = RootCertStore::empty();
        let mut pem = String::new();
        let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        for certificate in CertificateDer::pem_slice_iter(text.as_bytes()) {
            let certificate = certificate.map_err(|_| invalid())?;
            pem += &pem::encode_config(&pem::Pem::new("CERTIFICATE", &*certificate), unix);
            roots.add(certificate).map_err(|_| invalid())?;
        }
        if roots.is_empty() {
            return Err(invalid());
        }
        Ok(Self { roots, pem })
    }
}

/// A header's value that no log shows. `None` if a header cannot hold the text.
pub fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// Sorts a request to `peer` that got no reply by whether it can have arrived.
pub fn transport_error(peer: &str, error: &reqwest::Error) -> PortError {
    let cause = root_cause(error);
    if let Some(problem) = certificate_problem(error) {
        return PortError::refused(
            format!("the certificate of {peer} is not trusted: {cause}"),
            certificate_hint(problem),
        );
    }
    if error.is_connect() {
        PortError::Unavailable(format!("cannot connect to {peer}: {cause}"))
    } else if error.is_timeout() {
        PortError::Unanswered(format!("{peer} did not answer in time"))
    } else {
        PortError::Unanswered(format!("lost the connection to {peer}: {cause}"))
    }
}

/// The key with which the file can pin a server's certificate, and whether it does.
pub struct Pinning {
    pub key: &'static str,
    pub is_set: bool,
}

impl Pinning {
    /// As [`transport_error`], with a next step that suits how the server is trusted.
    pub fn transport_error(&self, peer: &str, error: &reqwest::Error) -> PortError {
        let Some(problem) = certificate_problem(error) else {
            return transport_error(peer, error);
        };
        let (key, cause) = (self.key, root_cause(error));
        let (what, hint) = match problem {
            _ if !self.is_set => (
                format!("is not trusted: {cause}"),
                format!(
                    "give its SHA-256 as `{key}`, or {}",
                    certificate_hint(problem)
                ),
            ),
            CertificateError::ApplicationVerificationFailure => (
                format!("is not the one that `{key}` names"),
                "check the address. If the certificate was renewed, pin the new one".into(),
            ),
            _ => (
                format!("is the pinned one, and its key cannot be verified: {cause}"),
                "give the server a new one, with an RSA key of 2048 bits or more, and pin that"
                    .into(),
            ),
        };
        PortError::refused(format!("the certificate of {peer} {what}"), hint)
    }
}

/// What was wrong with the server's certificate, if that is why a connection failed.
pub fn certificate_problem<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> Option<&'a CertificateError> {
    causes(error).find_map(|cause| match cause.downcast_ref() {
        Some(rustls::Error::InvalidCertificate(problem)) => Some(problem),
        _ => None,
    })
}

fn certificate_hint(problem: &CertificateError) -> &'static str {
    use CertificateError::*;
    match problem {
        NotValidForName | NotValidForNameContext { .. } => {
            "address the server by a name that its certificate lists"
        }
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            "check this machine's clock, or renew the certificate"
        }
        _ => "trust the authority that signed it: for a provider, name its PEM file in `caFile`",
    }
}
