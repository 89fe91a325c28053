//! The resources that describe what Talos has put on a machine's disks.

use prost::{Enumeration, Message};

use super::cosi::{Kind, Singleton};

/// From Talos 1.14, each of these volumes may be a partition, and is otherwise a folder on EPHEMERAL.
pub const DETACHABLE: [&str; 4] = ["ETCD", "KUBELET", "CRI", "LOG"];

/// It exists once Talos is on a disk.
#[derive(Clone, PartialEq, Message)]
pub struct SystemDisk {
    #[prost(string, tag = "2")]
    pub dev_path: String,
}

impl Kind for SystemDisk {
    const NAMESPACE: &str = "runtime";
    const TYPE: &str = "SystemDisks.block.talos.dev";
}

impl Singleton for SystemDisk {
    const ID: &str = "system-disk";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum VolumePhase {
    Waiting = 0,
    Failed = 1,
    Ready = 6,
}

/// Its id is the volume's label.
#[derive(Clone, PartialEq, Message)]
pub struct VolumeStatus {
    /// The phases on the way read as `Waiting`.
    #[prost(enumeration = "VolumePhase", tag = "1")]
    pub phase: i32,
    /// The device. A folder has none.
    #[prost(string, tag = "2")]
    pub location: String,
    #[prost(string, tag = "3")]
    pub error: String,
}

impl Kind for VolumeStatus {
    const NAMESPACE: &str = "runtime";
    const TYPE: &str = "VolumeStatuses.block.talos.dev";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum InstallPhase {
    Pending = 0,
    Installing = 1,
    Installed = 2,
    WaitingForReboot = 3,
    Failed = 4,
}

/// Only a node whose config has an `UnattendedInstallConfig` has one.
#[derive(Clone, PartialEq, Message)]
pub struct InstallStatus {
    /// The installer that the present attempt began with.
    #[prost(string, tag = "1")]
    pub image: String,
    #[prost(enumeration = "InstallPhase", tag = "2")]
    pub phase: i32,
    #[prost(string, tag = "3")]
    pub error: String,
}

impl Kind for InstallStatus {
    const NAMESPACE: &str = "runtime";
    const TYPE: &str = "UnattendedInstallStatuses.runtime.talos.dev";
}

impl Singleton for InstallStatus {
    const ID: &str = "unattended-install";
}
