//! gRPC over exactly one connection.
//!
//! A tonic channel would quietly reconnect, perhaps to another machine than the one whose UUID was
//! just checked.

use std::error::Error as _;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream as Messages, StreamExt, TryStreamExt};
use http::uri::{PathAndQuery, Uri};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tonic::client::Grpc;
use tonic::{Code, Status};
use tonic_prost::ProstCodec;
use tower::util::BoxCloneSyncService;

use super::tls::Stream;
use crate::root_cause;
use crate::scrub::Scrubber;
use butler_model::Quoted;
use butler_ports::{PortError, Result};
use butler_talos_api::{PORT, cosi, machine};

/// For an answer, or for the next piece of one. Bootstrap alone waits five seconds for the clock.
const DEADLINE: Duration = Duration::from_secs(20);

type Transport = BoxCloneSyncService<
    http::Request<tonic::body::Body>,
    http::Response<hyper::body::Incoming>,
    hyper::Error,
>;

/// Clones share the connection, which closes with the last of them.
#[derive(Clone)]
pub struct Connection {
    pub address: Ipv4Addr,
    grpc: Grpc<Transport>,
    deadline: Duration,
}

/// A resource as the node keeps it.
pub struct Stored<K> {
    pub spec: K,
    /// The spec again, with the fields that `K` does not declare.
    pub yaml: String,
    pub metadata: cosi::Metadata,
}

impl<K: cosi::Kind> Stored<K> {
    fn decode(found: cosi::Found) -> Option<Self> {
        let cosi::Resource { metadata, spec } = found.resource?;
        let spec = spec?;
        Some(Self {
            spec: K::decode(&*spec.proto_spec).ok()?,
            yaml: spec.yaml_spec,
            metadata: metadata?,
        })
    }
}

/// A call that did not succeed.
#[derive(Debug)]
pub struct Failure {
    address: Ipv4Addr,
    method: &'static str,
    /// `None` when the node gave no answer.
    pub code: Option<Code>,
    pub text: String,
}

impl Connection {
    pub async fn open(address: Ipv4Addr, stream: Stream) -> Result<Self> {
        let unusable = |error: &dyn std::error::Error| {
            PortError::Unavailable(format!("cannot speak gRPC to {address}: {error}"))
        };
        let origin =
            Uri::try_from(format!("https://{address}:{PORT}")).map_err(|e| unusable(&e))?;
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
        let (sender, driver) = handshake.await.map_err(|e| unusable(&e))?;
        tokio::spawn(driver);
        let send = tower::service_fn(move |request| sender.clone().send_request(request));
        let grpc = Grpc::with_origin(Transport::new(send), origin);
        Ok(Self {
            address,
            grpc,
            deadline: DEADLINE,
        })
    }

