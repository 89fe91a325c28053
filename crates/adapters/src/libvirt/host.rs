//! What libvirt's host has, and has free.

use ipnet::Ipv4Net;
use serde::Deserialize;
use url::Url;

use super::distro::{self, Distro};
use super::domain::Domain;
use super::network::{self, Network};
use super::virsh::Virsh;
use super::{Libvirt, own_name, routes, xml};
use butler_ports::{PortError, Result};
use butler_spec::{LibvirtHost, Size, is_loopback};

#[derive(Deserialize)]
pub struct Capabilities {
    #[serde(default)]
    guest: Vec<Guest>,
}

#[derive(Deserialize)]
struct Guest {
    arch: Arch,
}

#[derive(Deserialize)]
struct Arch {
    #[serde(rename = "@name")]
    name: String,
    #[serde(default)]
    domain: Vec<Accelerator>,
}

#[derive(Deserialize)]
struct Accelerator {
    #[serde(rename = "@type")]
    kind: String,
}

impl Capabilities {
    pub async fn of(virsh: &Virsh) -> Result<Self> {
        xml::parse(&virsh.read(&["capabilities"]).await?)
    }

    /// Whether it runs x86-64 domains of this type.
    pub fn runs(&self, kind: &str) -> bool {
        let arches = self.guest.iter().map(|guest| &guest.arch);
        let mut kinds = (arches.filter(|it| it.name == "x86_64")).flat_map(|it| &it.domain);
        kinds.any(|it| it.kind == kind)
    }
}

impl Libvirt {
    /// Learns what the defaults of the cluster of this name depend on. As the first call of a run,
    /// it is the one to say why libvirt cannot be had.
    pub async fn survey(uri: &Url, cluster: &str) -> Result<LibvirtHost> {
        let virsh = &Virsh::new(uri)?;
        let capabilities = Capabilities::of(virsh).await.map_err(with_remedy(uri))?;
        let networks = Network::all(virsh).await.map_err(with_remedy(uri))?;
        let (ours, others): (Vec<_>, Vec<_>) =
            (networks.into_iter()).partition(|it| it.name == own_name(cluster));
        let mut host = LibvirtHost {
            has_kvm: capabilities.runs("kvm"),
            taken: routes(virsh).await?,
            subnet: ours.iter().find_map(|it| Some(it.gateway()?.trunc())),
            ..LibvirtHost::default()
        };
        host.taken.extend(others.iter().flat_map(Network::ranges));
        for domain in Domain::all(virsh).await? {
            if let Some(claim) = domain.claim().filter(|it| it.cluster.name == cluster) {
                host.emulated = Some(domain.is_emulated());
                let address = domain.mac().and_then(network::address_of);
                host.nodes.extend(address.map(|it| (claim.node, it)));
                let addresses = host.addresses.entry(claim.pool).or_default();
                addresses.extend(address);
                addresses.sort();
            }
        }
        Ok(host)
    }
}

/// Another computer's routes cannot be read through libvirt.
pub async fn routes(virsh: &Virsh) -> Result<Vec<Ipv4Net>> {
    Ok(match is_local(virsh).await? {
        true => routes::specific(),
        false => Vec::new(),
    })
}

pub struct Memory {
    pub total: Size,
    pub free: Size,
}

pub async fn memory(virsh: &Virsh) -> Result<Memory> {
    let stats = virsh.list(&["nodememstats"]).await?;
    let sum = |names: &[&str]| {
        let kib = |line: &String| {
            let (name, amount) = line.split_once(':')?;
            let kib = amount.trim().strip_suffix(" KiB")?.parse::<u64>().ok();
            kib.filter(|_| names.contains(&name.trim()))
        };
        Size::from_mib(stats.iter().filter_map(kib).sum::<u64>() / 1024)
    };
    Ok(Memory {
        total: sum(&["total"]),
        free: sum(&["free", "buffers", "cached"]),
    })
}

/// Whether libvirt's host is this computer. SSH to loopback may be a tunnel to another.
pub async fn is_local(virsh: &Virsh) -> Result<bool> {
    if !is_loopback(virsh.uri()) {
        return Ok(!virsh.uri().has_host());
    }
    let (theirs, ours) = (virsh.read(&["hostname"]).await?, whoami::hostname());
    let first_label = |name: &str| name.trim().split('.').next().map(str::to_lowercase);
    Ok(ours.is_ok_and(|ours| first_label(&ours) == first_label(&theirs)))
}

fn with_remedy(uri: &Url) -> impl FnOnce(PortError) -> PortError {
    move |error| {
        let PortError::Unavailable(cause) = error else {
            return error;
        };
        let distro = Distro::of_this_computer();
        let hint = if uri.has_host() {
            Distro::SSH
        } else if ["libvirtd", "virtqemud"]
            .into_iter()
            .any(distro::is_installed)
        {
            distro.start()
        } else {
            distro.install()
        };
        PortError::refused(cause, hint)
    }
}
