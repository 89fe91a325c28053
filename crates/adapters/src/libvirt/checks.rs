//! What would keep libvirt from running the machines, or this computer from reaching them.

use std::net::{Ipv4Addr, UdpSocket};
use std::path::Path;

use async_trait::async_trait;
use indicatif::HumanBytes;

use super::definition::EMULATED_KERNEL;
use super::distro::{self, Distro};
use super::host::{self, Capabilities};
use super::pool::Pool;
use super::{Libvirt, own_name, routes};
use crate::list;
use butler_ports::{Check, Checker, Finding, PortError, Presence, Result, Work};
use butler_spec::{BootFrom, Size};

/// About what Talos and the container images write to a new disk.
const DISK_NEEDED: u64 = 4 << 30;

#[async_trait]
impl Checker for Libvirt {
    async fn check(&self, check: Check, work: &Work) -> Result<Option<Finding>> {
        Ok(Some(match (check, &self.settings.bridge) {
            (Check::Credentials, _) => {
                self.virsh.read(&["uri"]).await?;
                Finding::Fine(format!("libvirt on {} answers", self.virsh.host()))
            }
            (Check::Hosts, _) => self.check_host().await?,
            (Check::Storage, _) => self.check_storage(work).await?,
            (Check::Bridge, Some(bridge)) => self.check_bridge(bridge).await?,
            (Check::Subnet, Some(_)) => self.check_route(work).await?,
            (Check::Subnet, None) => self.check_own_network(work).await?,
            (Check::Image, _) => self.check_image(work).await?,
            (Check::Capacity, _) => self.check_memory(work).await?,
            (Check::Names, _) => {
                let nodes = Vec::from_iter(work.machines.iter().map(|it| &it.node));
                self.require_free_names(nodes).await?;
                Finding::Fine("no other domain has a node's name".into())
            }
            _ => return Ok(None),
        }))
    }
}

impl Libvirt {
    async fn check_host(&self) -> Result<Finding> {
        let capabilities = Capabilities::of(&self.virsh).await?;
        let is_local = host::is_local(&self.virsh).await?;
        let dnsmasq = self.settings.bridge.is_none().then_some("dnsmasq");
        let mut missing = Vec::from_iter(dnsmasq.into_iter().chain(["qemu-img"]));
        missing.retain(|program| is_local && !distro::is_installed(program));
        if !capabilities.runs("qemu") && !capabilities.runs("kvm") {
            missing.push("QEMU for x86-64");
        }
        if !missing.is_empty() {
            let distro = is_local.then(Distro::of_this_computer);
            let cause = format!("{} lacks {}", self.virsh.host(), list(missing));
            return Err(PortError::refused(
                cause,
                distro.unwrap_or(Distro::Other).install(),
            ));
        }
        const SLOW: &str = "the machines are emulated and many times slower";
        match (self.settings.emulate, capabilities.runs("kvm")) {
            (false, true) => Ok(Finding::Fine("the machines run under KVM".into())),
            (true, true) => Ok(Finding::Doubtful(format!(
                "{SLOW}, although the host has KVM"
            ))),
            (true, false) => Ok(Finding::Doubtful(format!("the host has no KVM, so {SLOW}"))),
            (false, false) => Err(PortError::refused(
                "the machines are to run under KVM, and the host has none",
                "turn on virtualisation in its firmware; a new cluster can do without `emulate: false`",
            )),
        }
    }

    async fn check_storage(&self, work: &Work) -> Result<Finding> {
        let name = self.pool_name(&work.cluster);
        if self.settings.pool.is_none() {
            self.require_free_pool_name(&name, work.cluster.id).await?;
            return Ok(Finding::Fine(format!("butler's own pool, {name}")));
        }
        let pool = Pool::find(&self.virsh, &name).await?;
        let pool = pool.ok_or_else(|| Pool::missing(&name))?;
        pool.require_usable()?;
        let (free, needed) = (
            pool.info.available,
            DISK_NEEDED * work.machines.len() as u64,
        );
        let has = format!("the pool {name} has {} free", HumanBytes(free));
        Ok(match free < needed {
            true => Finding::Doubtful(format!(
                "{has}, and the disks soon take {}",
                HumanBytes(needed)
            )),
            false => Finding::Fine(has),
        })
    }

