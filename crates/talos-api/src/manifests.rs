//! The Kubernetes objects that a control plane renders, and creates where they are missing.

use prost::Message;

use super::cosi::Kind;

/// Its YAML is the list of objects.
#[derive(Clone, PartialEq, Message)]
pub struct Manifest {}

impl Manifest {
    /// The owner of Talos' own. Those that a config inlines or links to have another.
    pub const BUILT_IN: &str = "k8s.ManifestController";
}

impl Kind for Manifest {
    const NAMESPACE: &str = "controlplane";
    const TYPE: &str = "Manifests.kubernetes.talos.dev";
}
