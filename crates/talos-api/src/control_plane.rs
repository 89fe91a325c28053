//! The resources from which Talos makes a control plane's static Pods. Each Pod is named after its
//! resource's id, and carries that resource's version in an annotation.

use prost::Message;

use super::cosi::{Kind, Singleton};

const NAMESPACE: &str = "controlplane";

/// From Talos 1.14 the Pod is made from a second resource, whose id has this in front.
pub const FINAL: &str = "final-";

#[derive(Clone, PartialEq, Message)]
pub struct ApiServerConfig {
    #[prost(string, tag = "1")]
    pub image: String,
}

impl Kind for ApiServerConfig {
    const NAMESPACE: &str = NAMESPACE;
    const TYPE: &str = "APIServerConfigs.kubernetes.talos.dev";
}

impl Singleton for ApiServerConfig {
    const ID: &str = "kube-apiserver";
}

#[derive(Clone, PartialEq, Message)]
pub struct ControllerManagerConfig {
    #[prost(bool, tag = "1")]
    pub enabled: bool,
    #[prost(string, tag = "2")]
    pub image: String,
}

impl Kind for ControllerManagerConfig {
    const NAMESPACE: &str = NAMESPACE;
    const TYPE: &str = "ControllerManagerConfigs.kubernetes.talos.dev";
}

impl Singleton for ControllerManagerConfig {
    const ID: &str = "kube-controller-manager";
}

#[derive(Clone, PartialEq, Message)]
pub struct SchedulerConfig {
    #[prost(bool, tag = "1")]
    pub enabled: bool,
    #[prost(string, tag = "2")]
    pub image: String,
}

impl Kind for SchedulerConfig {
    const NAMESPACE: &str = NAMESPACE;
    const TYPE: &str = "SchedulerConfigs.kubernetes.talos.dev";
}

impl Singleton for SchedulerConfig {
    const ID: &str = "kube-scheduler";
}
