//! The addresses of the NAT network that butler makes on libvirt.
//!
//! Each comes from the file, or else from what the cluster has already, or else from what is free.
//! They are recorded with the spec before anything is created.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ipnet::Ipv4Net;

use super::Context;
use super::network::NetworkKeys;
use super::pools::PoolKeys;
use crate::form::Key;
use crate::problem::Report;
use crate::{NamedNode, Pool, Spec, overlaps};
use butler_model::{Digest, NodeName};

/// Where a /24 is looked for. A VPN may route one of the private ranges whole.
const RANGES: [Ipv4Net; 3] = [
    Ipv4Net::new_assert(Ipv4Addr::new(10, 5, 0, 0), 16),
    Ipv4Net::new_assert(Ipv4Addr::new(172, 30, 0, 0), 16),
    Ipv4Net::new_assert(Ipv4Addr::new(192, 168, 192, 0), 18),
];

/// The network's definition has a DHCP entry for each address.
const PREFIXES: RangeInclusive<u8> = 22..=29;

#[derive(Clone, Copy)]
pub struct Nat {
    pub subnet: Ipv4Net,
    pub gateway: Ipv4Addr,
    pub vip: Ipv4Addr,
}

type Pools = Key<Vec<Key<PoolKeys>>>;

impl Nat {
    /// After an error, it is a stand-in that lets the other checks go on.
    pub fn allocate(
        network: &NetworkKeys,
        pools: &Pools,
        context: Context<'_>,
        report: &mut Report,
    ) -> Self {
        let of_nodes =
            (pools.items().flat_map(|(_, pool)| pool.all_addresses())).map(|(_, it)| *it);
        let singles = [&network.gateway, &network.vip].map(Key::value);
        let mut used = BTreeSet::from_iter(singles.into_iter().flatten().chain(of_nodes));
        if !used.is_empty() {
            let fix = "the addresses in the file need it: add `subnet` under `network`, or \
                       remove them for butler to choose";
            network.subnet.or_missing(None, fix, report);
        }
        let subnet = subnet(network, context, report);
        let was = recorded(context).filter(|was| was.network.subnet == Some(subnet));
        used.extend(was.iter().flat_map(|was| was.static_addresses()));
        let mut choose = |key: &Key<Ipv4Addr>, recorded: Option<Ipv4Addr>| {
            let free = || subnet.hosts().find(|it| !used.contains(it));
            let address = key.value().or(recorded).or_else(free);
            used.extend(address);
            address.unwrap_or(subnet.addr())
        };
        Self {
            subnet,
            gateway: choose(&network.gateway, was.and_then(|was| was.network.gateway)),
            vip: choose(&network.vip, was.and_then(|it| it.network.endpoint.vip())),
        }
    }

    /// Gives an address to each node that the file gives none.
    pub fn assign(
        &self,
        pools: &mut [Pool],
        network: &NetworkKeys,
        context: Context<'_>,
        report: &mut Report,
    ) {
        let listed = pools.iter().flat_map(Pool::static_addresses);
        let mut used = BTreeSet::from_iter(listed.chain([self.gateway, self.vip]));
        let mut open = Vec::from_iter(pools.iter_mut().filter(|it| it.uses_dhcp()));
        // The order of the file's pools must decide nothing.
        open.sort_by_key(|pool| (pool.role, pool.name.clone()));
        let mut keeps = |it: &Ipv4Addr| self.subnet.contains(it) && used.insert(*it);
        for pool in &mut open {
            for node in pool.nodes.iter_mut().filter(|it| it.address.is_none()) {
                node.address = held_by_node(&node.name, context)
                    .filter(&mut keeps)
                    .map(Into::into);
            }
            if pool.nodes.is_empty() {
                pool.addresses = held_by(&pool.name, context);
                pool.addresses.retain(&mut keeps);
                pool.addresses.truncate(pool.count as usize);
            }
        }
        // A machine that has left the file has its address for a while yet.
        let leaving = recorded(context).into_iter().flat_map(Spec::named_nodes);
        used.extend(leaving.filter_map(NamedNode::ipv4));
        let mut free = self.subnet.hosts().filter(|it| !used.contains(it));
        for pool in &mut open {
            for node in pool.nodes.iter_mut().filter(|it| it.address.is_none()) {
                node.address = free.next().map(Into::into);
            }
            let lacking = (pool.count as usize).saturating_sub(pool.static_addresses().count());
            if pool.nodes.is_empty() {
                pool.addresses.extend(free.by_ref().take(lacking));
            }
        }
        if (open.iter()).any(|pool| pool.static_addresses().count() < pool.count as usize) {
            let what = format!("({}) has too few addresses for the nodes", self.subnet);
            let fix = format!("set it to a larger range, up to a /{}", PREFIXES.start());
            let problem = network.subnet.problem(&what, fix);
            report.error(problem.provisional_if(network.subnet.is_unset()));
        }
    }
}

