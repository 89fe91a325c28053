//! The cluster's own NAT network.
//!
//! A machine's MAC follows from its address, and the network reserves every address for its MAC. So
//! the definition never changes as nodes come and go, and a successor inherits the lease.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::Deserialize;
use uuid::Uuid;

use super::domain::Domain;
use super::virsh::Virsh;
use super::xml::element;
use super::{Libvirt, host};
use butler_model::Mac;
use butler_ports::{PortError, Presence, Result};
use butler_spec::overlaps;

/// Locally administered, and QEMU's by custom.
const MAC_PREFIX: [u8; 2] = [0x52, 0x54];

#[derive(Debug, Deserialize)]
pub struct Network {
    pub name: String,
    pub uuid: Uuid,
    bridge: Option<Bridge>,
    #[serde(default)]
    ip: Vec<Ip>,
    #[serde(default)]
    route: Vec<Ip>,
}

#[derive(Debug, Deserialize)]
struct Bridge {
    #[serde(rename = "@name")]
    name: Option<String>,
}

#[derive(Debug, Deserialize)]
struct Ip {
    #[serde(rename = "@address")]
    address: String,
    #[serde(rename = "@netmask")]
    netmask: Option<Ipv4Addr>,
    #[serde(rename = "@prefix")]
    prefix: Option<u8>,
}

impl Ip {
    /// `None` for IPv6.
    fn net(&self) -> Option<Ipv4Net> {
        let address: Ipv4Addr = self.address.parse().ok()?;
        // Without either, libvirt goes by the address' class.
        let by_class = match address.octets()[0] {
            ..128 => 8,
            128..192 => 16,
            192.. => 24,
        };
        match self.netmask {
            Some(netmask) => Ipv4Net::with_netmask(address, netmask).ok(),
            None => Ipv4Net::new(address, self.prefix.unwrap_or(by_class)).ok(),
        }
    }
}

impl Network {
    pub async fn all(virsh: &Virsh) -> Result<Vec<Self>> {
        let uuids = virsh.uuids(&["net-list", "--all"]).await?;
        virsh.dump("net-dumpxml", &uuids).await
    }

    /// The host's address in it, with the prefix length.
    pub fn gateway(&self) -> Option<Ipv4Net> {
        self.ip.iter().find_map(Ip::net)
    }

    /// The ranges that the host routes into it while it runs.
    pub fn ranges(&self) -> impl Iterator<Item = Ipv4Net> {
        let nets = self.ip.iter().chain(&self.route).filter_map(Ip::net);
        nets.map(|it| it.trunc()).filter(|it| it.prefix_len() > 0)
    }

    pub fn bridge(&self) -> Option<&str> {
        self.bridge.as_ref()?.name.as_deref()
    }
}

pub fn mac_of(address: Ipv4Addr) -> Mac {
    let ([a, b], [c, d, e, f]) = (MAC_PREFIX, address.octets());
    Mac([a, b, c, d, e, f])
}

pub fn address_of(Mac([a, b, address @ ..]): Mac) -> Option<Ipv4Addr> {
    ([a, b] == MAC_PREFIX).then(|| address.into())
}

impl Libvirt {
    pub(super) async fn network_presence(&self, id: Uuid) -> Result<Presence> {
        let Some(network) = self.network(id).await? else {
            return Ok(Presence::Absent);
        };
        Ok(if network.gateway() != self.gateway().ok() {
            Presence::Outdated("it has another subnet".into())
        } else if !self.is_running(id).await? {
            Presence::Outdated("it is stopped".into())
        } else {
            Presence::Present
        })
    }

    pub(super) async fn build_network(&self, name: &str, id: Uuid) -> Result<()> {
        let gateway = self.gateway()?;
        let mut network = self.network(id).await?;
        if network
            .take_if(|it| it.gateway() != Some(gateway))
            .is_some()
        {
            if let Some(user) = self.network_user(id).await? {
                let cause = format!("the network {name} has another subnet, and {user}");
                let hint = "put `network.subnet` and `network.gateway` back as they were";
                return Err(PortError::refused(cause, hint));
            }
            self.remove_network(id).await?;
        }
        if self.is_running(id).await? {
            return Ok(());
        }
        self.require_free_subnet(name, id).await?;
        if network.is_none() {
            let xml = definition(name, id, gateway);
            if let Err(error) = self.virsh.submit(&["net-define"], &xml).await {
                // Say so if another cluster has just won the race for the subnet.
                self.require_free_subnet(name, id).await?;
                return Err(error);
            }
        }
        self.virsh.change(&["net-start", &id.to_string()]).await
    }

