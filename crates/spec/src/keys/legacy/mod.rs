//! The Go Butler's bootstrap.yaml. It is read under its own names, and its keys then take their
//! places among ours, so that every later check still points at the line that was typed.

// Its keys have capitals in a row, and a field's name spells its key.
#![allow(non_snake_case)]

mod convert;
mod flux;
mod nutanix;
mod proxmox;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde_json::{Value as Json, json};

pub use convert::to_yaml;

use super::FileKeys;
use super::machine::DiskKeys;
use super::network::NetworkKeys;
use super::pin::Pin;
use super::pools::{PoolKeys, ROLE};
use super::provider::ProviderKeys;
use super::talos::{TALOS_VERSION, TalosKeys};
use crate::form::{
    Block, Choice, Form, Key, List, Nested, Place, Reader, Required, Whole, address, any_text,
    block, fold, label, size,
};
use crate::problem::Report;
use crate::schema::names_secret;
use crate::talos_release::DEFAULT_TALOS;
use crate::yaml::{Node, Value};
use crate::{Size, limits};
use butler_model::Role;
use flux::OldFlux;

const NEVER_READ: NoEffect = NoEffect("remove it; the Go Butler did not use it either");

/// A warning, and its fix.
const CERTIFICATE: (&str, &str) = (
    "must show a trusted certificate, which the Go Butler never checked",
    "for a private authority, run `butler init --from` and set `caFile`",
);

block! {
    struct OldFile {
        /// Everything.
        management_cluster: OldCluster = Required(Nested::like("{name: lab, provider: proxmox}")),
    }
}

block! {
    struct OldCluster {
        /// The cluster's name.
        name: String = Required(label("lab")),
        /// Which of the next two blocks counts.
        provider: OldProvider = Required(Choice(&[
            (OldProvider::Proxmox, &["proxmox"]),
            (OldProvider::Nutanix, &["nutanix"]),
        ])),
        /// Prism Central.
        nutanix: Node = Later,
        /// Proxmox VE.
        proxmox: Node = Later,
        /// The pools.
        nodes: Vec<Key<OldPool>> = Required(List(Nested::like("{role: control-plane, count: 3}"))),
        /// Talos, and the API's address.
        talos: OldTalos = Nested::like("{controlPlaneVIP: 192.0.2.10}"),
        /// Unused.
        _cluster_API: () = NEVER_READ,
        /// A GitLab repository.
        flux: OldFlux = Nested::like("{gitOwner: ops, gitRepository: fleet}"),
    }
}

block! {
    struct OldPool {
        /// Also the middle of its nodes' names.
        role: Role = Required(ROLE),
        /// How many nodes.
        count: u32 = Required(Whole(0..=limits::NODES)),
        /// Cores.
        cpu: u32 = Whole(1..=1024),
        /// Memory.
        ram: Size = size("8GB"),
        /// The system disk.
        disk: Size = size("50GB"),
        /// The boot image, in the provider's terms.
        iso_UUID: String = any_text("local:iso/talos.iso"),
        /// Nutanix only.
        extra_disks: Vec<Key<Size>> = List(size("100GB")),
    }
}

block! {
    struct OldTalos {
        /// Was the tag of the kube-vip image.
        version: String = any_text("v1.12.6"),
        /// The API's host and port.
        control_plane_endpoint: String = any_text("192.0.2.10:6443"),
        /// The address that kube-vip holds.
        control_plane_VIP: Ipv4Addr = address("192.0.2.10"),
        /// Scratch space.
        _bound_node_IP: () = NoEffect("remove it; butler finds the node that holds the VIP"),
        /// Unused.
        _cluster_name: () = NEVER_READ,
        /// Unused.
        _cidr: () = NEVER_READ,
        /// Unused.
        _gateway: () = NEVER_READ,
        /// Unused.
        _output_dir: () = NEVER_READ,
        /// Unused.
        _control_plane_nodes: () = NEVER_READ,
        /// Unused.
        _worker_nodes: () = NEVER_READ,
    }
}

#[derive(Clone, Copy)]
enum OldProvider {
    Proxmox,
    Nutanix,
}

