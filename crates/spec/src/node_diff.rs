//! Which nodes the pools call for, given those that a cluster has and has had.
//!
//! A pool has `count` slots. A node keeps its slot for life and its successor inherits it, along
//! with its static address and its turn among the provider's hosts. A name is never inherited.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::Ipv4Addr;

use super::{Allocation, Host, Pool, Spec};
use butler_model::{HostId, MachineIntent, NodeName, Role, Shape, State, StepKind, kind};

/// One node that the spec asks for.
#[derive(Clone, Debug, PartialEq)]
pub struct Node<'a> {
    pub name: NodeName,
    pub pool: &'a Pool,
    pub slot: u32,
    /// Its slot's place among all slots, control planes first, counted from 0.
    pub ordinal: usize,
    pub address: Option<Ipv4Addr>,
    /// Where machines are borrowed, unless none is left for it.
    pub allocation: Option<Allocation<'a>>,
}

/// Retired nodes are in none of the lists.
#[derive(Debug, Default)]
pub struct NodeDiff<'a> {
    /// They have a machine as the spec asks.
    pub kept: Vec<Node<'a>>,
    /// They have no machine yet.
    pub newcomers: Vec<Node<'a>>,
    pub outgoing: Vec<Outgoing>,
}

/// A node whose machine the spec does not ask for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outgoing {
    pub node: NodeName,
    pub pool: String,
    pub role: Role,
    pub misfit: Misfit,
    /// That of its slot, if the spec still has that and wants a successor there.
    pub ordinal: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    Surplus,
    Role,
    Shape,
    Unlisted,
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Surplus => "is no longer in the file",
            Self::Role => "has another role in the file",
            Self::Shape => "has another size or address in the file",
            Self::Unlisted => "has a machine that is no longer in the inventory",
        })
    }
}

impl Node<'_> {
    /// For a newcomer: whether no machine holds its address or its hardware.
    pub fn is_unobstructed(&self, state: &State) -> bool {
        let obstructs = |MachineIntent { shape, .. }: &MachineIntent| {
            let hardware = self.allocation.zip(shape.inventory_host);
            (self.address.is_some() && shape.static_address == self.address)
                || hardware.is_some_and(|(allocation, id)| allocation.host.is(id))
        };
        (self.address.is_none() && self.allocation.is_none()) || !state.machines().any(obstructs)
    }

    pub fn shape(&self) -> Shape {
        if let Some(allocation) = self.allocation {
            return Shape {
                static_address: self.address,
                inventory_host: Some(allocation.id),
                ..Shape::default()
            };
        }
        Shape {
            cpu: self.pool.cpu,
            memory_mib: self.pool.memory.mib(),
            disk_gib: self.pool.disk.gib(),
            static_address: self.address,
            extra_disks_gib: self.pool.extra_disks.iter().map(|it| it.gib()).collect(),
            server_type: self.pool.server_type.clone(),
            inventory_host: None,
        }
    }
}