    /// For calls that have a large file to move before they answer.
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Calls a method with any number of replies, which all unary methods are on the wire too.
    pub async fn stream<R: Message + Default + 'static>(
        &self,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<BoxStream<'static, Result<R, Failure>>, Failure> {
        self.exchange(method, stream::iter([request])).await
    }

    /// Calls a method that takes a stream, and has nothing to tell.
    pub async fn upload(
        &self,
        method: &'static str,
        pieces: BoxStream<'static, machine::Data>,
    ) -> Result<(), Failure> {
        let replies = self.exchange::<(), _>(method, pieces).await?;
        replies.try_collect().await
    }

    async fn exchange<R: Message + Default + 'static, M: Message + 'static>(
        &self,
        method: &'static str,
        requests: impl Messages<Item = M> + Send + 'static,
    ) -> Result<BoxStream<'static, Result<R, Failure>>, Failure> {
        let (address, deadline) = (self.address, self.deadline);
        tracing::trace!(%address, method, "calling Talos");
        let mut grpc = self.grpc.clone();
        let call = async move {
            grpc.ready()
                .await
                .map_err(|error| Status::from_error(error.into()))?;
            let (request, path) = (
                tonic::Request::new(requests),
                PathAndQuery::from_static(method),
            );
            grpc.streaming(request, path, ProstCodec::default()).await
        };
        let replies = in_time(address, method, deadline, call).await?.into_inner();
        let replies = stream::try_unfold(replies, move |mut replies| async move {
            let reply = in_time(address, method, deadline, replies.message()).await?;
            Ok(reply.map(|reply| (reply, replies)))
        });
        Ok(replies.boxed())
    }

    pub async fn collect<R: Message + Default + 'static>(
        &self,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<Vec<R>, Failure> {
        self.stream(method, request).await?.try_collect().await
    }

    /// Calls a unary method of the machine API.
    pub async fn call<R: Message + Default + 'static>(
        &self,
        method: &'static str,
        request: impl Message + 'static,
    ) -> Result<R, Failure> {
        let replies: Vec<machine::Reply<R>> = self.collect(method, request).await?;
        let mut items = replies.into_iter().flat_map(|reply| reply.messages);
        items.next().ok_or_else(|| self.malformed(method))
    }

    pub async fn resource<K: cosi::Singleton>(&self) -> Result<K, Failure> {
        Ok(self.stored().await?.spec)
    }

    pub async fn stored<K: cosi::Singleton>(&self) -> Result<Stored<K>, Failure> {
        self.stored_as(K::ID).await
    }

    pub async fn optional<K: cosi::Kind>(&self, id: &str) -> Result<Option<Stored<K>>, Failure> {
        match self.stored_as(id).await {
            Err(failure) if failure.code == Some(Code::NotFound) => Ok(None),
            found => found.map(Some),
        }
    }

    async fn stored_as<K: cosi::Kind>(&self, id: &str) -> Result<Stored<K>, Failure> {
        let found: Vec<cosi::Found> = self
            .collect(cosi::GET, cosi::GetRequest::of::<K>(id))
            .await?;
        (found.into_iter().find_map(Stored::decode)).ok_or_else(|| self.malformed(cosi::GET))
    }

    /// Every resource of a kind, with its id.
    pub async fn resources<K: cosi::Kind>(&self) -> Result<Vec<(String, K)>, Failure> {
        let all = self.all_stored().await?.into_iter();
        Ok(all.map(|it| (it.metadata.id, it.spec)).collect())
    }

    pub async fn all_stored<K: cosi::Kind>(&self) -> Result<Vec<Stored<K>>, Failure> {
        let found: Vec<cosi::Found> = self
            .collect(cosi::LIST, cosi::ListRequest::of::<K>())
            .await?;
        let all: Option<_> = found.into_iter().map(Stored::decode).collect();
        all.ok_or_else(|| self.malformed(cosi::LIST))
    }

    pub fn malformed(&self, method: &'static str) -> Failure {
        Failure {
            address: self.address,
            method,
            code: None,
            text: "its reply is malformed".into(),
        }
    }
}

async fn in_time<T>(
    address: Ipv4Addr,
    method: &'static str,
    deadline: Duration,
    call: impl Future<Output = Result<T, Status>>,
) -> Result<T, Failure> {
    let (code, text) = match tokio::time::timeout(deadline, call).await {
        Ok(Ok(value)) => return Ok(value),
        // tonic makes a status of a broken connection too, but only that kind has a source.
        Ok(Err(status)) if status.source().is_some() => (None, root_cause(&status)),
        Ok(Err(status)) => (Some(status.code()), status.message().to_owned()),
        Err(_) => (None, format!("no answer in {deadline:?}")),
    };
    Err(Failure {
        address,
        method,
        code,
        text,
    })
}

impl Failure {
    pub fn describe(&self, scrubber: &Scrubber) -> String {
        let method = self.method.rsplit('/').next().unwrap_or(self.method);
        let text = scrubber.scrub(&self.text);
        // Without a code, the words are not the node's.
        let text = match self.code {
            Some(code) => format!("{} ({code:?})", Quoted(text)),
            None => text,
        };
        format!("Talos call {method} to {} failed: {text}", self.address)
    }

    /// For a call that changes the node. Only a refusal proves that it took no effect.
    pub fn of_change(&self, scrubber: &Scrubber) -> PortError {
        let cause = self.describe(scrubber);
        match self.code {
            Some(Code::FailedPrecondition) => PortError::Unavailable(cause),
            Some(Code::InvalidArgument | Code::PermissionDenied | Code::Unimplemented) => {
                PortError::refused(cause, "check the node's role and Talos version")
            }
            _ => PortError::Unanswered(cause),
        }
    }
}

/// For a call that only reads, and so cannot have taken effect.
impl From<Failure> for PortError {
    fn from(failure: Failure) -> Self {
        match failure.of_change(&Scrubber::default()) {
            Self::Unanswered(text) => Self::Unavailable(text),
            other => other,
        }
    }
}
