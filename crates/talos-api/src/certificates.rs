//! What a certificate says, and whether a key belongs to it.

use jiff::Timestamp;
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
    match keys::private_key(pem)? {
        PrivateKeyDer::Sec1(key) => KeyPair::try_from(p256_pkcs8(key.secret_sec1_der())?),
        key => KeyPair::try_from(&key),
    }
    .map_err(|_| KeyError::Label("P-256 or Ed25519 key"))
}

/// Wraps a P-256 key in PKCS#8, the only encoding that rcgen loads.
fn p256_pkcs8(sec1: &[u8]) -> Result<Vec<u8>, KeyError> {
    const SEQUENCE: u8 = 0x30;
    const OCTET_STRING: u8 = 0x04;
    /// Version 0, then the algorithm: id-ecPublicKey on prime256v1.
    const HEADER: &[u8] = b"\x02\x01\x00\x30\x13\
        \x06\x07\x2a\x86\x48\xce\x3d\x02\x01\
        \x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
    let tagged = |tag: u8, content: &[u8]| match u8::try_from(content.len()) {
        Ok(short @ ..0x80) => Ok([&[tag, short], content].concat()),
        Ok(long) => Ok([&[tag, 0x81, long], content].concat()),
        Err(_) => Err(KeyError::Label("P-256 key")),
    };
    tagged(SEQUENCE, &[HEADER, &tagged(OCTET_STRING, sec1)?].concat())
}