fn recorded(context: Context<'_>) -> Option<&Spec> {
    context.recorded.filter(|was| was.has_own_network())
}

/// After the loss of the state folder, only the host knows.
fn held_by(pool: &str, context: Context<'_>) -> Vec<Ipv4Addr> {
    let held = match recorded(context) {
        Some(was) => {
            (was.pools.iter().find(|it| it.name == pool)).map(|it| it.static_addresses().collect())
        }
        None => (context.libvirt_host).and_then(|it| it.addresses.get(pool).cloned()),
    };
    held.unwrap_or_default()
}

/// Only the host knows the address of a node that the file has not named so far.
fn held_by_node(node: &NodeName, context: Context<'_>) -> Option<Ipv4Addr> {
    let was = recorded(context).and_then(|was| was.named_nodes().find(|it| it.name == *node));
    was.and_then(NamedNode::ipv4)
        .or_else(|| context.libvirt_host?.nodes.get(node).copied())
}

fn subnet(network: &NetworkKeys, context: Context<'_>, report: &mut Report) -> Ipv4Net {
    let key = &network.subnet;
    if let Some(subnet) = key.value() {
        if !PREFIXES.contains(&subnet.prefix_len()) {
            let (shortest, longest) = PREFIXES.into_inner();
            let fix = format!("use a prefix from /{shortest} to /{longest}");
            report.error(key.problem("is of a size that butler makes no network of", fix));
        } else if matches!(
            subnet.addr().octets(),
            [0 | 127 | 224.., ..] | [169, 254, ..]
        ) {
            let fix = "use a private range, or remove it for butler to choose";
            report.error(key.problem("is reserved for another purpose", fix));
        }
        return subnet;
    }
    let host = context.libvirt_host;
    let mut taken = host.map(|host| host.taken.clone()).unwrap_or_default();
    taken.extend(network.ranges(context).iter().map(|range| range.net));
    let is_free = |subnet: &Ipv4Net| !taken.iter().any(|it| overlaps(*it, *subnet));
    // While the cluster has neither a network nor a machine, another may have taken its subnet.
    let is_binding = host.is_none_or(|host| host.emulated.is_some());
    let recorded = recorded(context).and_then(|was| was.network.subnet);
    (host.and_then(|host| host.subnet))
        .or(recorded.filter(|it| is_binding || is_free(it)))
        .or_else(|| candidates(context.cluster).find(is_free))
        .unwrap_or_else(|| {
            let what = "is missing, and the ranges that butler chooses from are all in use";
            report.error(key.problem(what, "set it to a free private range"));
            RANGES[0]
        })
}

/// They start at a place that follows from the name, so that clusters seldom want the same one.
fn candidates(cluster: &str) -> impl Iterator<Item = Ipv4Net> {
    let offset = usize::from_str_radix(&Digest::of(cluster).short()[..2], 16).unwrap_or(0);
    RANGES.into_iter().flat_map(move |range| {
        let mut subnets = Vec::from_iter(range.subnets(24).into_iter().flatten());
        let first = offset % subnets.len();
        subnets.rotate_left(first);
        subnets
    })
}
