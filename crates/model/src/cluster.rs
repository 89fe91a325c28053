//! Each phase as a type, which holds the evidence for it.

use super::{Claim, Node, NodeName, Phase, State, StepKind, kind};

/// Nothing is known to exist.
#[derive(Debug)]
pub struct Empty;

/// Every machine exists, carries our mark and is on.
#[derive(Debug)]
pub struct Provisioned {
    machines: Vec<Claim>,
}

/// Every machine has an address, and its Talos API answers.
#[derive(Debug)]
pub struct Healthy {
    nodes: Vec<Node>,
}

/// Every node has accepted its config, and the control planes answer over mutual TLS.
#[derive(Debug)]
pub struct TalosConfigured {
    nodes: Vec<Node>,
}

/// etcd runs on the pinned node, and the Kubernetes API is ready there.
#[derive(Debug)]
pub struct Bootstrapped {
    nodes: Vec<Node>,
    founder: NodeName,
}

/// The API answers at its endpoint, every control plane votes in etcd, and every node is Ready.
#[derive(Debug)]
pub struct Networked {
    bootstrapped: Bootstrapped,
    /// `None` without kube-vip.
    vip_holder: Option<NodeName>,
}

/// Flux reports the pushed revision as applied.
#[derive(Debug)]
pub struct GitOps {
    networked: Networked,
    revision: String,
}

/// A phase as a type.
pub trait Stage {
    const PHASE: Phase;

    /// The nodes that the next phase's steps may talk to.
    fn nodes(&self) -> &[Node] {
        &[]
    }
}

/// A phase that follows another.
pub trait Successor: Stage + Sized {
    type Previous: Stage;

    /// The only constructor. `None` when the journal lacks the evidence.
    fn gather(previous: Self::Previous, state: &State) -> Option<Self>;
}

impl Stage for Empty {
    const PHASE: Phase = Phase::Empty;
}

impl Stage for Provisioned {
    const PHASE: Phase = Phase::Provisioned;
}

impl Successor for Provisioned {
    type Previous = Empty;

    fn gather(_: Empty, state: &State) -> Option<Self> {
        state.evidence::<kind::Secrets>(None)?;
        let machines: Vec<_> = state.machines().map(|it| it.claim.clone()).collect();
        (!machines.is_empty()).then_some(Self { machines })
    }
}

impl Stage for Healthy {
    const PHASE: Phase = Phase::Healthy;

    fn nodes(&self) -> &[Node] {
        &self.nodes
    }
}

impl Successor for Healthy {
    type Previous = Provisioned;

    fn gather(previous: Provisioned, state: &State) -> Option<Self> {
        // A machine that joins a cluster later is no node until it has been found.
        let nodes: Vec<_> = (previous.machines.iter())
            .filter_map(|claim| state.node(claim))
            .collect();
        (!nodes.is_empty()).then_some(Self { nodes })
    }
}

impl Stage for TalosConfigured {
    const PHASE: Phase = Phase::TalosConfigured;

    fn nodes(&self) -> &[Node] {
        &self.nodes
    }
}

impl Successor for TalosConfigured {
    type Previous = Healthy;

    fn gather(Healthy { mut nodes }: Healthy, state: &State) -> Option<Self> {
        state.evidence::<kind::Talosconfig>(None)?;
        nodes.retain(|node| state.evidence::<kind::Config>(Some(&node.name)).is_some());
        (!nodes.is_empty()).then_some(Self { nodes })
    }
}

impl Stage for Bootstrapped {
    const PHASE: Phase = Phase::Bootstrapped;

    fn nodes(&self) -> &[Node] {
        &self.nodes
    }
}

impl Successor for Bootstrapped {
    type Previous = TalosConfigured;

    fn gather(previous: TalosConfigured, state: &State) -> Option<Self> {
        all_confirmed(state, [StepKind::Etcd, StepKind::Kubeconfig, StepKind::Api])?;
        Some(Self {
            nodes: previous.nodes,
            founder: state.intent::<kind::Etcd>(None)?.clone(),
        })
    }
}

impl Stage for Networked {
    const PHASE: Phase = Phase::Networked;

    fn nodes(&self) -> &[Node] {
        self.bootstrapped.nodes()
    }
}

impl Successor for Networked {
    type Previous = Bootstrapped;

