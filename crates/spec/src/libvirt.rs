//! The settings of libvirt, and what its host has to say about the ones that the file leaves out.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Provider, Spec};
use butler_model::{Digest, NodeName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Libvirt {
    pub uri: Url,
    /// Unset, the cluster has a NAT network of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bridge: Option<String>,
    /// Unset, the cluster has a storage pool of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// An ISO or a disk image on this computer. Unset, one is downloaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<PathBuf>,
    /// Unset, a download comes from the Talos Image Factory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_url: Option<Url>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_sha256: Option<Digest>,
    /// QEMU emulates the CPU, in place of using KVM.
    pub emulate: bool,
}

impl Libvirt {
    /// What an emulated machine adds to the kernel arguments of its image.
    pub const EMULATED_KERNEL: [&str; 7] = [
        // An emulated CPU does not speculate.
        "nopti",
        "mitigations=off",
        // Every timer interrupt is dear, and a huge page cannot be flushed alone.
        "highres=off",
        "nowatchdog",
        "transparent_hugepage=never",
        "talos.dashboard.disabled=1",
        // In QEMU 7.2 `cmpxchg16b` can garble the flags, and the kernel's allocator then panics.
        "clearcpuid=cx16",
    ];
}

/// A libvirt host, as far as it decides a cluster's defaults.
#[derive(Clone, Debug, Default)]
pub struct LibvirtHost {
    pub has_kvm: bool,
    /// The host's routes, and the subnets of libvirt's other networks.
    pub taken: Vec<Ipv4Net>,
    /// The subnet of the cluster's own network, if that exists.
    pub subnet: Option<Ipv4Net>,
    /// Whether the cluster's machines are emulated, if it has any.
    pub emulated: Option<bool>,
    /// The addresses that they have on the cluster's own network, by pool.
    pub addresses: BTreeMap<String, Vec<Ipv4Addr>>,
    /// The same, by node.
    pub nodes: BTreeMap<NodeName, Ipv4Addr>,
}

impl Spec {
    pub fn libvirt(&self) -> Option<&Libvirt> {
        match &self.provider {
            Provider::Libvirt(libvirt) => Some(libvirt),
            _ => None,
        }
    }

    pub fn is_emulated(&self) -> bool {
        self.libvirt().is_some_and(|libvirt| libvirt.emulate)
    }

    /// Whether butler makes the nodes' network, and so hands out every address in it.
    pub fn has_own_network(&self) -> bool {
        self.libvirt().is_some_and(|it| it.bridge.is_none())
    }
}

/// Whether two ranges have an address in common.
pub fn overlaps(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}