    pub(super) async fn remove_network(&self, id: Uuid) -> Result<()> {
        if self.network_user(id).await?.is_some() {
            return Ok(());
        }
        if self.is_running(id).await? {
            self.virsh.change(&["net-destroy", &id.to_string()]).await?;
        }
        match self.network(id).await? {
            Some(_) => self.virsh.change(&["net-undefine", &id.to_string()]).await,
            None => Ok(()),
        }
    }

    pub(super) async fn network_user(&self, id: Uuid) -> Result<Option<String>> {
        let Some(network) = self.network(id).await? else {
            return Ok(None);
        };
        let domains = Domain::all_versions(&self.virsh).await?;
        let user = (domains.iter()).find(|it| it.uses_network(&network.name, network.bridge()));
        Ok(user.map(|it| format!("the domain {} is attached to it", it.name)))
    }

    /// Fails if the network's name or its subnet is somebody else's.
    pub(super) async fn require_free_subnet(&self, name: &str, id: Uuid) -> Result<Ipv4Net> {
        let subnet = self.gateway()?.trunc();
        let (ours, others): (Vec<_>, Vec<_>) =
            (Network::all(&self.virsh).await?.into_iter()).partition(|it| it.uuid == id);
        if others.iter().any(|it| it.name == name) {
            return Err(PortError::refused(
                format!("the name {name} is taken by a network that this cluster did not create"),
                format!(
                    "butler leaves it alone: rename the cluster, or remove that network with \
                     `sudo virsh net-destroy {name}` and `sudo virsh net-undefine {name}`"
                ),
            ));
        }
        // While it runs, the route is its own.
        let routes = match self.is_running(id).await? {
            true => Vec::new(),
            false => host::routes(&self.virsh).await?,
        };
        let network = (others.iter()).find(|it| it.ranges().any(|it| overlaps(it, subnet)));
        let route = routes.iter().find(|it| overlaps(**it, subnet));
        let holder = (network.map(|it| format!("libvirt's network {}", it.name)))
            .or(route.map(|it| format!("this computer's route to {it}")));
        let hint = match ours.is_empty() {
            true => {
                "set `network.subnet` to a free range, or leave it out and run the same command again"
            }
            false => "take that away, or `butler destroy` the cluster for it to get another subnet",
        };
        match holder {
            None => Ok(subnet),
            Some(holder) => Err(PortError::refused(
                format!("the subnet {subnet} overlaps {holder}"),
                hint,
            )),
        }
    }

    fn gateway(&self) -> Result<Ipv4Net> {
        let both = self.addressing.gateway.zip(self.addressing.subnet);
        let gateway = both.and_then(|(it, subnet)| Ipv4Net::new(it, subnet.prefix_len()).ok());
        gateway.ok_or_else(|| {
            let cause = "the cluster was brought up on a bridge";
            PortError::refused(cause, "put `bridge` back in the file")
        })
    }

    async fn network(&self, id: Uuid) -> Result<Option<Network>> {
        if !self
            .virsh
            .uuids(&["net-list", "--all"])
            .await?
            .contains(&id)
        {
            return Ok(None);
        }
        Ok(self.virsh.dump("net-dumpxml", &[id]).await?.pop())
    }

    async fn is_running(&self, network: Uuid) -> Result<bool> {
        Ok(self.virsh.uuids(&["net-list"]).await?.contains(&network))
    }
}

fn definition(name: &str, id: Uuid, gateway: Ipv4Net) -> String {
    // libvirt gives a bridge's name to one network only, so two cannot get the same subnet.
    let bridge = format!("virbr-{:08x}", gateway.network().to_bits());
    let reserve = |it| element("host").attr("mac", mac_of(it)).attr("ip", it);
    let guests = gateway.hosts().filter(|it| *it != gateway.addr());
    let ip = element("ip")
        .attr("address", gateway.addr())
        .attr("prefix", gateway.prefix_len())
        .child(element("dhcp").children(guests.map(reserve)));
    element("network")
        .child(element("name").text(name))
        .child(element("uuid").text(id))
        .child(element("forward").attr("mode", "nat"))
        .child(element("bridge").attr("name", bridge).attr("stp", "off"))
        .child(ip)
        .to_string()
}