    async fn check_bridge(&self, bridge: &str) -> Result<Finding> {
        let host = self.virsh.host();
        // An Open vSwitch bridge would need a `<virtualport>`, so only the kernel's will do.
        let exists = if host::is_local(&self.virsh).await? {
            Path::new("/sys/class/net")
                .join(bridge)
                .join("bridge")
                .is_dir()
        } else {
            let Ok(names) = self.virsh.list(&["iface-list", "--all"]).await else {
                let doubt = format!("libvirt on {host} cannot say whether there is a {bridge}");
                return Ok(Finding::Doubtful(doubt));
            };
            (names.iter()).any(|row| row.split_whitespace().next() == Some(bridge))
        };
        match exists {
            true => Ok(Finding::Fine(format!("{host} has {bridge}"))),
            false => Err(PortError::refused(
                format!("{host} has no bridge {bridge}"),
                "name one that `ip link show type bridge` lists there",
            )),
        }
    }

    async fn check_own_network(&self, work: &Work) -> Result<Finding> {
        if !host::is_local(&self.virsh).await? {
            return Err(PortError::refused(
                format!(
                    "this computer cannot reach a NAT network on {}",
                    self.virsh.host()
                ),
                "set `bridge` to one of that host's which this computer reaches, or run butler there",
            ));
        }
        let name = own_name(&work.cluster.name);
        let subnet = self.require_free_subnet(&name, work.cluster.id).await?;
        Ok(Finding::Fine(format!(
            "butler's own network, {name}, takes {subnet}"
        )))
    }

    /// On a bridge, by the addresses that the file names.
    async fn check_route(&self, work: &Work) -> Result<Finding> {
        let of_nodes = work
            .machines
            .iter()
            .filter_map(|it| it.shape.static_address);
        let addresses = Vec::from_iter(self.addressing.endpoint.vip().into_iter().chain(of_nodes));
        if let Some(address) = addresses.iter().find(|it| !has_route(**it)) {
            return Err(PortError::refused(
                format!("this computer has no route to {address}"),
                "butler must reach the nodes: add a route, or run it in their network",
            ));
        }
        let routes = routes::specific();
        let is_routed = |address: &Ipv4Addr| routes.iter().any(|it| it.contains(address));
        Ok(match addresses.iter().find(|it| !is_routed(it)) {
            _ if addresses.is_empty() => Finding::Fine("the file names no address in it".into()),
            None => Finding::Fine("this computer has a route to it".into()),
            Some(address) => Finding::Doubtful(format!(
                "only this computer's default route leads to {address}"
            )),
        })
    }

    async fn check_image(&self, work: &Work) -> Result<Finding> {
        let (pool, volume) = (
            self.pool_name(&work.cluster),
            self.image.volume(work.cluster.id),
        );
        let seen = match self.image_presence(&pool, &volume).await? {
            Presence::Present => "the pool has it".into(),
            _ => self.image.check().await?,
        };
        Ok(
            match self.settings.emulate && self.image.kind == BootFrom::Disk {
                true => Finding::Doubtful(format!(
                    "{seen}. Emulated machines are slow, and may panic, unless it was built with the \
                 kernel arguments `{}`",
                    EMULATED_KERNEL.join(" ")
                )),
                false => Finding::Fine(seen),
            },
        )
    }

    async fn check_memory(&self, work: &Work) -> Result<Finding> {
        let stats = self.virsh.list(&["nodememstats"]).await?;
        let mib = |names: &[&str]| {
            let kib = |line: &String| match Vec::from_iter(
                line.split([' ', ':']).filter(|it| !it.is_empty()),
            )[..]
            {
                [name, kib, "KiB"] if names.contains(&name) => kib.parse::<u64>().ok(),
                _ => None,
            };
            Size::from_mib(stats.iter().filter_map(kib).sum::<u64>() / 1024)
        };
        let (total, free) = (mib(&["total"]), mib(&["free", "buffers", "cached"]));
        let needed = Size::from_mib(work.machines.iter().map(|it| it.shape.memory_mib).sum());
        let asked = format!("the new machines take {needed} of memory");
        if needed > total {
            let cause = format!("{asked}, and the host has {total}");
            return Err(PortError::refused(
                cause,
                "lower the pools' `memory` or `count`",
            ));
        }
        let seen = format!("{asked}, and the host has {free} free");
        Ok(match needed > free && !work.in_transition {
            true => Finding::Doubtful(seen),
            false => Finding::Fine(seen),
        })
    }
}

/// Connecting a UDP socket looks the route up, and sends nothing.
fn has_route(address: Ipv4Addr) -> bool {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0));
    (socket.and_then(|it| it.connect((address, butler_talos_api::PORT)))).is_ok()
}
