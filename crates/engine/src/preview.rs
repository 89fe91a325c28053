//! What `up` would do, from one look at each step. It changes nothing, and needs no journal.

use std::collections::BTreeMap;

use futures::stream::{self, StreamExt};
use secrecy::ExposeSecret;
use serde::Serialize;

use super::pending::Pending;
use super::task::{ObservedStatus, Task};
use super::{Engine, Error, Result, Survey};
use butler_manifests::review::{self, Difference};
use butler_manifests::{documents, endpoint};
use butler_model::{Node, NodeName, Phase, Role, Status, StepId, StepKind};
use butler_plan as plan;
use butler_ports::Inspectors;
use butler_spec as spec;
use butler_steps::{Context, Gap, LOOKS_AT_ONCE};

pub struct Preview {
    /// Where `up` would start from.
    pub phase: Phase,
    /// In the order in which `up` would come to them.
    pub changes: Vec<Change>,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub action: Effect,
    #[serde(flatten)]
    pub step: StepId,
    pub detail: Option<String>,
    pub diff: Vec<Difference>,
    /// Whether a node that is at work would be drained and rebooted for it.
    pub reboot: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    Add,
    Change,
    Remove,
    /// It gave no answer, or is in the middle of something.
    Unknown,
    /// `up` would stop here.
    Blocked,
}

impl Effect {
    pub(super) fn on(self, step: &StepId) -> Change {
        Change {
            action: self,
            step: step.clone(),
            detail: None,
            diff: Vec::new(),
            reboot: false,
        }
    }
}

impl Change {
    pub(super) fn because(self, detail: impl ToString) -> Self {
        let detail = Some(detail.to_string());
        Self { detail, ..self }
    }
}

impl Engine {
    pub async fn preview(&self, _: &Inspectors, survey: &Survey, target: Phase) -> Result<Preview> {
        let (cx, pending) = (&self.cx, self.pending(survey, target));
        if !survey.catch_up && !survey.vanished {
            self.check_not_stale(Phase::Empty).await?;
        }
        let mut nodes = cx.state().nodes();
        // Those that are to go are still members, which the cluster's own steps have to know.
        nodes.retain(|node| {
            pending.status(&StepKind::Machine.of(&node.name)).is_some()
                || (!survey.vanished && cx.state().may_have_joined(&node.name))
        });
        let mut look = Look {
            cx,
            phase: if survey.vanished {
                Phase::Empty
            } else {
                cx.state().phase()
            },
            wanted: (cx.spec.nodes(&cx.state()).into_iter())
                .map(|it| (it.name.clone(), it))
                .collect(),
            earlier: BTreeMap::new(),
            pending,
            nodes,
        };

        let removal = |it: &spec::Outgoing| {
            (Effect::Remove.on(&StepKind::Machine.of(&it.node)))
                .because(format!("it {}", it.misfit))
        };
        let mut changes: Vec<_> = survey.removals.iter().map(removal).collect();
        changes.extend(survey.dropped_addons.iter().map(|name| {
            (Effect::Remove.on(&StepKind::Addon.of(name))).because("it is no longer in the file")
        }));
        changes.extend(self.unfinished_upkeep());
        let cast = plan::TargetNodes {
            wanted: cx
                .spec
                .nodes(&cx.state())
                .into_iter()
                .map(|it| it.name)
                .collect(),
            has_departed: look.phase >= Phase::Bootstrapped
                && cx.state().departed().next().is_some(),
            ..plan::TargetNodes::default()
        };
        let assets = cx.assets().await.unwrap_or_else(|error| {
            changes.push(Effect::Unknown.on(&StepKind::Asset.id()).because(error));
            Vec::new()
        });
        let phases = Phase::ALL.into_iter().filter(|phase| *phase <= target);
        for wave in phases.flat_map(|phase| plan::waves(phase, &cx.spec, &cast, &assets)) {
            let looks = stream::iter(&wave)
                .map(|id| look.at(id))
                .buffered(LOOKS_AT_ONCE);
            let found: Vec<_> = looks.filter_map(async |change| change).collect().await;
            let by_step = found
                .iter()
                .map(|change| (change.step.clone(), change.action));
            look.earlier.extend(by_step);
            changes.extend(found);
        }
        if cx.state().in_service() && !survey.vanished && target >= Phase::Networked {
            self.add_roll(&mut changes).await;
        }
        // Waiting for something is no change of its own.
        changes.retain(|it| !(it.action == Effect::Add && it.step.kind.is_gate()));
        let phase = look.phase;
        Ok(Preview { phase, changes })
    }
}

