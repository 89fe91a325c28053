//! Certificates and keys as Talos writes them: base64 around PEM, under labels of its own.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

/// No variant quotes its input, which may be a key.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("not base64-encoded text")]
    Base64,
    #[error("not in PEM format")]
    Pem,
    #[error("the PEM block is not a {0}")]
    Label(&'static str),
}

/// Unwraps a `crt` or `key` field of a machine config, talosconfig or kubeconfig.
pub fn decode_field(field: &str) -> Result<String, KeyError> {
    let bytes = STANDARD.decode(field.trim()).ok();
    bytes
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .ok_or(KeyError::Base64)
}

pub fn encode_field(pem: &str) -> String {
    STANDARD.encode(pem)
}

/// Reads the first certificate in `pem`.
pub fn certificate(pem: &str) -> Result<CertificateDer<'static>, KeyError> {
    let block = pem::parse(pem).map_err(|_| KeyError::Pem)?;
    match block.tag() {
        "CERTIFICATE" => Ok(block.into_contents().into()),
        _ => Err(KeyError::Label("certificate")),
    }
}

/// Reads a private key, including PKCS#8 labelled `ED25519 PRIVATE KEY`, which rustls skips.
pub fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>, KeyError> {
    let block = pem::parse(pem).map_err(|_| KeyError::Pem)?;
    let der = block.contents().to_vec();
    match block.tag() {
        "PRIVATE KEY" | "ED25519 PRIVATE KEY" => Ok(PrivateKeyDer::Pkcs8(der.into())),
        "EC PRIVATE KEY" => Ok(PrivateKeyDer::Sec1(der.into())),
        "RSA PRIVATE KEY" => Ok(PrivateKeyDer::Pkcs1(der.into())),
        _ => Err(KeyError::Label("private key")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block(label: &str) -> String {
        pem::encode(&pem::Pem::new(label, [1, 2, 3]))
    }

    #[test]
    fn the_talos_label_means_pkcs8() {
        let field = encode_field(&block("ED25519 PRIVATE KEY"));
        let key = private_key(&decode_field(&field).unwrap()).unwrap();
        assert_eq!(key, PrivateKeyDer::Pkcs8(vec![1, 2, 3].into()));
    }

    #[test]
    fn keys_and_certificates_are_not_mistaken_for_each_other() {
        assert!(private_key(&block("CERTIFICATE")).is_err());
        assert!(certificate(&block("PRIVATE KEY")).is_err());
        assert_eq!(certificate("junk"), Err(KeyError::Pem));
        assert_eq!(decode_field("%"), Err(KeyError::Base64));
    }
}
