//! Telling who listens at an address, from the TLS handshake alone.

use std::net::{Ipv4Addr, SocketAddrV4};

use rustls::CertificateError;

use super::authority::Authority;
use super::tls::{self, Greeting, Stream};
use crate::http::certificate_problem;
use butler_ports::{PortError, Result};

pub enum Listener {
    /// The text says what came of dialling.
    Nobody(String),
    Unconfigured(Box<Stream>),
    Ours(Box<Stream>),
    Foreign,
}

pub async fn dial(node: SocketAddrV4, authority: Option<&Authority>) -> Result<Listener> {
    if let Some(authority) = authority {
        match tls::handshake(node, authority.admin.clone()).await {
            Ok(stream) => return Ok(Listener::Ours(Box::new(stream))),
            Err(error) if certificate_problem(&error).is_some() => {}
            Err(error) => return Ok(Listener::Nobody(error.to_string())),
        }
    }
    let chain = match tls::anonymous_handshake(node).await {
        Ok(Greeting::Open(stream)) => return Ok(Listener::Unconfigured(stream)),
        Ok(Greeting::Guarded(chain)) => chain,
        Err(error) => return Ok(Listener::Nobody(error.to_string())),
    };
    // The node may have taken its config between the two handshakes, so the second one decides.
    match authority.map(|authority| authority.verify(*node.ip(), &chain)) {
        Some(Ok(())) => Ok(Listener::Nobody("it is changing its certificate".into())),
        Some(Err(rustls::Error::InvalidCertificate(problem))) => judge(*node.ip(), &problem),
        _ => Ok(Listener::Foreign),
    }
}

/// A wrong name or date says nothing of whose node it is.
fn judge(address: Ipv4Addr, problem: &CertificateError) -> Result<Listener> {
    use CertificateError::*;
    match problem {
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            Err(PortError::Unavailable(format!(
                "clock skew between this machine and the node at {address} ({problem}); check \
                 this machine's clock and the node's `machine.time.servers`"
            )))
        }
        NotValidForName | NotValidForNameContext { .. } => Err(PortError::Unavailable(format!(
            "the certificate of the node at {address} does not list that address: its address \
             has changed, or lies behind NAT and belongs in `machine.certSANs`"
        ))),
        _ => Ok(Listener::Foreign),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rcgen::{
        BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd,
    };
    use rustls::server::WebPkiClientVerifier;
    use rustls::{RootCertStore, ServerConfig};
    use serde_json::json;
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;

    use super::*;
    use crate::http::crypto;
    use butler_talos_api::keys::encode_field;

    /// All have the same name, as Talos's authorities do.
    struct Cluster(CertifiedIssuer<'static, KeyPair>);

    #[derive(Clone, Copy)]
    enum Flaw {
        None,
        Expired,
        OtherAddress,
    }

    impl Cluster {
        fn new() -> Self {
            let mut params = CertificateParams::default();
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
        }

        fn authority(&self) -> Authority {
            let (crt, key) = (self.0.pem(), self.0.key().serialize_pem());
            let os = json!({"crt": encode_field(&crt), "key": encode_field(&key)});
            Authority::parse(&json!({"certs": {"os": os}}).to_string()).unwrap()
        }

        fn node(&self, configured: bool, flaw: Flaw) -> ServerConfig {
            let address = match flaw {
                Flaw::OtherAddress => "127.0.0.2",
                _ => "127.0.0.1",
            };
            let mut params = CertificateParams::new([address.into()]).unwrap();
            if let Flaw::Expired = flaw {
                params.not_after = date_time_ymd(2001, 1, 1);
            }
            let key = KeyPair::generate().unwrap();
            let chain = vec![params.signed_by(&key, &self.0).unwrap().into()];
            let mut roots = RootCertStore::empty();
            roots.add(self.0.der().clone()).unwrap();
            let clients = match configured {
                true => WebPkiClientVerifier::builder_with_provider(roots.into(), crypto())
                    .build()
                    .unwrap(),
                false => WebPkiClientVerifier::no_client_auth(),
            };
            let config = ServerConfig::builder_with_provider(crypto())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_client_cert_verifier(clients);
            config.with_single_cert(chain, key.into()).unwrap()
        }

        /// Dials an address whose successive connections `nodes` take in turn.
        async fn meets(&self, nodes: &[ServerConfig]) -> String {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let port = listener.local_addr().unwrap().port();
            let nodes = nodes.to_vec();
            tokio::spawn(async move {
                for node in nodes.into_iter().cycle() {
                    let (socket, _) = listener.accept().await.unwrap();
                    let _ = TlsAcceptor::from(Arc::new(node)).accept(socket).await;
                }
            });
            let node = SocketAddrV4::new(Ipv4Addr::LOCALHOST, port);
            match dial(node, Some(&self.authority())).await {
                Ok(Listener::Nobody(_)) => "nobody".into(),
                Ok(Listener::Unconfigured(_)) => "unconfigured".into(),
                Ok(Listener::Ours(_)) => "ours".into(),
                Ok(Listener::Foreign) => "foreign".into(),
                Err(error) => error.to_string(),
            }
        }
    }

    #[tokio::test]
    async fn the_handshake_tells_whose_node_it_is() {
        let (ours, other) = (Cluster::new(), Cluster::new());
        for (node, expected) in [
            (ours.node(true, Flaw::None), "ours"),
            (other.node(true, Flaw::None), "foreign"),
            (other.node(true, Flaw::OtherAddress), "foreign"),
            (other.node(false, Flaw::None), "unconfigured"),
            (other.node(false, Flaw::Expired), "unconfigured"),
        ] {
            assert_eq!(ours.meets(&[node]).await, expected);
        }
        assert_eq!(ours.meets(&[]).await, "nobody");
    }

    #[tokio::test]
    async fn a_wrong_date_or_address_is_named_and_is_not_foreign() {
        let ours = Cluster::new();
        for (flaw, clue) in [
            (Flaw::Expired, "clock skew"),
            (Flaw::OtherAddress, "address has changed"),
        ] {
            let verdict = ours.meets(&[ours.node(true, flaw)]).await;
            assert!(verdict.contains(clue), "{verdict}");
        }
    }

    #[tokio::test]
    async fn a_node_that_takes_our_config_between_the_handshakes_is_not_foreign() {
        let ours = Cluster::new();
        let nodes = [
            Cluster::new().node(false, Flaw::None),
            ours.node(true, Flaw::None),
        ];
        assert_eq!(ours.meets(&nodes).await, "nobody");
    }
}
