//! The steps of each phase, in their order.

use std::collections::BTreeMap;

use butler_model::{Asset, NodeName, Phase, State, StepId, StepKind, StepKind as K};
use butler_spec::{Endpoint, Spec};

const CONFIGURING: &[K] = &[K::Config, K::Talosconfig];
const JOINING: &[K] = &[K::Quorum, K::Registration];
const CONNECTING: &[K] = &[K::Cni, K::Approvals, K::Eject];
const SETTLING: &[K] = &[K::Ready, K::Update];

/// Whether steps of these kinds run side by side, so that neither waits for the other.
pub fn share_a_wave(a: StepKind, b: StepKind) -> bool {
    let mixed = [CONFIGURING, JOINING, CONNECTING, SETTLING];
    a == b || (mixed.iter()).any(|wave| wave.contains(&a) && wave.contains(&b))
}

/// The nodes that a pass works on.
#[derive(Debug, Default)]
pub struct TargetNodes {
    /// The nodes that the file asks for, as far as they may join yet.
    pub wanted: Vec<NodeName>,
    /// These go later. Until then they have to work, and keep the config that they have.
    pub outgoing: Vec<NodeName>,
    pub updating: Vec<NodeName>,
    /// Whether those may be given a new Talos too.
    pub upgrades: bool,
    /// Their ISO is to be taken out once they have joined.
    pub installed: Vec<NodeName>,
    pub has_schematics: bool,
    /// Whether Kubernetes or etcd may know a node that has gone.
    pub has_departed: bool,
    /// Some nodes are known to be down, so nothing waits for the cluster as a whole.
    pub is_partial: bool,
}

/// The steps that lead to `phase` from the one before. Those of one wave run together.
pub fn waves(phase: Phase, spec: &Spec, cast: &TargetNodes, assets: &[Asset]) -> Vec<Vec<StepId>> {
    let endpoint = match spec.network.endpoint {
        Endpoint::KubeVip { .. } => K::KubeVip,
        _ => K::Endpoint,
    };
    let kinds: &[&[K]] = match phase {
        Phase::Empty => &[],
        Phase::Provisioned => &[&[K::Machine]],
        Phase::Healthy => &[&[K::Address]],
        Phase::TalosConfigured => &[&[K::Upgrade], CONFIGURING],
        Phase::Bootstrapped => &[&[K::Etcd], &[K::Kubeconfig], &[K::Api]],
        Phase::Networked if cast.is_partial => &[
            &[K::Departed],
            &[endpoint],
            &[K::Registration],
            &[K::Approvals],
        ],
        // Workers and the other control planes may need the endpoint to join, so it comes first.
        // Kube-OVN places its masters by their label, and an add-on may be the CNI.
        Phase::Networked => &[
            &[K::Departed],
            &[endpoint],
            JOINING,
            CONNECTING,
            &[K::Addon],
            SETTLING,
        ],
        Phase::GitOps => &[
            &[K::Repository],
            &[K::DeployKey],
            &[K::FluxManifests],
            &[K::Flux],
            &[K::FluxSync],
        ],
    };
    let steps = |&kind: &K| -> Vec<StepId> {
        let of = |nodes: &[NodeName]| Vec::from_iter(nodes.iter().map(|node| kind.of(node)));
        match kind {
            K::Upgrade if !cast.upgrades => Vec::new(),
            K::Upgrade | K::Update => of(&cast.updating),
            K::Eject => of(&cast.installed),
            K::Addon => spec.addons.iter().map(|it| kind.of(&it.name)).collect(),
            K::Cni if spec.network.cni.helm.is_none() => Vec::new(),
            K::Approvals if !spec.kubernetes.options.kubelet_serving_certificates => Vec::new(),
            K::Departed if !cast.has_departed => Vec::new(),
            K::Repository if spec.gitops.iter().all(|it| it.forge.is_none()) => Vec::new(),
            K::DeployKey if spec.gitops.iter().all(|it| !it.has_deploy_key()) => Vec::new(),
            _ if kind.is_per_node() => [of(&cast.wanted), of(&cast.outgoing)].concat(),
            _ => vec![kind.id()],
        }
    };
    let mut waves = BTreeMap::new();
    if phase == Phase::Provisioned {
        waves = tiers(assets);
        waves.entry(0).or_default().insert(0, K::Secrets.id());
    }
    let rest = (kinds.iter()).map(|wave| wave.iter().flat_map(steps).collect());
    let uploads = phase == Phase::Provisioned && cast.has_schematics;
    let first = uploads.then(|| vec![K::Schematic.id()]);
    first
        .into_iter()
        .chain(waves.into_values())
        .chain(rest)
        .collect()
}

/// The steps of its own wave that a step has to wait for.
pub fn predecessors(spec: &Spec, id: &StepId) -> Vec<StepId> {
    let name = id.subject.as_deref().filter(|_| id.kind == StepKind::Addon);
    let after = name.and_then(|name| spec.addon(name)).map(|it| &it.after);
    after
        .into_iter()
        .flatten()
        .map(|name| id.kind.of(name))
        .collect()
}

/// The assets' steps, by tier.
pub(super) fn tiers<'a>(assets: impl IntoIterator<Item = &'a Asset>) -> BTreeMap<u8, Vec<StepId>> {
    let mut tiers = BTreeMap::<_, Vec<_>>::new();
    for asset in assets {
        (tiers.entry(asset.tier).or_default()).push(StepKind::Asset.of(asset));
    }
    tiers
}

/// The chosen add-ons, in the order of their removal.
pub fn addon_removals(state: &State, is_chosen: impl Fn(&str) -> bool) -> Vec<Vec<StepId>> {
    let mut tiers = BTreeMap::<_, Vec<_>>::new();
    for (name, intent) in state.addons().filter(|(name, _)| is_chosen(name)) {
        (tiers.entry(intent.tier).or_default()).push(StepKind::Addon.of(name));
    }
    tiers.into_values().rev().collect()
}
