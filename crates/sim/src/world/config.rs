//! A machine config, as far as it decides how a node behaves.

use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::Ipv4Net;
use serde::Deserialize;
use serde_json::Value;

use butler_model::{Digest, Role};
use butler_spec::{Image, Version};

const STATIC_DISK_KEY: &str = "/machine/systemDiskEncryption/ephemeral/keys/0/static";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeConfig {
    pub text: Arc<str>,
    pub digest: Digest,
    pub role: Role,
    pub endpoint: Ipv4Addr,
    /// The static address, and a VIP that is held without kube-vip.
    pub addresses: Vec<Ipv4Addr>,
    /// Which of its addresses the kubelet may take, and which etcd advertises.
    valid_subnets: Vec<String>,
    advertised_subnets: Vec<String>,
    /// The issuer and the audience of the service account tokens that its API server accepts.
    pub tokens: [String; 2],
    pub authority: String,
    /// The version of Talos that it would install on an empty disk.
    pub installer: Version,
    pub schematic: Option<Digest>,
    pub kubelet: Version,
    /// Of the API server, the controller manager and the scheduler. `None` on a worker.
    pub control_plane: Option<Version>,
    /// Stands for the settings that only a reboot changes.
    pub read_at_boot: Value,
    pub has_own_vip: bool,
    pub has_flannel: bool,
    /// Its kubelet asks for a serving certificate.
    pub asks_to_serve: bool,
    /// The kubelet exits on one of its flags.
    pub breaks_kubelet: bool,
    /// So does the API server.
    pub breaks_api_server: bool,
    pub breaks_scheduler: bool,
    pub breaks_proxy: bool,
    /// EPHEMERAL is encrypted, and whether with a passphrase from the config.
    pub encrypts: bool,
    pub has_static_disk_key: bool,
    /// It has the document that an extension's service waits for.
    pub configures_extension: bool,
}

impl NodeConfig {
    /// Reads what the in-memory renderer wrote.
    pub fn parse(text: &str) -> Self {
        let mut document: Value = serde_json::from_str(text).unwrap();
        let version = |pointer| version_of(document.pointer(pointer)?.as_str()?);
        let rules = |key: &str| Vec::deserialize(&document[key]).unwrap_or_default();
        let endpoint = format!("https://{}:6443", document["endpoint"].as_str().unwrap());
        let claim = |key: &str| document[key].as_str().unwrap_or(&endpoint).to_owned();
        Self {
            valid_subnets: rules("validSubnets"),
            advertised_subnets: rules("advertisedSubnets"),
            tokens: ["issuer", "audiences"].map(claim),
            text: text.into(),
            digest: Digest::of(text),
            role: Role::deserialize(&document["role"]).unwrap(),
            endpoint: Ipv4Addr::deserialize(&document["endpoint"]).unwrap(),
            addresses: serde_json::from_value(document["addresses"].clone()).unwrap_or_default(),
            authority: document["authority"].as_str().unwrap().to_owned(),
            installer: version("/machine/install/image").unwrap(),
            schematic: (document["machine"]["install"]["image"].as_str())
                .and_then(Image::schematic_of),
            kubelet: version("/machine/kubelet/image").unwrap(),
            control_plane: version("/cluster/apiServer/image"),
            has_own_vip: document["hasOwnVip"] == true,
            has_flannel: document["hasFlannel"] == true,
            asks_to_serve: document["asksToServe"] == true,
            breaks_kubelet: document["breaksKubelet"] == true,
            breaks_api_server: document["breaksApiServer"] == true,
            breaks_scheduler: document["breaksScheduler"] == true,
            breaks_proxy: document["breaksProxy"] == true,
            encrypts: document["encrypts"] == true,
            has_static_disk_key: document.pointer(STATIC_DISK_KEY).is_some(),
            configures_extension: document["configuresExtension"] == true,
            read_at_boot: document["readAtBoot"].take(),
        }
    }

    /// The address that the kubelet registers, on a machine that has these.
    pub fn node_ip(&self, addresses: &[Ipv4Addr]) -> Option<Ipv4Addr> {
        filter(addresses, &self.valid_subnets).first().copied()
    }

    /// The addresses in its etcd member's peer URLs.
    pub fn etcd_peers(&self, addresses: &[Ipv4Addr]) -> Vec<Ipv4Addr> {
        filter(addresses, &self.advertised_subnets)
    }

    /// Of another cluster's control plane.
    pub fn foreign(endpoint: Ipv4Addr) -> Self {
        let version = Version::new(1, 0, 0);
        Self {
            text: Arc::default(),
            digest: Digest::ZERO,
            role: Role::ControlPlane,
            endpoint,
            addresses: Vec::new(),
            valid_subnets: Vec::new(),
            advertised_subnets: Vec::new(),
            tokens: Default::default(),
            authority: "somebody else's".into(),
            installer: version,
            schematic: None,
            kubelet: version,
            control_plane: Some(version),
            read_at_boot: Value::Null,
            has_own_vip: false,
            has_flannel: false,
            asks_to_serve: false,
            breaks_kubelet: false,
            breaks_api_server: false,
            breaks_scheduler: false,
            breaks_proxy: false,
            encrypts: false,
            has_static_disk_key: false,
            configures_extension: false,
        }
    }
}

/// As Talos does: rule by rule, over the addresses from the lowest up.
fn filter(addresses: &[Ipv4Addr], rules: &[String]) -> Vec<Ipv4Addr> {
    let mut left = addresses.to_vec();
    left.sort();
    let mut taken = Vec::new();
    for rule in rules {
        let subnet: Ipv4Net = rule.trim_start_matches('!').parse().unwrap();
        match rule.starts_with('!') {
            true => left.extend(taken.extract_if(.., |it| subnet.contains(&*it))),
            false => taken.extend(left.extract_if(.., |it| subnet.contains(&*it))),
        }
    }
    taken
}

/// The version that an image is tagged with. One that has none does not exist.
pub fn version_of(image: &str) -> Option<Version> {
    image.rsplit_once(':')?.1.parse().ok()
}
