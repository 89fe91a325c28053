//! etcd's `Maintenance.Snapshot` call.

use std::net::SocketAddrV4;
use std::sync::Arc;

use bytes::Bytes;
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use sha2::{Digest, Sha256};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::Request;
use tonic::client::Grpc;
use tonic::transport::Endpoint;
use tonic_prost::ProstCodec;
use tower::BoxError;

#[derive(prost::Message)]
struct Part {
    #[prost(bytes = "bytes", tag = "3")]
    blob: Bytes,
}

/// The database followed by its SHA-256, which is how etcd sends it.
pub async fn take(etcd: SocketAddrV4, mut tls: ClientConfig) -> Result<Vec<u8>, BoxError> {
    tls.alpn_protocols = vec![b"h2".to_vec()];
    let tls = TlsConnector::from(Arc::new(tls));
    let connector = tower::service_fn(move |_| {
        let tls = tls.clone();
        async move {
            let stream = TcpStream::connect(etcd).await?;
            let stream = tls.connect((*etcd.ip()).into(), stream).await;
            stream.map(TokioIo::new)
        }
    });
    let endpoint = Endpoint::from_shared(format!("http://{etcd}"))?;
    let mut client = Grpc::new(endpoint.connect_with_connector(connector).await?);
    client.ready().await?;

    let method = PathAndQuery::from_static("/etcdserverpb.Maintenance/Snapshot");
    let codec = ProstCodec::<(), Part>::default();
    let reply = client.server_streaming(Request::new(()), method, codec);
    let mut parts = reply.await?.into_inner();
    let mut snapshot = Vec::new();
    while let Some(part) = parts.message().await? {
        snapshot.extend_from_slice(&part.blob);
    }
    match snapshot.split_last_chunk::<32>() {
        Some((database, sum)) if Sha256::digest(database) == *sum => Ok(snapshot),
        _ => Err("its checksum does not match".into()),
    }
}