struct Look<'a> {
    cx: &'a Context,
    pending: Pending<'a>,
    phase: Phase,
    nodes: Vec<Node>,
    wanted: BTreeMap<NodeName, spec::Node<'a>>,
    /// What was found in earlier waves.
    earlier: BTreeMap<StepId, Effect>,
}

impl Look<'_> {
    async fn at(&self, id: &StepId) -> Option<Change> {
        let status = self.pending.status(id);
        if self.follows(id, StepKind::Machine, Effect::Add)
            || self.follows(id, StepKind::Config, Effect::Add)
            || (status.is_none() && !self.may_predate_its_record(id))
        {
            return Some(self.addition(id));
        }
        // Until the node has its new config, its label step can only say that it has not.
        if status.is_some() && self.follows(id, StepKind::Config, Effect::Change) {
            return None;
        }
        let Some(task) = Task::new(id, &self.nodes) else {
            return Some(self.addition(id));
        };
        let is_done = status == Some(Status::Done);
        let change = match task.inspect(self.cx).await {
            Ok(ObservedStatus::AsRecorded | ObservedStatus::Unrecorded)
                if status == Some(Status::Undoing) =>
            {
                Effect::Change
                    .on(id)
                    .because("a rollback of it was interrupted")
            }
            Ok(ObservedStatus::Unrecorded) if id.kind == StepKind::Config && is_done => {
                Effect::Change
                    .on(id)
                    .because("it runs another machine config")
            }
            Ok(ObservedStatus::AsRecorded | ObservedStatus::Unrecorded) => {
                self.coming_change(id)?
            }
            Ok(ObservedStatus::Missing(Gap::Absent))
                if id.kind == StepKind::Machine && self.has_joined(id) =>
            {
                Effect::Add
                    .on(id)
                    .because("it has disappeared, so a new node takes its place")
            }
            Ok(ObservedStatus::Missing(Gap::Absent))
                if id.kind == StepKind::Registration && is_done =>
            {
                Effect::Change
                    .on(id)
                    .because("its labels or taints differ from the file's")
            }
            Ok(ObservedStatus::Missing(Gap::Absent)) if is_done => {
                Effect::Add.on(id).because("it has disappeared")
            }
            Ok(ObservedStatus::Missing(Gap::Absent)) => self.addition(id),
            Ok(ObservedStatus::Missing(Gap::Drifted(how))) => Effect::Change.on(id).because(how),
            Ok(ObservedStatus::Pending(why) | ObservedStatus::Unknown(why)) => match status {
                None => self.addition(id),
                Some(Status::Open) => Effect::Add.on(id).because(format!("begun: {why}")),
                Some(_) => Effect::Unknown.on(id).because(why),
            },
            Ok(ObservedStatus::Foreign(what)) if id.kind == StepKind::Machine && !is_done => {
                Effect::Add
                    .on(id)
                    .because(format!("elsewhere, as {what} has its place"))
            }
            Ok(ObservedStatus::Foreign(what)) => Effect::Blocked.on(id).because(what),
            Err(Error::Refused { cause, hint, .. }) => {
                Effect::Blocked.on(id).because(format!("{cause}; {hint}"))
            }
            Err(error) => Effect::Blocked.on(id).because(error),
        };
        Some(self.with_diff(change).await)
    }

    fn has_joined(&self, id: &StepId) -> bool {
        (id.node()).is_some_and(|node| self.cx.state().may_have_joined(&node))
    }

    /// Whether the step is a node's, and an earlier step of that node has this effect.
    fn follows(&self, id: &StepId, earlier: StepKind, effect: Effect) -> bool {
        (id.node()).is_some_and(|node| self.earlier.get(&earlier.of(node)) == Some(&effect))
    }

    /// Whether a step that the journal does not know can be looked at, and could be there anyway.
    fn may_predate_its_record(&self, id: &StepId) -> bool {
        match id.kind {
            StepKind::Secrets | StepKind::Repository | StepKind::FluxManifests => true,
            kind if kind.is_per_node() || kind.is_gate() => false,
            kind => kind.phase() >= Phase::Networked && self.phase >= Phase::Bootstrapped,
        }
    }

    fn addition(&self, id: &StepId) -> Change {
        let (add, spec) = (Effect::Add.on(id), &self.cx.spec);
        let node = id.node().and_then(|name| self.wanted.get(&name));
        match (id.kind, node, &spec.gitops) {
            (StepKind::Asset, ..) => {
                // A new cluster's id is drawn by the run that creates it.
                let name = id.subject.as_deref().unwrap_or_default();
                let name = name.replace(&self.cx.identity.id.to_string(), "<cluster id>");
                Effect::Add.on(&id.kind.of(name))
            }
            (StepKind::Machine, Some(node), _) => add.because(describe(node)),
            (StepKind::Config, ..) => add.because(format!("Talos v{}", spec.talos.version)),
            (StepKind::Etcd, ..) => add.because(format!("Kubernetes {}", spec.kubernetes.version)),
            (StepKind::KubeVip, ..) => {
                add.because(format!("at {}", endpoint::expected(spec, &self.cx.state())))
            }
            (StepKind::Cni, ..) => {
                let network = &spec.network;
                add.because(format!(
                    "{}, with Pods in {}",
                    network.cni.name.name(),
                    network.pod_cidr
                ))
            }
            (StepKind::Schematic, ..) => add.because(spec.talos.options.extensions.join(", ")),
            (StepKind::Repository, _, Some(git)) => add.because(format!("private, at {}", git.url)),
            (StepKind::DeployKey, _, Some(git)) if git.flux_pushes() => add.because("read-write"),
            (StepKind::DeployKey, ..) => add.because("read-only"),
            (StepKind::FluxManifests, _, Some(git)) => {
                add.because(format!("{} on {} of {}", git.path, git.branch, git.url))
            }
            _ => add,
        }
    }

    /// For a step that holds now, and will not once `up` has come that far.
    fn coming_change(&self, id: &StepId) -> Option<Change> {
        let is_new = |node: &spec::Node<'_>| {
            self.earlier.get(&StepKind::Machine.of(&node.name)) == Some(&Effect::Add)
        };
        let mut control_planes =
            (self.wanted.values()).filter(|it| it.pool.role == Role::ControlPlane);
        let loses_control_plane =
            (self.pending.survey.removals.iter()).any(|it| it.role == Role::ControlPlane);
        let why = match id.kind {
            StepKind::Config if self.pending.lacks_config(self.wanted.get(&id.node()?)?) => {
                "the file asks for another machine config"
            }
            StepKind::Cni if self.cx.spec.network.cni.name != spec::CniName::KubeOvn => {
                return None;
            }
            StepKind::Talosconfig | StepKind::Cni
                if control_planes.any(is_new) || loses_control_plane =>
            {
                "it follows the control planes"
            }
            _ => return None,
        };
        Some(Effect::Change.on(id).because(why))
    }

    async fn with_diff(&self, change: Change) -> Change {
        let (StepKind::Config, Effect::Change, Some(name)) =
            (change.step.kind, change.action, change.step.node())
        else {
            return change;
        };
        match self.diff(&name).await {
            Ok(diff) => Change { diff, ..change },
            Err(why) => {
                let detail = change.detail.clone().unwrap_or_default();
                change.because(format!("{detail}, with no diff to show: {why}"))
            }
        }
    }

    async fn diff(&self, name: &NodeName) -> Result<Vec<Difference>, String> {
        let node = self.nodes.iter().find(|node| node.name == *name);
        let (node, wanted) = node.zip(self.wanted.get(name)).ok_or("it is not known")?;
        let live = self.cx.ports.talos.live_config(node.into()).await;
        let live = live.map_err(|error| error.to_string())?;
        let wanted = self.cx.machine_config(wanted).await;
        let wanted = wanted.map_err(|error| error.to_string())?;
        Ok(review::differences(
            &documents(live.expose_secret())?,
            &documents(wanted.expose_secret())?,
        ))
    }
}

fn describe(
    spec::Node {
        pool,
        address,
        allocation,
        ..
    }: &spec::Node<'_>,
) -> String {
    if let Some(spec::Allocation { host, .. }) = allocation {
        return format!(
            "{}, borrowing {} at {}",
            pool.role, host.hostname, host.ip_address
        );
    }
    let mut parts = vec![pool.role.to_string()];
    parts.push(pool.server_type.clone().unwrap_or_else(|| {
        let (cores, memory, disk) = (pool.cores(), pool.memory, pool.disk);
        format!("{cores}, {memory} of memory, {disk} of disk")
    }));
    parts.extend((pool.extra_disks.iter()).map(|size| format!("an extra disk of {size}")));
    parts.push(address.map_or("DHCP".to_owned(), |it| it.to_string()));
    parts.join(", ")
}
