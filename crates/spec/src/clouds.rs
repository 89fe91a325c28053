//! The settings of Nutanix and of Hetzner Cloud. They serialise in the file's keys.

use std::path::PathBuf;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use url::Url;

use super::Credential;
use butler_model::Digest;

/// What is named here is named by its name or its UUID.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Nutanix {
    /// Scheme, host and port of Prism Central.
    pub endpoint: Url,
    #[serde(flatten)]
    pub login: NutanixLogin,
    /// A PEM file of authorities to trust in place of the system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
    /// Of the one certificate to trust, in place of any authority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Digest>,
    pub cluster: String,
    pub subnet: String,
    /// Unset, Prism chooses where the disks go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_container: Option<String>,
    /// An ISO image that Prism has. Unset, one is downloaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Unset, a download comes from the Talos Image Factory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_url: Option<Url>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_sha256: Option<Digest>,
    /// How many machines are created, started or deleted at once.
    pub concurrency: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum NutanixLogin {
    Key {
        api_key: Credential,
    },
    Password {
        username: String,
        password: Credential,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hetzner {
    /// With the API's version.
    pub endpoint: Url,
    pub token: Credential,
    /// A PEM file of authorities to trust in place of the system's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
    /// The load balancer is in the first.
    pub locations: Vec<String>,
    /// Unset, servers boot one of Hetzner's public Talos ISOs.
    #[serde(flatten)]
    pub boot: Option<HetznerBoot>,
    /// Who may reach the Talos and Kubernetes APIs on the nodes' public addresses.
    pub allow_from: Vec<Ipv4Net>,
    /// How many machines are created, started or deleted at once.
    pub concurrency: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HetznerBoot {
    /// An id, or a label selector.
    Snapshot(String),
    /// A name or an id.
    Iso(String),
}

impl Hetzner {
    /// The most servers that a placement group holds.
    pub const GROUP_SIZE: u32 = 10;
}