pub fn is_legacy(root: &Node) -> bool {
    let entries = root.entries().unwrap_or_default();
    entries
        .iter()
        .any(|entry| fold(entry.name()) == "managementcluster")
}

pub fn read(root: &Node, place: &Place, reader: &mut Reader<'_>) -> Option<FileKeys> {
    reader.lenient = true;
    reader.home_of = &|_, _| None;
    let file: OldFile = Nested::like("").read(root, place, reader)?;
    let old = file.management_cluster.get()?;
    let provider = old.provider(reader);
    let report = &mut reader.report;
    let (talos, at) = (old.talos.keys(), &old.talos.place);
    let network = NetworkKeys {
        vip: talos.vip(report),
        ..NetworkKeys::absent(&place.child("network", &at.at), false)
    };
    let talos = TalosKeys {
        version: talos.version(report),
        ..TalosKeys::absent(at, false)
    };
    Some(FileKeys {
        name: old.name.clone(),
        provider,
        network: Key::implied(network, at),
        talos: Key::implied(talos, at),
        pools: old.pools(report),
        gitops: old
            .flux
            .clone()
            .filter_map(|flux| flux.translate(&old.flux.place, report)),
        ..FileKeys::absent(place, false)
    })
}

impl OldCluster {
    fn provider(&self, reader: &mut Reader<'_>) -> Key<ProviderKeys> {
        let place = &self.provider.place;
        let mut keys = ProviderKeys::absent(place, false);
        let unused = match self.provider.get() {
            Some(OldProvider::Proxmox) => {
                let example = "{endpoint: 'https://pve.example.net:8006'}";
                let block = Later::read_now(&self.proxmox, example, reader);
                keys.proxmox = proxmox::translate(&block, self, &mut reader.report);
                &self.nutanix
            }
            Some(OldProvider::Nutanix) => {
                let example = "{endpoint: 'https://prism.example.net:9440'}";
                let block = Later::read_now(&self.nutanix, example, reader);
                keys.nutanix = nutanix::translate(&block, self, &mut reader.report);
                &self.proxmox
            }
            None => return Key::implied(keys, place),
        };
        if let Some(node) = unused.get() {
            NoEffect("remove it; `provider` names another").read(node, &unused.place, reader);
        }
        Key::implied(keys, place)
    }

    /// The one image that the pools name.
    fn image(&self, report: &mut Report) -> Key<String> {
        let keys = self.nodes.items().map(|(_, pool)| &pool.iso_UUID);
        let mut named = keys.filter(|key| key.get().is_some());
        let Some(first) = named.next() else {
            return Key::absent(self.nodes.place.clone(), false);
        };
        for other in named.filter(|other| other.get() != first.get()) {
            let what = format!("differs from `{}`", first.place.path);
            report.error(other.problem(&what, "boot every node from the same image"));
        }
        first.clone()
    }

    /// Each pool is named after its role, so nodes keep the names that the Go Butler gave them.
    fn pools(&self, report: &mut Report) -> Key<Vec<Key<PoolKeys>>> {
        let has_disks = matches!(self.provider.get(), Some(OldProvider::Nutanix));
        for (_, OldPool { extra_disks, .. }) in self.nodes.items() {
            if !has_disks && extra_disks.items().next().is_some() {
                let fix = "remove it; the Go Butler added extra disks only on Nutanix";
                report.warn(extra_disks.problem("has no effect", fix));
            }
        }
        let mut seen = BTreeMap::new();
        let mut name = |role: Role, place: &Place| {
            let number = seen.entry(role).and_modify(|n| *n += 1).or_insert(1);
            if *number == 1 {
                return role.to_string();
            }
            let name = format!("{role}-{number}");
            let what = format!("repeats a role, so this pool is named `{name}`");
            report.warn(place.problem(&what, "run `butler init --from` to choose the names"));
            name
        };
        let mut pool = |key: Key<OldPool>| {
            let mut rest = PoolKeys::absent(&key.place, false);
            key.filter_map(|old| {
                let disk = |size: Key<Size>| {
                    let rest = DiskKeys::absent(&size.place, false);
                    (size.clone()).filter_map(|_| Some(DiskKeys { size, ..rest }))
                };
                let disks = |all: Vec<_>| has_disks.then(|| all.into_iter().map(disk).collect());
                let machine = &mut rest.profile.machine;
                (machine.cpu, machine.memory, machine.disk) = (old.cpu, old.ram, old.disk);
                machine.extra_disks = old.extra_disks.filter_map(disks);
                Some(PoolKeys {
                    name: old
                        .role
                        .clone()
                        .filter_map(|role| Some(name(role, &old.role.place))),
                    role: old.role,
                    count: old.count,
                    ..rest
                })
            })
        };
        self.nodes
            .clone()
            .filter_map(|list| Some(list.into_iter().map(&mut pool).collect()))
    }
}

