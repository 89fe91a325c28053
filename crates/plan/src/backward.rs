//! The order of the way down, and what each action on it costs.

use std::collections::{BTreeMap, BTreeSet};

use super::forward::tiers;
use butler_model::{NodeName, Phase, Role, State, StepId, StepKind, Typed, kind};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Save etcd, if any node holds it.
    Snapshot,
    /// Journal that the step is being undone, ahead of the waves that destroy it in passing.
    Condemn(StepId),
    /// Undo these together.
    Undo(Vec<StepId>),
}

/// What it takes to bring a cluster back to a phase.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rollback {
    pub target: Phase,
    pub actions: Vec<Action>,
    /// Nodes whose machines hold data that a wipe spares, so that a new machine is no substitute.
    irreplaceable: BTreeSet<NodeName>,
    /// Those among them whose machines are handed back rather than deleted.
    inventory_host: BTreeSet<NodeName>,
    /// And those whose machines are left as they are.
    adopted: BTreeSet<NodeName>,
}

/// One line of a dry run.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Effect {
    pub action: String,
    pub erases: Option<&'static str>,
    pub keeps: Option<&'static str>,
}

impl Rollback {
    pub fn plan(state: &State, target: Phase) -> Self {
        use StepKind as K;

        let live = |kinds: &[K]| -> Vec<StepId> {
            (kinds.iter().filter(|kind| kind.phase() > target))
                .flat_map(|kind| state.live_of(*kind).map(|(id, _)| id.clone()))
                .collect()
        };
        let undo = |kinds: &[K]| Action::Undo(live(kinds));
        let mut actions = Vec::new();

        if target >= Phase::Bootstrapped {
            // A node that is being updated could not come back without the endpoint.
            actions.push(undo(&[K::Update, K::Upgrade, K::Drain]));
            actions.push(undo(&[K::FluxSync, K::FluxManifests]));
            actions.push(undo(&[K::Flux]));
            let addons = addon_waves(state, |_| target < K::Addon.phase());
            actions.extend(addons.into_iter().map(Action::Undo));
            actions.push(undo(&[K::Ready, K::Cni]));
            actions.push(undo(&[K::Quorum, K::Registration]));
            actions.push(undo(&[K::KubeVip, K::Endpoint]));
        } else {
            // What lives in etcd goes with it. So the snapshot has it all, and Kubernetes need not
            // answer.
            if state.has_etcd() || (target == Phase::Empty && state.machines().next().is_some()) {
                actions.push(Action::Snapshot);
            }
            actions.extend(live(&[K::Etcd]).into_iter().map(Action::Condemn));
            // A machine that is about to be deleted needs no wipe.
            let mut configs = live(&[K::Config]);
            configs.retain(|id| target != Phase::Empty || is_inventory_host(state, id));
            // Workers first: one that reboots has no API until a control plane signs for it.
            let (workers, control_planes) =
                configs.into_iter().partition(|id| is_worker(state, id));
            actions.extend([workers, control_planes].map(Action::Undo));
            actions.push(undo(&[K::Machine]));
            actions.push(undo(&[K::Etcd]));
            actions.push(undo(&[
                K::FluxManifests,
                K::Kubeconfig,
                K::Talosconfig,
                K::Schematic,
            ]));
            if target == Phase::Empty {
                let assets =
                    (state.live_of(K::Asset)).filter_map(|(_, it)| kind::Asset::intent(&it.intent));
                actions.extend(tiers(assets).into_values().rev().map(Action::Undo));
            } else {
                actions.push(undo(&[K::Address]));
            }
        }
        // Last, so that a Git server that does not answer holds up nothing else.
        actions.push(undo(&[K::DeployKey, K::Repository]));
        actions.retain(|action| *action != Action::Undo(Vec::new()));
        let irreplaceable = (state.machines())
            .filter(|machine| !machine.is_replaceable())
            .map(|machine| machine.claim.node.clone())
            .collect();
        let nodes = || state.machines().map(|machine| machine.claim.node.clone());
        Self {
            target,
            actions,
            irreplaceable,
            adopted: nodes().filter(|node| state.is_adopted(node)).collect(),
            inventory_host: nodes()
                .filter(|node| state.inventory_host(node).is_some())
                .collect(),
        }
    }

    /// The actions that change something outside the journal.
    pub fn effects(&self) -> Vec<Effect> {
        let of_action = |action: &Action| match action {
            Action::Snapshot => vec![Effect {
                action: "save an etcd snapshot".to_owned(),
                erases: None,
                keeps: Some("it, in snapshots/"),
            }],
            Action::Condemn(_) => Vec::new(),
            Action::Undo(steps) => steps.iter().filter_map(|id| self.effect(id)).collect(),
        };
        self.actions.iter().flat_map(of_action).collect()
    }

