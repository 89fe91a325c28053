//! An HTTPS server in front of a provider's API. It records every call, and makes planned ones go
//! wrong.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde_json::Value as Json;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::runtime::{self, Handle, Runtime};
use tokio_rustls::TlsAcceptor;

pub type Reply = Response<Bytes>;
type Backend = Box<dyn Fn(&Call) -> Reply + Send + Sync>;
pub type Matcher = fn(&Call) -> bool;

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    /// With its query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Of the backend's reply; 0 until there is one.
    pub status: u16,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The call takes effect, and its connection is cut.
    LoseReply,
    /// The call takes effect, and is never answered.
    Hold,
    /// The call is answered with this status, and takes no effect.
    Status(u16),
}

pub struct Front {
    pub url: String,
    /// The SHA-256 of its certificate, as openssl prints it.
    pub fingerprint: String,
    ca: NamedTempFile,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

struct Shared {
    backend: Backend,
    calls: Mutex<Vec<Call>>,
    plan: Mutex<Vec<(Matcher, Fault)>>,
    /// How many planned faults have yet to run their course.
    pending: Mutex<usize>,
}

impl Call {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    pub fn is(&self, method: &str, ending: &str) -> bool {
        self.method == method && self.path().ends_with(ending)
    }

    /// Every value of a query parameter.
    pub fn parameters(&self, name: &str) -> Vec<String> {
        let (_, query) = self.target.split_once('?').unwrap_or_default();
        let named = form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| key == name);
        named.map(|(_, value)| value.into()).collect()
    }

    pub fn parameter(&self, name: &str) -> Option<String> {
        self.parameters(name).pop()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn json(&self) -> Json {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

pub fn reply(status: u16, body: &Json) -> Reply {
    let body = (status != 204).then(|| body.to_string());
    let head = Response::builder().status(status);
    let head = head.header("content-type", "application/json");
    head.body(body.unwrap_or_default().into()).unwrap()
}

impl Front {
    /// `backend` may block, and may spawn tasks that end with the front.
    pub fn serve(backend: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        let mut builder = runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Shared {
            backend: Box::new(backend),
            calls: Mutex::default(),
            plan: Mutex::default(),
            pending: Mutex::default(),
        });
        let (tls, ca, fingerprint) = identity();
        runtime.spawn(accept(listener, tls, shared.clone()));
        Self {
            url,
            fingerprint,
            ca,
            shared,
            _runtime: runtime,
        }
    }

    /// Passes calls on to another server, which has a `ca_file` if it speaks TLS.
    pub fn proxy(upstream: &str, ca_file: Option<&Path>) -> Self {
        let client = client(ca_file);
        let upstream = upstream.trim_end_matches('/').to_owned();
        Self::serve(move |call| {
            let url = format!("{upstream}{}", call.target);
            let request = (client.request(call.method.parse().unwrap(), url))
                .headers(call.headers.clone())
                .body(call.body.clone());
            (Handle::current().block_on(pass_on(request)))
                .unwrap_or_else(|_| reply(502, &Json::Null))
        })
    }

    pub fn ca_file(&self) -> &Path {
        self.ca.path()
    }

    /// Hits the next call that matches, after any fault that was planned for it earlier.
    pub fn plan(&self, matcher: Matcher, fault: Fault) {
        *self.shared.pending.lock() += 1;
        self.shared.plan.lock().push((matcher, fault));
    }

    pub fn faults_have_fired(&self) -> bool {
        *self.shared.pending.lock() == 0
    }

    /// Those that have reached the backend.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.calls.lock().clone()
    }

    pub fn count(&self, matcher: impl Fn(&Call) -> bool) -> usize {
        self.calls().iter().filter(|call| matcher(call)).count()
    }
}

async fn pass_on(request: reqwest::RequestBuilder) -> reqwest::Result<Reply> {
    let answer = request.send().await?;
    let mut reply = Reply::default();
    *reply.status_mut() = answer.status();
    *reply.headers_mut() = answer.headers().clone();
    if let Some(reason) = answer.extensions().get::<ReasonPhrase>() {
        reply.extensions_mut().insert(reason.clone());
    }
    *reply.body_mut() = answer.bytes().await?;
    Ok(reply)
}

async fn accept(listener: TcpListener, tls: TlsAcceptor, shared: Arc<Shared>) {
    while let Ok((stream, _)) = listener.accept().await {
        let (tls, shared) = (tls.clone(), shared.clone());
        tokio::spawn(async move {
            stream.set_nodelay(true)?;
            let stream = TokioIo::new(tls.accept(stream).await?);
            let service = service_fn(move |request| answer(request, shared.clone()));
            let served = http1::Builder::new().serve_connection(stream, service);
            served.await.map_err(io::Error::other)
        });
    }
}

async fn answer(
    request: Request<Incoming>,
    shared: Arc<Shared>,
) -> io::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let mut call = Call {
        method: head.method.to_string(),
        target: head.uri.to_string(),
        headers: head.headers,
        body: body.collect().await.map_err(io::Error::other)?.to_bytes(),
        status: 0,
    };
    let planned = (shared.plan.lock())
        .extract_if(.., |(matches, _)| matches(&call))
        .next();
    let fault = planned.map(|(_, fault)| fault);
    let outcome = tokio::task::spawn_blocking(move || {
        let outcome = if let Some(Fault::Status(status)) = fault {
            reply(status, &Json::Null)
        } else {
            let outcome = (shared.backend)(&call);
            call.status = outcome.status().as_u16();
            shared.calls.lock().push(call);
            outcome
        };
        *shared.pending.lock() -= usize::from(fault.is_some());
        outcome
    });
    // A status that butler takes for a refusal, so that a stand-in's panic fails its test at once.
    let outcome = outcome.await.unwrap_or_else(|_| reply(418, &Json::Null));
    match fault {
        Some(Fault::LoseReply) => Err(io::Error::other("the reply is lost")),
        Some(Fault::Hold) => std::future::pending().await,
        _ => Ok(outcome.map(Full::new)),
    }
}

/// With the extensions that Python's strict verification asks for.
fn identity() -> (TlsAcceptor, NamedTempFile, String) {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params.distinguished_name.push(DnType::CommonName, "tests");
    let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let ca = NamedTempFile::new().unwrap();
    std::fs::write(&ca, issuer.pem()).unwrap();

    let key = KeyPair::generate().unwrap();
    let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
    params.use_authority_key_identifier_extension = true;
    let certificate = params.signed_by(&key, &issuer).unwrap();
    let octets = Sha256::digest(certificate.der());
    let fingerprint = Vec::from_iter(octets.iter().map(|it| format!("{it:02X}"))).join(":");
    let tls = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], key.into());
    (Arc::new(tls.unwrap()).into(), ca, fingerprint)
}

/// It trusts this authority alone.
pub fn client(ca_file: Option<&Path>) -> reqwest::Client {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(ca_file.map(|it| CertificateDer::from_pem_file(it).unwrap()));
    let tls = ClientConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let client = reqwest::Client::builder().tls_backend_preconfigured(tls);
    client.no_proxy().build().unwrap()
}

#[expect(deprecated, reason = "all of butler's TLS is built on ring")]
fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