    fn gather(bootstrapped: Bootstrapped, state: &State) -> Option<Self> {
        all_confirmed(state, [StepKind::Quorum, StepKind::Ready])?;
        let vip_holder = state.evidence::<kind::KubeVip>(None).cloned();
        if vip_holder.is_none() {
            state.evidence::<kind::Endpoint>(None)?;
        }
        Some(Self {
            bootstrapped,
            vip_holder,
        })
    }
}

impl Stage for GitOps {
    const PHASE: Phase = Phase::GitOps;

    fn nodes(&self) -> &[Node] {
        self.networked.nodes()
    }
}

impl Successor for GitOps {
    type Previous = Networked;

    fn gather(networked: Networked, state: &State) -> Option<Self> {
        all_confirmed(state, [StepKind::FluxManifests, StepKind::Flux])?;
        Some(Self {
            networked,
            revision: state.evidence::<kind::FluxSync>(None)?.clone(),
        })
    }
}

fn all_confirmed(state: &State, kinds: impl IntoIterator<Item = StepKind>) -> Option<()> {
    let confirmed = |kind: StepKind| Some(state.live(&kind.id())?.evidence.is_some());
    (kinds.into_iter().all(|kind| confirmed(kind) == Some(true))).then_some(())
}

/// A cluster whose phase is known only at run time: what a replay yields.
#[derive(Debug)]
pub enum AnyCluster {
    Empty(Empty),
    Provisioned(Provisioned),
    Healthy(Healthy),
    TalosConfigured(TalosConfigured),
    Bootstrapped(Bootstrapped),
    Networked(Networked),
    GitOps(GitOps),
}

impl AnyCluster {
    pub fn phase(&self) -> Phase {
        match self {
            Self::Empty(_) => Empty::PHASE,
            Self::Provisioned(_) => Provisioned::PHASE,
            Self::Healthy(_) => Healthy::PHASE,
            Self::TalosConfigured(_) => TalosConfigured::PHASE,
            Self::Bootstrapped(_) => Bootstrapped::PHASE,
            Self::Networked(_) => Networked::PHASE,
            Self::GitOps(_) => GitOps::PHASE,
        }
    }

    /// The node on which etcd was bootstrapped.
    pub fn founder(&self) -> Option<&NodeName> {
        match self {
            Self::Bootstrapped(cluster) => Some(&cluster.founder),
            _ => Some(&self.networked()?.bootstrapped.founder),
        }
    }

    pub fn vip_holder(&self) -> Option<&NodeName> {
        self.networked()?.vip_holder.as_ref()
    }

    /// The commit that Flux was last seen to have applied.
    pub fn revision(&self) -> Option<&str> {
        match self {
            Self::GitOps(cluster) => Some(&cluster.revision),
            _ => None,
        }
    }

    fn networked(&self) -> Option<&Networked> {
        match self {
            Self::Networked(cluster) => Some(cluster),
            Self::GitOps(cluster) => Some(&cluster.networked),
            _ => None,
        }
    }

    fn next(self, state: &State) -> Option<Self> {
        Some(match self {
            Self::Empty(cluster) => Self::Provisioned(Successor::gather(cluster, state)?),
            Self::Provisioned(cluster) => Self::Healthy(Successor::gather(cluster, state)?),
            Self::Healthy(cluster) => Self::TalosConfigured(Successor::gather(cluster, state)?),
            Self::TalosConfigured(cluster) => {
                Self::Bootstrapped(Successor::gather(cluster, state)?)
            }
            Self::Bootstrapped(cluster) => Self::Networked(Successor::gather(cluster, state)?),
            Self::Networked(cluster) => Self::GitOps(Successor::gather(cluster, state)?),
            Self::GitOps(_) => return None,
        })
    }
}

impl State {
    /// Replays the cluster as far as its recorded phase and its evidence both go.
    pub fn cluster(&self) -> Option<AnyCluster> {
        (Phase::ALL.into_iter().rev())
            .filter(|phase| *phase <= self.phase())
            .find_map(|phase| self.cluster_at(phase))
    }

    pub(super) fn cluster_at(&self, phase: Phase) -> Option<AnyCluster> {
        let mut cluster = self.identity().map(|_| AnyCluster::Empty(Empty))?;
        while cluster.phase() < phase {
            cluster = cluster.next(self)?;
        }
        Some(cluster)
    }
}