    pub fn erases_data(&self) -> bool {
        self.effects().iter().any(|effect| effect.erases.is_some())
    }

    fn effect(&self, id: &StepId) -> Option<Effect> {
        let subject = id.subject.as_deref().unwrap_or_default();
        let (action, erases, keeps) = match id.kind {
            StepKind::Flux => (
                "remove Flux".to_owned(),
                Some("its Git credentials and all objects of Flux's kinds"),
                Some("workloads, and all that is in Git"),
            ),
            StepKind::DeployKey => (
                "remove Flux's deploy key".to_owned(),
                None,
                Some("the repository, and its other keys"),
            ),
            StepKind::Cni => (
                "uninstall the CNI".to_owned(),
                Some("the Pod network and all objects of the CNI's kinds"),
                Some("workloads, and the CNI's files on the nodes"),
            ),
            StepKind::Addon => (
                format!("remove the add-on {subject}, unless Flux has taken it over"),
                Some("its objects, and all objects of its kinds"),
                Some("a namespace that holds anything else"),
            ),
            StepKind::Registration => (format!("unlabel {subject}"), None, None),
            StepKind::KubeVip => (
                "remove kube-vip".to_owned(),
                None,
                Some("the API on each control plane's own address"),
            ),
            StepKind::Etcd if self.target == Phase::TalosConfigured => (
                "wipe EPHEMERAL on every node".to_owned(),
                Some("etcd, container images and local volumes"),
                Some("machine configs, and all that is in Git"),
            ),
            StepKind::Config => (
                match self.irreplaceable.contains(&subject.into()) {
                    true => format!("wipe {subject}, and leave its other disks as they are"),
                    false => format!("wipe {subject}, or replace its machine if it stays silent"),
                },
                Some("its config, etcd data, container images and local volumes"),
                Some("the cluster's secrets, and all that is in Git"),
            ),
            StepKind::Machine if self.inventory_host.contains(&subject.into()) => {
                (format!("hand back the machine of {subject}"), None, None)
            }
            StepKind::Machine if self.adopted.contains(&subject.into()) => (
                format!("forget {subject}, whose machine butler did not create"),
                None,
                Some(
                    "it running, with all its data, unless etcd needs a deleted machine for its quorum",
                ),
            ),
            StepKind::Machine => (
                format!("delete the machine {subject}"),
                Some("its disks"),
                Some("history, secrets, snapshots, and all that is in Git"),
            ),
            StepKind::Address => (format!("forget the address of {subject}"), None, None),
            StepKind::Asset => (format!("delete {subject}"), None, None),
            StepKind::Kubeconfig | StepKind::Talosconfig => {
                (format!("remove the {}", id.kind.name()), None, None)
            }
            StepKind::Drain => (format!("uncordon {subject}"), None, None),
            StepKind::Update
            | StepKind::Upgrade
            | StepKind::KubeProxy
            | StepKind::OvnExit
            | StepKind::EtcdExit
            | StepKind::Departed
            | StepKind::Schematic
            | StepKind::Approvals
            | StepKind::Info
            | StepKind::Secrets
            | StepKind::Etcd
            | StepKind::Api
            | StepKind::Endpoint
            | StepKind::Quorum
            | StepKind::Ready
            | StepKind::Repository
            | StepKind::FluxManifests
            | StepKind::FluxSync => return None,
        };
        Some(Effect {
            action,
            erases,
            keeps,
        })
    }
}

/// The chosen add-ons, in the order of their removal.
pub fn addon_waves(state: &State, is_chosen: impl Fn(&str) -> bool) -> Vec<Vec<StepId>> {
    let mut tiers = BTreeMap::<_, Vec<_>>::new();
    for (name, intent) in state.addons().filter(|(name, _)| is_chosen(name)) {
        (tiers.entry(intent.tier).or_default()).push(StepKind::Addon.of(name));
    }
    tiers.into_values().rev().collect()
}

fn is_inventory_host(state: &State, id: &StepId) -> bool {
    id.node()
        .is_some_and(|node| state.inventory_host(&node).is_some())
}

fn is_worker(state: &State, id: &StepId) -> bool {
    let machine = state.intent::<kind::Machine>(id.node().as_ref());
    machine.is_some_and(|machine| machine.claim.role == Role::Worker)
}
