//! The resource from which Talos starts the kubelet, anew each time that it changes.

use prost::Message;

use super::cosi::{Kind, Singleton};

/// Its YAML has the kubelet's whole configuration under `config`.
#[derive(Clone, PartialEq, Message)]
pub struct KubeletSpec {
    #[prost(string, tag = "1")]
    pub image: String,
}

impl Kind for KubeletSpec {
    const NAMESPACE: &str = "k8s";
    const TYPE: &str = "KubeletSpecs.kubernetes.talos.dev";
}

impl Singleton for KubeletSpec {
    const ID: &str = "kubelet";
}