impl Spec {
    /// The nodes that the cluster is to have, control planes first, in an order that does not
    /// depend on the file's.
    pub fn nodes(&self, state: &State) -> Vec<Node<'_>> {
        let NodeDiff {
            mut kept,
            newcomers,
            ..
        } = self.node_diff(state);
        kept.extend(newcomers);
        kept.sort_by_key(|node| node.ordinal);
        kept
    }

    pub fn node_diff(&self, state: &State) -> NodeDiff<'_> {
        let mut machines: Vec<_> = state.machines().collect();
        machines.retain(|machine| !state.is_retired(&machine.claim.node));
        machines.sort_by_cached_key(|machine| machine.claim.node.sort_key());
        let mut kept = BTreeMap::new();
        let mut outgoing = Vec::new();
        for machine in machines {
            let (misfit, ordinal) = match self.node_of(machine) {
                None => (Misfit::Surplus, None),
                Some(it) if it.pool.role != machine.claim.role => (Misfit::Role, Some(it.ordinal)),
                Some(it) if it.shape().inventory_host != machine.shape.inventory_host => {
                    (Misfit::Unlisted, Some(it.ordinal))
                }
                Some(it) if it.shape() != machine.shape => (Misfit::Shape, Some(it.ordinal)),
                Some(it) if kept.contains_key(&it.ordinal) => (Misfit::Surplus, None),
                Some(it) => {
                    kept.insert(it.ordinal, it);
                    continue;
                }
            };
            outgoing.push(Outgoing {
                node: machine.claim.node.clone(),
                pool: machine.claim.pool.clone(),
                role: machine.claim.role,
                misfit,
                ordinal,
            });
        }
        let mut newcomers = self.newcomers(state, &kept.keys().copied().collect());
        if let Some(inventory) = self.inventory() {
            let keep = kept
                .values()
                .filter_map(|node| Some(node.allocation?.host.id()));
            let held = Vec::from_iter(state.machines().filter_map(|it| it.shape.inventory_host));
            let retired = Vec::from_iter(state.retired_hosts());
            let is_among = |ids: &[HostId], host: &Host| ids.iter().any(|id| host.is(*id));
            let reluctance = |host: &Host| (is_among(&held, host), is_among(&retired, host));
            inventory.lend(&mut newcomers, &self.pools, keep, reluctance);
        }
        NodeDiff {
            newcomers,
            kept: kept.into_values().collect(),
            outgoing,
        }
    }

    /// What the spec asks for in this machine's slot, under the machine's name.
    pub fn node_of(&self, machine: &MachineIntent) -> Option<Node<'_>> {
        let MachineIntent { claim, shape, slot } = machine;
        let pool = self.pools.iter().find(|pool| pool.name == claim.pool)?;
        // Taking one address out of a list must not displace the nodes after it.
        let listed = (0..).zip(&pool.addresses);
        let mut listed = listed.filter(|(_, it)| Some(**it) == shape.static_address);
        let slot = (listed.next().map(|(slot, _)| slot).or(*slot))
            .unwrap_or_else(|| claim.node.number().saturating_sub(1));
        let mut node = (slot < pool.count).then(|| self.node_in(pool, slot, claim.node.clone()))?;
        // A node keeps the machine that it has, whatever that is labelled now.
        if let Some(inventory) = self.inventory() {
            node.allocate(shape.inventory_host.and_then(|id| inventory.allocation(id)));
        }
        Some(node)
    }

    /// Whether the node is to go.
    pub fn removes(&self, state: &State, node: &NodeName) -> bool {
        let fits = |machine: &MachineIntent| {
            (self.node_of(machine)).is_some_and(|it| {
                (it.pool.role, &it.shape()) == (machine.claim.role, &machine.shape)
            })
        };
        state.is_retired(node) || !state.intent::<kind::Machine>(Some(node)).is_none_or(fits)
    }

    fn newcomers(&self, state: &State, filled: &BTreeSet<usize>) -> Vec<Node<'_>> {
        let is_unused = |name: &NodeName| {
            !state.is_retired(name) && state.live(&StepKind::Machine.of(name)).is_none()
        };
        let mut newcomers = Vec::new();
        for pool in &self.pools {
            let first = self.first_ordinal(pool);
            let vacant = (0..pool.count).filter(|slot| !filled.contains(&(first + *slot as usize)));
            let names = (1..).map(|number| NodeName::new(&self.name, &pool.name, number));
            let named = vacant.zip(names.filter(is_unused));
            newcomers.extend(named.map(|(slot, name)| self.node_in(pool, slot, name)));
        }
        newcomers.sort_by_key(|node| node.ordinal);
        newcomers
    }

    fn node_in<'a>(&self, pool: &'a Pool, slot: u32, name: NodeName) -> Node<'a> {
        Node {
            name,
            pool,
            slot,
            ordinal: self.first_ordinal(pool) + slot as usize,
            address: pool.addresses.get(slot as usize).copied(),
            allocation: None,
        }
    }

    fn first_ordinal(&self, pool: &Pool) -> usize {
        let earlier =
            (self.pools.iter()).filter(|it| (it.role, &it.name) < (pool.role, &pool.name));
        earlier.map(|it| it.count as usize).sum()
    }
}
