//! Trusting a server that no authority vouches for.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use super::http;
use butler_model::Digest;

/// Either way, the server has to prove that it holds the certificate's key.
#[derive(Debug)]
pub struct Pin {
    fingerprint: Option<Digest>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Pin {
    /// The certificate with this SHA-256, whatever its names and dates.
    pub fn to(fingerprint: Digest) -> Self {
        let fingerprint = Some(fingerprint);
        Self {
            fingerprint,
            ..Self::any()
        }
    }

    /// For a server that has no identity yet.
    pub fn any() -> Self {
        Self {
            fingerprint: None,
            algorithms: http::crypto().signature_verification_algorithms,
        }
    }
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self
            .fingerprint
            .is_none_or(|it| it == Digest::of(certificate))
        {
            true => Ok(ServerCertVerified::assertion()),
            false => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::ServerConfig;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;

    use super::*;

    #[tokio::test]
    async fn only_the_pinned_certificate_is_trusted_although_it_is_for_another_name() {
        let own = rcgen::generate_simple_self_signed(["bmc".into()]).unwrap();
        let fingerprint = Digest::of(own.cert.der());
        let config = ServerConfig::builder_with_provider(http::crypto())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.into()], own.signing_key.into());
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}/", listener.local_addr().unwrap());
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                if let Ok(mut stream) = acceptor.accept(socket).await {
                    assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
                    stream.write_all(b"HTTP/1.1 204 -\r\n\r\n").await.unwrap();
                    stream.shutdown().await.unwrap();
                }
            }
        });
        let get = |fingerprint| http::pinned(fingerprint).unwrap().get(&url).send();
        assert_eq!(get(fingerprint).await.unwrap().status(), 204);
        assert!(http::certificate_problem(&get(Digest::ZERO).await.unwrap_err()).is_some());
    }
}
