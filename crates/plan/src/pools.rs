//! Finds each machine of an imported cluster its place in the file's pools.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use butler_model::{Claim, HostId, MachineIntent, Shape};
use butler_spec::{NamedNode, Pool, Spec};

pub struct DiscoveredMachine {
    /// Its pool is empty, unless a mark names one.
    pub claim: Claim,
    /// Where it answers, if it does.
    pub address: Option<Ipv4Addr>,
    pub inventory_host: Option<HostId>,
}

/// The machines, in the same order, as if the file had asked for them. The error names one that it
/// has no room for.
pub fn assign_pools(
    spec: &Spec,
    arrivals: &[DiscoveredMachine],
) -> Result<Vec<MachineIntent>, String> {
    // Those that can sit in one place only choose first.
    let mut order = Vec::from_iter(arrivals.iter().enumerate());
    order.sort_by_cached_key(|(_, it)| {
        let has_pool = spec.pools.iter().any(|pool| it.is_named_for(pool));
        (it.address.is_none(), !has_pool, it.claim.node.sort_key())
    });
    let (mut taken, mut seated) = (BTreeSet::new(), Vec::new());
    for (index, arrival) in order {
        let mut pools = Vec::from_iter(
            spec.pools
                .iter()
                .filter(|pool| arrival.may_join(spec, pool)),
        );
        pools.sort_by_key(|pool| !arrival.is_named_for(pool));
        let mut seats = pools
            .into_iter()
            .flat_map(|pool| arrival.slots_in(pool).map(move |it| (pool, it)));
        let seat = seats.find(|(pool, slot)| taken.insert((&pool.name, *slot)));
        let machine = seat.and_then(|(pool, slot)| arrival.in_seat(spec, pool, slot));
        seated.push((index, machine.ok_or_else(|| arrival.describe())?));
    }
    seated.sort_by_key(|(index, _)| *index);
    Ok(seated.into_iter().map(|(_, machine)| machine).collect())
}

impl DiscoveredMachine {
    fn is_named_for(&self, pool: &Pool) -> bool {
        let Claim { cluster, node, .. } = &self.claim;
        self.claim.pool == pool.name
            || pool.named(node).is_some()
            || node.sort_key().0 == format!("{}-{}", cluster.name, pool.name)
    }

    fn may_join(&self, spec: &Spec, pool: &Pool) -> bool {
        let suits = |id| {
            let is_named = pool.named(&self.claim.node).is_some();
            (spec.host(id)).is_some_and(|host| is_named || host.suits(pool, &spec.pools))
        };
        pool.role == self.claim.role
            && (self.claim.pool.is_empty() || self.claim.pool == pool.name)
            && self.inventory_host.is_none_or(suits)
    }

    /// A slot goes with its name and its static address, where the pool lists those.
    fn slots_in(&self, pool: &Pool) -> impl Iterator<Item = u32> {
        (0..pool.count).filter(|slot| {
            let named = pool.nodes.get(*slot as usize);
            let listed = pool.addresses.get(*slot as usize).copied();
            let address = listed.or(named.and_then(NamedNode::ipv4));
            named.is_none_or(|it| it.name == self.claim.node)
                && (address.zip(self.address)).is_none_or(|(listed, own)| listed == own)
        })
    }

    fn in_seat(&self, spec: &Spec, pool: &Pool, slot: u32) -> Option<MachineIntent> {
        let claim = Claim {
            pool: pool.name.clone(),
            ..self.claim.clone()
        };
        let shape = Shape {
            inventory_host: self.inventory_host,
            ..Shape::default()
        };
        let mut machine = MachineIntent::found(claim, shape, Some(slot));
        machine.shape = spec.node_of(&machine)?.shape();
        Some(machine)
    }

    fn describe(&self) -> String {
        let Claim { node, role, .. } = &self.claim;
        let at = self
            .address
            .map(|it| format!(" at {it}"))
            .unwrap_or_default();
        format!("the {role} {node}{at}")
    }
}
