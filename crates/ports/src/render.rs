//! What talosctl and flux generate, offline.

use std::net::Ipv4Addr;

use async_trait::async_trait;
use secrecy::SecretString;

use super::Result;
use butler_model::{ApiHost, NodeName, Role};
use butler_spec::{Patch, Version};

#[async_trait]
pub trait Renderer: Send + Sync {
    /// New certificate authorities and tokens, in talosctl's format.
    async fn secrets(&self, talos: Version) -> Result<SecretString>;

    /// A validated machine config. The same request and secrets give the same bytes.
    async fn machine_config(
        &self,
        secrets: &SecretString,
        request: &ConfigRequest,
    ) -> Result<SecretString>;

    /// Fails where [`Self::machine_config`] would, with whatever secrets.
    async fn try_out(&self, request: &ConfigRequest) -> Result<()>;

    /// An admin's talosconfig whose one context is named after the cluster. Its endpoints are
    /// `endpoints`, and its node is the first of them.
    async fn talosconfig(
        &self,
        secrets: &SecretString,
        cluster: &str,
        endpoints: &[Ipv4Addr],
    ) -> Result<SecretString>;

    /// The output of `flux install --export`, byte for byte.
    async fn flux_components(&self, export: &FluxExport) -> Result<String>;
}

#[derive(Clone, Debug)]
pub struct FluxExport {
    pub namespace: String,
    /// The cluster's, by which the controllers find each other.
    pub dns_domain: String,
    /// The controllers beyond the usual ones.
    pub extras: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConfigRequest {
    pub cluster: String,
    /// One of the patches gives the node this name.
    pub node: NodeName,
    /// The Kubernetes API is at port 6443 of this host.
    pub endpoint: ApiHost,
    pub role: Role,
    /// The release whose format and defaults are generated, which may be older than the node's.
    pub talos: Version,
    pub kubernetes: Version,
    pub installer_image: String,
    pub install_disk: String,
    /// Applied in order.
    pub patches: Vec<Patch>,
}