impl OldTalos {
    fn vip(&self, report: &mut Report) -> Key<Ipv4Addr> {
        let (vip, endpoint) = (&self.control_plane_VIP, &self.control_plane_endpoint);
        let as_address = endpoint.clone().filter_map(|text| {
            (address("").parse)(text.strip_suffix(":6443").unwrap_or(&text)).ok()
        });
        if vip.is_unset() && as_address.get().is_some() {
            let what = "is taken as the VIP, because `controlPlaneVIP` is not set";
            let fix = "check that no machine has this address, and set `controlPlaneVIP` to it";
            report.warn(endpoint.problem(what, fix));
            return as_address;
        }
        if endpoint.get().is_some() {
            let fix = "remove it; the API is at port 6443 of the VIP";
            report.warn(endpoint.problem("has no effect", fix));
        }
        let fix =
            "add it under `talos`: a free address in the nodes' subnet, outside any DHCP pool";
        vip.clone().required(fix, report)
    }

    fn version(&self, report: &mut Report) -> Key<Pin> {
        self.version.clone().filter_map(|text| {
            let pin = (TALOS_VERSION.parse)(&text).ok();
            let meaning = match pin {
                Some(_) => "here it is the version of Talos".into(),
                None => format!("butler supports no such Talos, and defaults to v{DEFAULT_TALOS}"),
            };
            let what = format!("was kube-vip's tag in the Go Butler; {meaning}");
            report.warn(
                self.version
                    .problem(&what, "set it to the Talos version of the ISO"),
            );
            pin
        })
    }
}

/// A provider's block, which is read only if `provider` names it.
struct Later;

impl Later {
    fn read_now<T: Block>(key: &Key<Node>, like: &'static str, reader: &mut Reader<'_>) -> Key<T> {
        match key.get() {
            Some(node) => Key::read(&Nested::<T>::like(like), node, key.place.clone(), reader),
            None => Key::absent(key.place.clone(), key.is_faulty()),
        }
    }
}

impl Form for Later {
    type Value = Node;

    fn read(&self, node: &Node, _: &Place, _: &mut Reader<'_>) -> Option<Node> {
        Some(node.clone())
    }

    fn schema(&self) -> Json {
        NEVER_READ.schema()
    }

    fn example(&self) -> String {
        NEVER_READ.example()
    }
}

/// A key that is accepted, with a warning unless it is blank.
struct NoEffect(&'static str);

impl Form for NoEffect {
    type Value = ();

    fn read(&self, node: &Node, place: &Place, reader: &mut Reader<'_>) -> Option<()> {
        if let Some(text) = node.text().filter(|_| !names_secret(&place.path)) {
            reader.exposure.show(&node.at, text);
        }
        if has_content(node) {
            reader.report.warn(place.problem("has no effect", self.0));
        }
        Some(())
    }

    fn schema(&self) -> Json {
        json!({})
    }

    fn example(&self) -> String {
        "null".into()
    }
}

fn has_content(node: &Node) -> bool {
    match &node.value {
        Value::List(items) => items.iter().any(has_content),
        Value::Map(entries) => entries.iter().any(|entry| has_content(&entry.value)),
        Value::Plain(_) | Value::Quoted(_) => !node.is_blank(),
    }
}
