//! The order in which a cluster that is at work is changed: one move at a time, each followed by a
//! climb that sees it healthy. The next move follows from the state, so a run can stop anywhere.

use std::collections::BTreeSet;

use super::TargetNodes;
use butler_manifests::machine_config;
use butler_model::{NodeName, Phase, Role, State, StepId, StepKind, Version, kind};
use butler_spec::{Node, NodeDiff, Outgoing, Spec};

/// How much a run may change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All that the spec asks for.
    Everything,
    /// It fills vacancies and mends drift, but takes no working node out of service. It does not
    /// wait for the nodes that are `excused`.
    Mending { excused: BTreeSet<NodeName> },
}

impl Scope {
    pub const MENDING: Self = Self::Mending {
        excused: BTreeSet::new(),
    };

    pub fn excuses(&self, node: &NodeName) -> bool {
        matches!(self, Self::Mending { excused } if excused.contains(node))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Move {
    /// More nodes may join now, or more add-ons be installed.
    Grow,
    Remove(Vec<Outgoing>),
    /// These may take a new Talos and a new config.
    Update(Vec<NodeName>),
    UpdateKubeProxy,
}

pub fn cast(spec: &Spec, state: &State, scope: &Scope) -> TargetNodes {
    let node_diff = spec.node_diff(state);
    let admitted = admitted(&node_diff, state, scope);
    let mut wanted: Vec<_> = node_diff.kept.iter().chain(admitted).collect();
    wanted.sort_by_key(|node| node.ordinal);
    let wanted: Vec<_> = wanted.into_iter().map(|node| node.name.clone()).collect();
    let is_wanted = BTreeSet::from_iter(&wanted);
    let present = || state.machines().map(|it| it.claim.node.clone());
    let outgoing = present().filter(|it| !is_wanted.contains(it) && state.may_have_joined(it));
    let mut cast = TargetNodes {
        outgoing: outgoing.collect(),
        updating: state
            .updating()
            .filter(|it| is_wanted.contains(it))
            .collect(),
        upgrades: *scope == Scope::Everything,
        has_departed: state.departed().next().is_some(),
        is_partial: present().any(|node| scope.excuses(&node)),
        wanted,
    };
    for nodes in [&mut cast.wanted, &mut cast.outgoing, &mut cast.updating] {
        nodes.retain(|node| !scope.excuses(node));
    }
    cast
}

/// For a cluster that has just been seen healthy. `upgradable` are the nodes whose Talos is not the
/// file's.
pub fn next_move(
    spec: &Spec,
    state: &State,
    scope: &Scope,
    upgradable: &BTreeSet<NodeName>,
) -> Option<Move> {
    let node_diff = spec.node_diff(state);
    if !admitted(&node_diff, state, scope).is_empty() {
        return Some(Move::Grow);
    }
    let kube_proxy =
        lags_kube_proxy(state, spec.kubernetes.version).then_some(Move::UpdateKubeProxy);
    if *scope != Scope::Everything {
        return kube_proxy.filter(|_| state.restore().is_some());
    }
    let removals = removals(spec, &node_diff);
    if !removals.is_empty() {
        return Some(Move::Remove(removals));
    }
    let updates = updates(spec, state, &node_diff, upgradable);
    if !updates.is_empty() {
        return Some(Move::Update(updates));
    }
    kube_proxy.or_else(|| new_addons(spec, state).next().map(|_| Move::Grow))
}

/// A new add-on may need what a roll brings, such as a kernel module, and so waits for its end.
pub fn postponed(spec: &Spec, state: &State, scope: &Scope) -> Vec<StepId> {
    let is_at_work = *scope == Scope::Everything && state.phase() >= Phase::Networked;
    Vec::from_iter(new_addons(spec, state).filter(|_| is_at_work && is_rolling(spec, state)))
}

fn new_addons(spec: &Spec, state: &State) -> impl Iterator<Item = StepId> {
    (spec.addons.iter().map(|it| StepKind::Addon.of(&it.name)))
        .filter(|id| state.live(id).is_none_or(|it| it.evidence.is_none()))
}

/// Whether the node has yet to be given the config that the spec asks for now.
pub fn lacks_config(spec: &Spec, state: &State, node: &Node<'_>) -> bool {
    let inputs = machine_config::digest(&machine_config::request(spec, state, node));
    (state.intent::<kind::Config>(Some(&node.name))).is_none_or(|given| given.inputs != inputs)
}

/// Whether a roll towards this spec has been begun, or called for, and not finished.
pub fn is_rolling(spec: &Spec, state: &State) -> bool {
    let is_behind = |node: &Node<'_>| state.in_service() && lacks_config(spec, state, node);
    state.updating().next().is_some() || spec.node_diff(state).kept.iter().any(is_behind)
}

/// Whether the control plane is to get another release of Kubernetes.
pub fn lacks_kubernetes(spec: &Spec, state: &State, node: &Node<'_>) -> bool {
    let given = (state.intent::<kind::Config>(Some(&node.name))).and_then(|it| it.releases);
    node.pool.role == Role::ControlPlane
        && given.is_some_and(|it| it.kubernetes != spec.kubernetes.version)
}

/// Whether a control plane is to join with other releases than the present ones have. That begins
/// an upgrade ahead of any roll.
pub fn newcomer_leads_upgrade(spec: &Spec, state: &State) -> bool {
    let wanted = (spec.talos.version, spec.kubernetes.version);
    let newcomers = spec.node_diff(state).newcomers;
    state.in_service()
        && newcomers
            .iter()
            .any(|it| it.pool.role == Role::ControlPlane)
        && machine_config::control_plane_releases(state)
            .any(|it| (it.talos, it.kubernetes) != wanted)
}

/// Talos creates kube-proxy once, and never changes it. A snapshot brings back the one of its day.
pub fn lags_kube_proxy(state: &State, wanted: Version) -> bool {
    let is_current = state.is_done(&StepKind::KubeProxy.id())
        && state.intent::<kind::KubeProxy>(None) == Some(&wanted);
    (state.live_of(StepKind::Update).next().is_some() || state.restore().is_some()) && !is_current
}

/// The newcomers that may have a machine now. In a cluster at work, control planes join one at a
/// time, and one node at a time gets a successor.
fn admitted<'a, 'b>(
    node_diff: &'a NodeDiff<'b>,
    state: &State,
    scope: &Scope,
) -> Vec<&'a Node<'b>> {
    let newcomers = (node_diff.newcomers.iter()).filter(|it| it.is_unobstructed(state));
    if !state.in_service() || state.phase() < Phase::Bootstrapped {
        return newcomers.collect();
    }
    let held = BTreeSet::from_iter(node_diff.outgoing.iter().filter_map(|it| it.ordinal));
    let is_joining = |node: &Node<'_>| {
        node.pool.role == Role::ControlPlane
            && !state.has_joined(&node.name)
            && !scope.excuses(&node.name)
    };
    let mut takes_control_plane = !node_diff.kept.iter().any(is_joining);
    let mut takes_successor =
        *scope == Scope::Everything && !node_diff.kept.iter().any(|it| held.contains(&it.ordinal));
    let mut admitted = Vec::new();
    for node in newcomers {
        let (is_control_plane, succeeds) = (
            node.pool.role == Role::ControlPlane,
            held.contains(&node.ordinal),
        );
        if (takes_control_plane || !is_control_plane) && (takes_successor || !succeeds) {
            takes_control_plane &= !is_control_plane;
            takes_successor &= !succeeds;
            admitted.push(node);
        }
    }
    admitted
}

/// Those that nobody is to succeed, or whose successor is there, go first. Any other is in its
/// successor's way, as it holds the address or the hardware.
fn removals(spec: &Spec, node_diff: &NodeDiff<'_>) -> Vec<Outgoing> {
    let filled = BTreeSet::from_iter(node_diff.kept.iter().map(|node| node.ordinal));
    let mut spare = (node_diff.outgoing.iter().rev())
        .filter(|it| it.ordinal.is_none_or(|it| filled.contains(&it)));
    let Some(first) = spare.next() else {
        return Vec::from_iter(node_diff.outgoing.first().cloned());
    };
    let pool = spec.pools.iter().find(|pool| pool.name == first.pool);
    let company = match (first.role, pool) {
        (Role::Worker, Some(pool)) => pool.max_unavailable.saturating_sub(1) as usize,
        _ => 0,
    };
    let others = spare.filter(|it| (&it.pool, it.role) == (&first.pool, first.role));
    [first]
        .into_iter()
        .chain(others.take(company))
        .cloned()
        .collect()
}

/// Control planes take new releases first, singly. Only then do the kubelets follow.
fn updates(
    spec: &Spec,
    state: &State,
    node_diff: &NodeDiff<'_>,
    upgradable: &BTreeSet<NodeName>,
) -> Vec<NodeName> {
    let is_upgradable = |node: &Node<'_>| upgradable.contains(&node.name);
    let leads_upgrade = |node: &&Node<'_>| {
        node.pool.role == Role::ControlPlane
            && (is_upgradable(node) || lacks_kubernetes(spec, state, node))
    };
    if let Some(node) = node_diff.kept.iter().find(leads_upgrade) {
        return vec![node.name.clone()];
    }
    let mut behind = (node_diff.kept.iter())
        .filter(|it| is_upgradable(it) || lacks_config(spec, state, it))
        .peekable();
    let Some(pool) = behind.peek().map(|node| node.pool) else {
        return Vec::new();
    };
    let batch = behind.take_while(|node| node.pool.name == pool.name);
    (batch.take(pool.max_unavailable as usize))
        .map(|node| node.name.clone())
        .collect()
}
