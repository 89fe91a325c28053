//! One node that the spec asks for.

use std::net::Ipv4Addr;

use super::{Allocation, NamedNode, Pool, Profile, Spec};
use butler_model::{MachineIntent, NodeName, Shape, State};

#[derive(Clone, Debug, PartialEq)]
pub struct Node<'a> {
    pub name: NodeName,
    pub pool: &'a Pool,
    /// Its entry in the pool's `nodes`.
    pub own: Option<&'a NamedNode>,
    /// Its place in its pool, from 0, which it keeps for life and hands to its successor.
    pub slot: u32,
    /// Its place among all that the file lists today, control planes first, from 0.
    pub ordinal: usize,
    pub address: Option<Ipv4Addr>,
    /// Where machines are borrowed, unless none is left for it.
    pub allocation: Option<Allocation<'a>>,
}

impl<'a> Node<'a> {
    pub(super) fn in_slot(pool: &'a Pool, slot: u32, name: NodeName) -> Self {
        let own = pool.named(&name);
        let listed = pool.addresses.get(slot as usize).copied();
        Self {
            name,
            pool,
            own,
            slot,
            ordinal: 0,
            address: own.and_then(NamedNode::ipv4).or(listed),
            allocation: None,
        }
    }

    pub fn profile(&self) -> &'a Profile {
        self.own.map_or(&self.pool.profile, |it| &it.profile)
    }

    /// Whether both get their settings from the same place in the file.
    pub fn is_like(&self, other: &Self) -> bool {
        std::ptr::eq(self.profile(), other.profile())
    }

    /// For a newcomer: whether nothing holds its name, its address or its hardware.
    pub fn is_unobstructed(&self, state: &State) -> bool {
        if state.machine(&self.name).is_some() || state.is_remembered(&self.name) {
            return false;
        }
        let is_exclusive = self.profile().machine.is_exclusive();
        let obstructs = |machine: &MachineIntent| {
            let MachineIntent { claim, shape, .. } = machine;
            let hardware = self.allocation.zip(shape.inventory_host);
            let precedes = claim.pool == self.pool.name && machine.slot == Some(self.slot);
            (self.address.is_some() && shape.static_address == self.address)
                || hardware.is_some_and(|(allocation, id)| allocation.host.is(id))
                || (is_exclusive && precedes && self.own.is_none())
        };
        let needs_nothing = self.address.is_none() && self.allocation.is_none() && !is_exclusive;
        needs_nothing || !state.machines().any(obstructs)
    }

    pub fn shape(&self) -> Shape {
        let hardware = match self.allocation {
            Some(allocation) => Shape {
                inventory_host: Some(allocation.id),
                ..Shape::default()
            },
            None => self.profile().machine.shape(),
        };
        Shape {
            static_address: self.address,
            ..hardware
        }
    }
}

impl Pool {
    /// A node for each of [`Self::profiles`], to read settings from. One from a documentation range
    /// stands in for an address that is not known.
    pub(super) fn samples(&self, cluster: &str) -> impl Iterator<Item = Node<'_>> + use<'_> {
        let first = (self.nodes.is_empty()).then(|| NodeName::new(cluster, &self.name, 1));
        let names = self.nodes.iter().map(|it| it.name.clone()).chain(first);
        (0..).zip(names).map(|(slot, name)| {
            let mut node = Node::in_slot(self, slot, name);
            node.address.get_or_insert(Ipv4Addr::new(192, 0, 2, 1));
            node
        })
    }
}

impl Spec {
    /// See [`Pool::samples`].
    pub fn samples(&self) -> impl Iterator<Item = Node<'_>> {
        self.pools.iter().flat_map(|it| it.samples(&self.name))
    }

    /// The disk that Talos goes on, unless a patch names another.
    pub fn install_disk<'a>(&'a self, node: &Node<'a>) -> &'a str {
        let listed = node.allocation.and_then(|it| it.host.disk.as_ref());
        let own = listed.or(node.profile().install_disk.as_ref());
        own.unwrap_or(&self.talos.install_disk)
    }
}
