//! The resolved `network` block.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::HelmChart;
use butler_model::ApiHost;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// The nodes' own subnet. Static addresses need it, and a gateway.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subnet: Option<Ipv4Net>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nameservers: Vec<Ipv4Addr>,
    pub pod_cidr: Ipv4Net,
    pub service_cidr: Ipv4Net,
    /// Kube-OVN's link between nodes and pods.
    pub join_cidr: Ipv4Net,
    pub cni: Cni,
}

/// Where the Kubernetes API answers, at port 6443. The keys of each kind tell it from the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Endpoint {
    /// A free address, which kube-vip raises on one control plane.
    KubeVip { vip: Ipv4Addr, kube_vip: KubeVip },
    /// One of the provider's assets, whose address is known only once it exists.
    LoadBalancer { load_balancer: LoadBalancer },
    /// A free address, which Talos itself raises on one control plane.
    TalosVip {
        vip: Ipv4Addr,
        endpoint: TalosVip,
        /// Unset, it is the one that the patches put on the VIP's network, or else the node's card.
        #[serde(skip_serializing_if = "Option::is_none")]
        vip_link: Option<String>,
    },
    /// The user's own load balancer, or a name that leads to the control planes.
    External { endpoint: ApiHost },
}

/// The word for it in the file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TalosVip {
    #[serde(rename = "talos-vip")]
    Chosen,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoadBalancer {
    /// The provider's name for its size.
    pub r#type: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KubeVip {
    /// With its tag.
    pub image: String,
    /// Unset, kube-vip uses the interface of the default route.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interface: Option<String>,
    /// Whether it also raises the addresses of LoadBalancer Services.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub services: bool,
    /// Where those addresses are, so that no node takes one for its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub service_ranges: Vec<Ipv4Net>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cni {
    pub name: CniName,
    /// Unset for those that butler does not install.
    #[serde(flatten)]
    pub helm: Option<HelmChart>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CniName {
    KubeOvn,
    Cilium,
    /// Talos' own.
    Flannel,
    /// The user brings one, as an add-on or through patches.
    None,
}

impl CniName {
    /// Also that of its Helm release.
    pub const fn name(self) -> &'static str {
        match self {
            Self::KubeOvn => "kube-ovn",
            Self::Cilium => "cilium",
            Self::Flannel => "flannel",
            Self::None => "none",
        }
    }
}

impl Endpoint {
    pub const fn kube_vip(&self) -> Option<&KubeVip> {
        match self {
            Self::KubeVip { kube_vip, .. } => Some(kube_vip),
            _ => None,
        }
    }

    /// The address, if it moves from one control plane to another.
    pub const fn vip(&self) -> Option<Ipv4Addr> {
        match self {
            Self::KubeVip { vip, .. } | Self::TalosVip { vip, .. } => Some(*vip),
            Self::LoadBalancer { .. } | Self::External { .. } => None,
        }
    }
}
