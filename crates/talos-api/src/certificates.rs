//! What a certificate says, and whether a key belongs to it.

use jiff::Timestamp;
use p256::pkcs8::EncodePrivateKey;
use rcgen::KeyPair;
use rustls::pki_types::PrivateKeyDer;
use x509_parser::certificate::X509Certificate;

use super::keys::{self, KeyError};

/// When the certificate in a `crt` field expires.
pub fn expiry(field: &str) -> Result<Timestamp, KeyError> {
    let seconds = read(field, |it| it.validity().not_after.timestamp())?;
    Ok(Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX))
}

/// Whether a `key` field holds the key of the certificate in a `crt` field.
pub fn is_pair(crt: &str, key: &str) -> Result<bool, KeyError> {
    let key = keys::private_key(&keys::decode_field(key)?)?;
    let key = rustls::crypto::ring::sign::any_supported_type(&key);
    let key = key.map_err(|_| KeyError::Label("usable private key"))?;
    read(crt, |it| {
        (key.public_key()).is_some_and(|public| *public == *it.public_key().raw)
    })
}

fn read<T>(field: &str, read: impl FnOnce(&X509Certificate<'_>) -> T) -> Result<T, KeyError> {
    let der = keys::certificate(&keys::decode_field(field)?)?;
    let parsed = x509_parser::parse_x509_certificate(&der);
    Ok(read(&parsed.map_err(|_| KeyError::Label("certificate"))?.1))
}

/// An authority's key, of either kind that Talos makes, ready to sign with.
pub fn signing_key(pem: &str) -> Result<KeyPair, KeyError> {
    let key = match keys::private_key(pem)? {
        // rcgen loads only PKCS#8.
        PrivateKeyDer::Sec1(key) => p256::SecretKey::from_sec1_der(key.secret_sec1_der())
            .ok()
            .and_then(|it| KeyPair::try_from(it.to_pkcs8_der().ok()?.as_bytes()).ok()),
        key => KeyPair::try_from(&key).ok(),
    };
    key.ok_or(KeyError::Label("P-256 or Ed25519 key"))
}
