//! Which nodes the pools call for, given those that a cluster has and has had.
//!
//! A pool has `count` slots. A node keeps its slot for life and its successor inherits it, along
//! with its static address and its turn among the provider's hosts. Only a name that the file lists
//! is inherited, and such a node is known by that name wherever it stands in the list.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{Host, Node, Pool, Spec};
use butler_model::{
    HostId, MachineIntent, MachineOwner, NodeName, Role, State, StepKind, Typed, kind,
};

/// Retired nodes are in none of the lists.
#[derive(Debug, Default)]
pub struct NodeDiff<'a> {
    /// They have a machine that is as the spec asks, or can be made so.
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
    Host,
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Surplus => "is no longer in the file",
            Self::Role => "has another role in the file",
            Self::Shape => {
                "has an address or hardware in the file that its machine cannot be given"
            }
            Self::Host => "has a machine that the file no longer gives it",
            Self::Unlisted => "has a machine that is no longer in the inventory",
        })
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
                Some(it) => match self.misfit(state, machine, &it) {
                    Some(misfit) => (misfit, Some(it.ordinal)),
                    None if kept.contains_key(&it.ordinal) => (Misfit::Surplus, None),
                    None => {
                        kept.insert(it.ordinal, it);
                        continue;
                    }
                },
            };
            outgoing.push(Outgoing {
                node: machine.claim.node.clone(),
                pool: machine.claim.pool.clone(),
                role: machine.claim.role,
                misfit,
                ordinal,
            });
        }
        let mut newcomers = self.newcomers(state, &kept);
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
        let MachineIntent { claim, shape, .. } = machine;
        let pool = self.pools.iter().find(|pool| pool.name == claim.pool)?;
        // Taking one address out of a list must not displace the nodes after it.
        let listed = (0..).zip(&pool.addresses);
        let mut listed = listed.filter(|(_, it)| Some(**it) == shape.static_address);
        let slot = (listed.next()).map_or_else(|| slot_of(machine), |(slot, _)| slot);
        let is_wanted = match pool.nodes.is_empty() {
            true => slot < pool.count && !self.names(&claim.node),
            false => pool.named(&claim.node).is_some(),
        };
        let mut node = is_wanted.then(|| self.node_in(pool, slot, claim.node.clone()))?;
        // A node keeps the machine that it has, whatever that is labelled now.
        if let Some(inventory) = self.inventory() {
            node.allocate(shape.inventory_host.and_then(|id| inventory.allocation(id)));
        }
        Some(node)
    }

    /// Whether the node is to go.
    pub fn removes(&self, state: &State, node: &NodeName) -> bool {
        let fits = |machine: &MachineIntent| {
            (self.node_of(machine)).is_some_and(|it| self.misfit(state, machine, &it).is_none())
        };
        state.is_retired(node) || !state.machine(node).is_none_or(fits)
    }

    /// Whether the file lists a node of this name.
    pub fn names(&self, node: &NodeName) -> bool {
        self.named_nodes().any(|it| it.name == *node)
    }

    /// Whether butler could give the node's machine other hardware.
    pub fn can_resize(&self, state: &State, node: &NodeName) -> bool {
        let is_ours = |it: &MachineIntent| it.owner() == MachineOwner::Butler;
        self.abilities().resizes
            && state.machine(node).is_some_and(is_ours)
            && state.evidence::<kind::Machine>(Some(node)).is_some()
    }

    fn misfit(&self, state: &State, machine: &MachineIntent, node: &Node<'_>) -> Option<Misfit> {
        let (has, wants) = (state.shape(machine), node.shape());
        if node.pool.role != machine.claim.role {
            Some(Misfit::Role)
        } else if wants.inventory_host != has.inventory_host {
            Some(Misfit::Unlisted)
        } else if (self.inventory()).is_some_and(|it| !it.may_keep(node, &self.pools)) {
            Some(Misfit::Host)
        } else if *has == wants || (has.can_become(&wants) && self.can_resize(state, &node.name)) {
            None
        } else {
            Some(Misfit::Shape)
        }
    }

    fn newcomers(&self, state: &State, kept: &BTreeMap<usize, Node<'_>>) -> Vec<Node<'_>> {
        let is_unused = |name: &NodeName| {
            !state.is_retired(name) && state.machine(name).is_none() && !self.names(name)
        };
        let mut newcomers = Vec::new();
        for pool in &self.pools {
            let first = self.first_ordinal(pool);
            let is_vacant = |place: &u32| !kept.contains_key(&(first + *place as usize));
            let vacant = (0..pool.count).filter(is_vacant);
            if pool.nodes.is_empty() {
                let names = (1..).map(|number| NodeName::new(&self.name, &pool.name, number));
                let named = vacant.zip(names.filter(is_unused));
                newcomers.extend(named.map(|(slot, name)| self.node_in(pool, slot, name)));
            } else {
                let names = vacant.filter_map(|place| Some(&pool.nodes.get(place as usize)?.name));
                let seated = seat(pool, names, state).into_iter();
                newcomers.extend(seated.map(|(name, slot)| self.node_in(pool, slot, name.clone())));
            }
        }
        newcomers.sort_by_key(|node| node.ordinal);
        newcomers
    }

    fn node_in<'a>(&self, pool: &'a Pool, slot: u32, name: NodeName) -> Node<'a> {
        let place = pool.nodes.iter().position(|it| it.name == name);
        Node {
            ordinal: self.first_ordinal(pool) + place.unwrap_or(slot as usize),
            ..Node::in_slot(pool, slot, name)
        }
    }

    fn first_ordinal(&self, pool: &Pool) -> usize {
        let earlier =
            (self.pools.iter()).filter(|it| (it.role, &it.name) < (pool.role, &pool.name));
        earlier.map(|it| it.count as usize).sum()
    }
}

fn slot_of(machine: &MachineIntent) -> u32 {
    (machine.slot).unwrap_or_else(|| machine.claim.node.number().saturating_sub(1))
}

/// Gives each of these listed nodes its predecessor's slot, or else the lowest that is free.
fn seat<'n>(
    pool: &Pool,
    names: impl Iterator<Item = &'n NodeName>,
    state: &State,
) -> Vec<(&'n NodeName, u32)> {
    let is_of_pool = |it: &&MachineIntent| it.claim.pool == pool.name;
    let mut taken = BTreeSet::from_iter(state.machines().filter(is_of_pool).map(slot_of));
    let inherited = Vec::from_iter(names.map(|name| {
        let last = state.last_intent(&StepKind::Machine.of(name));
        let last = last.and_then(kind::Machine::intent).filter(is_of_pool);
        let is_free = |slot: &u32| taken.insert(*slot) || state.machine(name).is_some();
        (name, last.map(slot_of).filter(is_free))
    }));
    let mut free = (0..).filter(|it| !taken.contains(it));
    let fill = |(name, slot): (_, Option<u32>)| Some((name, slot.or_else(|| free.next())?));
    inherited.into_iter().filter_map(fill).collect()
}
