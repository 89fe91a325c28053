//! A short-lived admin certificate for butler's own use, minted from the cluster's secrets. With
//! it, butler gets in when the user's files have lapsed.

use rcgen::{
    Certificate, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::CertificateDer;
use serde_json::Value;
use time::{Duration, OffsetDateTime};

use butler_talos_api::{certificates, keys};

/// A node's own certificate lasts a day, so a node further behind is out of reach anyway.
const BACKDATING: Duration = Duration::days(1);
const LIFETIME: Duration = Duration::hours(1);

pub struct AdminCertificate {
    pub authority: CertificateDer<'static>,
    pub certificate: Certificate,
    pub key: KeyPair,
}

impl AdminCertificate {
    /// `authority` is a key under `certs` in secrets.yaml. Talos reads `group` as a role. No reason
    /// is given for a failure, because a parser's error would quote the file.
    pub fn mint(secrets: &str, authority: &str, group: &str) -> Option<Self> {
        let secrets: Value = serde_saphyr::from_str(secrets).ok()?;
        let pem = |field| keys::decode_field(secrets["certs"][authority][field].as_str()?).ok();
        let authority = keys::certificate(&pem("crt")?).ok()?;
        let authority_key = certificates::signing_key(&pem("key")?).ok()?;
        let key = KeyPair::generate_for(authority_key.algorithm()).ok()?;
        let issuer = Issuer::from_ca_cert_der(&authority, authority_key).ok()?;
        Some(Self {
            certificate: params(group).signed_by(&key, &issuer).ok()?,
            authority,
            key,
        })
    }
}

fn params(group: &str) -> CertificateParams {
    let mut name = DistinguishedName::new();
    name.push(DnType::OrganizationName, group);
    name.push(DnType::CommonName, "butler");
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.distinguished_name = name;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    // Talos refuses a client certificate that is good for anything more.
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.not_before = now - BACKDATING;
    params.not_after = now + LIFETIME;
    params
}
