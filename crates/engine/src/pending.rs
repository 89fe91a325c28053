//! What the checks have to cover, going by the journal and the survey alone. It costs no call.

use std::cell::Ref;
use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use super::Engine;
use butler_manifests::{addon, cni, flux, machine_config, schematics};
use butler_model::{NodeName, Phase, State, Status, StepId, StepKind, kind};
use butler_plan as plan;
use butler_plan::Survey;
use butler_ports::{NewMachine, Release, Work};
use butler_spec::{Addon, Endpoint, Node};
use butler_steps::{Cni, Context, machine_order};

pub struct Pending<'a> {
    pub cx: &'a Context,
    pub survey: &'a Survey,
    pub target: Phase,
    doomed: BTreeSet<NodeName>,
}

impl Engine {
    pub(super) fn pending<'a>(&'a self, survey: &'a Survey) -> Pending<'a> {
        let outgoing = self.cx.spec.node_diff(&self.cx.state()).outgoing;
        Pending {
            cx: &self.cx,
            survey,
            target: self.goal.target,
            doomed: outgoing.into_iter().map(|it| it.node).collect(),
        }
    }
}

impl<'a> Pending<'a> {
    fn state(&self) -> Ref<'a, State> {
        self.cx.state()
    }

    /// The step's status in the journal, unless the run is going to start it over.
    pub fn status(&self, id: &StepId) -> Option<Status> {
        let outlives_machines = matches!(
            id.kind,
            StepKind::Secrets | StepKind::Schematic | StepKind::Asset
        ) || id.kind.lives_in_git();
        let is_void = (self.survey.vanished && !outlives_machines)
            || id.node().is_some_and(|node| self.doomed.contains(&node));
        Some(self.state().live(id).filter(|_| !is_void)?.status)
    }

    fn is_done(&self, kind: StepKind) -> bool {
        self.status(&kind.id()) == Some(Status::Done)
    }

    /// The nodes for which no machine has been requested.
    fn new_nodes(&self) -> Vec<Node<'a>> {
        let orphans: BTreeSet<_> = self.survey.orphans.iter().map(|it| &it.node).collect();
        let mut nodes = self.cx.spec.nodes(&self.state());
        nodes.retain(|node| {
            self.status(&StepKind::Machine.of(&node.name)).is_none()
                && !orphans.contains(&node.name)
        });
        nodes
    }

    /// Whether the node has yet to be given the config that the file asks for today.
    pub fn lacks_config(&self, node: &Node<'_>) -> bool {
        self.status(&StepKind::Config.of(&node.name)).is_none()
            || plan::lacks_config(&self.cx.spec, &self.state(), node)
    }

    /// Of the nodes that have a config coming, one for all that share their settings.
    pub fn sample_of_configs(&self) -> Vec<Node<'a>> {
        if self.target < Phase::TalosConfigured {
            return Vec::new();
        }
        let mut nodes = self.cx.spec.nodes(&self.state());
        nodes.retain(|node| self.lacks_config(node));
        nodes.dedup_by(|a, b| a.is_like(b));
        nodes
    }

    /// The VIP goes into the machine configs, and is ours from the moment that it can be raised.
    pub fn claimed_vip(&self) -> Option<Ipv4Addr> {
        let raiser = match self.cx.spec.network.endpoint {
            Endpoint::TalosVip { .. } => StepKind::Etcd,
            _ => StepKind::KubeVip,
        };
        let is_begun = self.status(&raiser.id()).is_some();
        (self.cx.spec.network.endpoint.vip())
            .filter(|_| self.target >= Phase::TalosConfigured && !is_begun)
    }

    /// Those that are not known to be installed as the file asks. A local one may have been edited.
    pub fn addons(&self) -> Vec<&'a Addon> {
        let (spec, state) = (&self.cx.spec, self.state());
        let is_installed = |wanted: &Addon| {
            let mut installed = state.addons().filter(|(name, _)| *name == wanted.name);
            self.status(&StepKind::Addon.of(&wanted.name)) == Some(Status::Done)
                && installed.any(|(_, it)| *it == addon::intent(spec, wanted, it.content))
        };
        let addons = spec
            .addons
            .iter()
            .filter(|_| self.target >= Phase::Networked);
        addons
            .filter(|it| it.source.is_local() || !is_installed(it))
            .collect()
    }

    pub fn work(&self) -> Work {
        let spec = &self.cx.spec;
        let generates = !self.is_done(StepKind::Secrets) || !self.sample_of_configs().is_empty();
        let machine = |node: Node<'_>| NewMachine {
            ordinal: node.ordinal,
            shape: node.shape(),
            order: machine_order(spec, node.profile(), node.address),
            node: node.name,
        };
        Work {
            cluster: self.cx.identity.clone(),
            machines: self.new_nodes().into_iter().map(machine).collect(),
            in_transition: self.is_in_transition(),
            uploads_schematics: self.uploads_schematics(),
            talos: generates.then_some(spec.talos.config_version),
            kubernetes: spec.kubernetes.version,
            release: self.release(),
            flux: self.target == Phase::GitOps && !self.has_pushed(),
        }
    }

    fn uploads_schematics(&self) -> bool {
        let (spec, state) = (&self.cx.spec, self.state());
        let has_uploaded = self.is_done(StepKind::Schematic)
            && state.intent::<kind::Schematic>(None) == Some(&schematics::digest(spec));
        schematics::are_needed(spec, &state) && !has_uploaded
    }

    /// Whether the factory is going to be asked for an image that it may never have built.
    pub fn needs_new_images(&self) -> bool {
        let (spec, state) = (&self.cx.spec, self.state());
        let mut given = machine_config::given_releases(&state);
        !spec.own_schematics().is_empty()
            && (self.uploads_schematics() || given.any(|it| it.talos != spec.talos.version))
    }

    fn is_in_transition(&self) -> bool {
        let state = self.state();
        let is_first_try = state.phase() == Phase::Empty;
        let mut machines = state.live_of(StepKind::Machine);
        !self.doomed.is_empty()
            || machines.any(|(_, record)| is_first_try || record.status != Status::Done)
    }

    fn release(&self) -> Option<Release> {
        let masters = cni::expected_masters(&self.cx.spec, &self.state());
        let (release, inputs) = Cni::release_for(self.cx, &masters)?;
        let is_installed =
            self.is_done(StepKind::Cni) && self.state().intent::<kind::Cni>(None) == Some(&inputs);
        (self.target >= Phase::Networked && !is_installed).then_some(release)
    }

    fn has_pushed(&self) -> bool {
        let wanted = self.cx.spec.gitops.as_ref().map(flux::target);
        // Whatever took every machine may have taken the repository too.
        !self.survey.vanished
            && self.is_done(StepKind::FluxManifests)
            && self.state().intent::<kind::FluxManifests>(None) == wanted.as_ref()
    }
}
