//! `cosi.resource.State`, through which Talos shows its resources.

use prost::{Enumeration, Message};

use super::machine::Timestamp;

/// [`GetRequest`] to [`Found`].
pub const GET: &str = "/cosi.resource.State/Get";
/// [`ListRequest`] to a stream of [`Found`].
pub const LIST: &str = "/cosi.resource.State/List";

/// A resource's spec, which travels encoded in [`Spec::proto_spec`].
pub trait Kind: Message + Default {
    const NAMESPACE: &str;
    const TYPE: &str;
}

/// A kind with one resource.
pub trait Singleton: Kind {
    const ID: &str;
}

#[derive(Clone, PartialEq, Message)]
pub struct GetRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub r#type: String,
    #[prost(string, tag = "3")]
    pub id: String,
}

impl GetRequest {
    pub fn of<K: Kind>(id: &str) -> Self {
        Self {
            namespace: K::NAMESPACE.into(),
            r#type: K::TYPE.into(),
            id: id.into(),
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct ListRequest {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub r#type: String,
}

impl ListRequest {
    pub fn of<K: Kind>() -> Self {
        Self {
            namespace: K::NAMESPACE.into(),
            r#type: K::TYPE.into(),
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Found {
    #[prost(message, optional, tag = "1")]
    pub resource: Option<Resource>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Resource {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<Metadata>,
    #[prost(message, optional, tag = "2")]
    pub spec: Option<Spec>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Metadata {
    #[prost(string, tag = "1")]
    pub namespace: String,
    #[prost(string, tag = "2")]
    pub r#type: String,
    #[prost(string, tag = "3")]
    pub id: String,
    #[prost(string, tag = "4")]
    pub version: String,
    /// The controller that writes it.
    #[prost(string, tag = "5")]
    pub owner: String,
    #[prost(string, tag = "6")]
    pub phase: String,
    #[prost(message, optional, tag = "8")]
    pub updated: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Spec {
    #[prost(bytes, tag = "1")]
    pub proto_spec: Vec<u8>,
    #[prost(string, tag = "2")]
    pub yaml_spec: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub enum MachineStage {
    Unknown = 0,
    Booting = 1,
    Installing = 2,
    Maintenance = 3,
    Running = 4,
    Rebooting = 5,
    ShuttingDown = 6,
    Resetting = 7,
    Upgrading = 8,
}

#[derive(Clone, PartialEq, Message)]
pub struct MachineStatus {
    #[prost(enumeration = "MachineStage", tag = "1")]
    pub stage: i32,
    #[prost(message, optional, tag = "2")]
    pub status: Option<Readiness>,
}

impl Kind for MachineStatus {
    const NAMESPACE: &str = "runtime";
    const TYPE: &str = "MachineStatuses.runtime.talos.dev";
}

impl Singleton for MachineStatus {
    const ID: &str = "machine";
}

#[derive(Clone, PartialEq, Message)]
pub struct Readiness {
    #[prost(bool, tag = "1")]
    pub ready: bool,
    #[prost(message, repeated, tag = "2")]
    pub unmet_conditions: Vec<UnmetCondition>,
}

#[derive(Clone, PartialEq, Message)]
pub struct UnmetCondition {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub reason: String,
}

/// Its id is `<link>/<address>/<prefix length>`.
#[derive(Clone, PartialEq, Message)]
pub struct AddressStatus {
    #[prost(message, optional, tag = "1")]
    pub address: Option<IpPrefix>,
    #[prost(string, tag = "7")]
    pub link_name: String,
}

impl Kind for AddressStatus {
    const NAMESPACE: &str = "network";
    const TYPE: &str = "AddressStatuses.net.talos.dev";
}

#[derive(Clone, PartialEq, Message)]
pub struct IpPrefix {
    /// Four or sixteen bytes.
    #[prost(bytes, tag = "1")]
    pub ip: Vec<u8>,
    #[prost(int32, tag = "2")]
    pub prefix_length: i32,
}

/// Its id is the link's name.
#[derive(Clone, PartialEq, Message)]
pub struct LinkStatus {
    /// An `ARPHRD_` number.
    #[prost(int32, tag = "2")]
    pub r#type: i32,
    #[prost(bytes, tag = "5")]
    pub hardware_addr: Vec<u8>,
    /// Empty for a physical link.
    #[prost(string, tag = "11")]
    pub kind: String,
    /// The card's own address, which a bond does not change. Some drivers give none.
    #[prost(bytes, tag = "30")]
    pub permanent_addr: Vec<u8>,
}

impl LinkStatus {
    pub const ETHERNET: i32 = 1;
}

impl Kind for LinkStatus {
    const NAMESPACE: &str = "network";
    const TYPE: &str = "LinkStatuses.net.talos.dev";
}

/// Its id is the kernel's name for it, as in `sda`.
#[derive(Clone, PartialEq, Message)]
pub struct Disk {
    #[prost(string, tag = "6")]
    pub serial: String,
    #[prost(string, tag = "8")]
    pub wwid: String,
    #[prost(string, tag = "11")]
    pub transport: String,
    #[prost(string, tag = "14")]
    pub dev_path: String,
    /// From Talos 1.10.
    #[prost(string, repeated, tag = "18")]
    pub symlinks: Vec<String>,
}

impl Kind for Disk {
    const NAMESPACE: &str = "runtime";
    const TYPE: &str = "Disks.block.talos.dev";
}

/// Only `os:admin` may read it.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct MachineConfig {
    /// The applied bytes, verbatim.
    #[prost(bytes, tag = "1")]
    pub yaml_marshalled: Vec<u8>,
}

impl Kind for MachineConfig {
    const NAMESPACE: &str = "config";
    const TYPE: &str = "MachineConfigs.config.talos.dev";
}

impl Singleton for MachineConfig {
    const ID: &str = "v1alpha1";
}

#[derive(Clone, PartialEq, Message)]
pub struct SystemInformation {
    #[prost(string, tag = "1")]
    pub manufacturer: String,
    #[prost(string, tag = "5")]
    pub uuid: String,
}

impl Kind for SystemInformation {
    const NAMESPACE: &str = "hardware";
    const TYPE: &str = "SystemInformations.hardware.talos.dev";
}

impl Singleton for SystemInformation {
    const ID: &str = "systeminformation";
}

/// Tells talosctl what a kind is called. Its id is the type in lower case.
#[derive(Clone, PartialEq, Message)]
pub struct ResourceDefinition {
    #[prost(string, tag = "1")]
    pub resource_type: String,
    #[prost(string, tag = "2")]
    pub display_type: String,
    #[prost(string, tag = "3")]
    pub default_namespace: String,
    #[prost(string, repeated, tag = "4")]
    pub aliases: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub all_aliases: Vec<String>,
    #[prost(message, repeated, tag = "6")]
    pub print_columns: Vec<PrintColumn>,
}

impl Kind for ResourceDefinition {
    const NAMESPACE: &str = "meta";
    const TYPE: &str = "ResourceDefinitions.meta.cosi.dev";
}

#[derive(Clone, PartialEq, Message)]
pub struct PrintColumn {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub json_path: String,
}

hide_contents!(Spec, MachineConfig);
