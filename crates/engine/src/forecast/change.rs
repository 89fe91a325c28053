//! One line of a plan.

use butler_manifests::endpoint;
use butler_manifests::review::Difference;
use butler_model::{Consequence, StepId, StepKind};
use butler_spec as spec;
use butler_steps::Context;
use serde::{Serialize, Serializer};

#[derive(Debug, Serialize)]
pub struct Change {
    pub action: Effect,
    #[serde(flatten)]
    pub subject: Subject,
    pub detail: Option<String>,
    pub diff: Vec<Difference>,
    /// Whether a node that is at work would be drained and rebooted for it.
    pub reboot: bool,
    #[serde(serialize_with = "without_ids")]
    pub consequences: Vec<Consequence>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Subject {
    Step(StepId),
    Snapshot { kind: &'static str },
}

impl Subject {
    pub const SNAPSHOT: Self = Self::Snapshot { kind: "snapshot" };

    pub fn step(&self) -> Option<&StepId> {
        match self {
            Self::Step(id) => Some(id),
            Self::Snapshot { .. } => None,
        }
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Step(id) => id.fmt(f),
            Self::Snapshot { kind } => f.pad(kind),
        }
    }
}

fn without_ids<S: Serializer>(all: &[Consequence], serializer: S) -> Result<S::Ok, S::Error> {
    let public = |it: &Consequence| serde_json::json!({"kind": it.kind, "what": it.what, "certain": it.certain});
    serializer.collect_seq(all.iter().map(public))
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
        self.of(Subject::Step(step.clone()))
    }

    pub(super) fn of(self, subject: Subject) -> Change {
        Change {
            action: self,
            subject,
            detail: None,
            diff: Vec::new(),
            reboot: false,
            consequences: Vec::new(),
        }
    }
}

impl Change {
    pub(super) fn because(self, detail: impl ToString) -> Self {
        let detail = Some(detail.to_string());
        Self { detail, ..self }
    }
}

/// A new cluster's id is drawn by the run that creates it, and is in the names of its assets.
pub fn without_cluster_id(cx: &Context, id: &StepId) -> StepId {
    let hide = |name: &str| name.replace(&cx.identity.id.to_string(), "<cluster id>");
    (id.subject.as_deref()).map_or_else(|| id.clone(), |it| id.kind.of(hide(it)))
}

/// For a step that does not exist yet.
pub fn addition(cx: &Context, id: &StepId) -> Change {
    let (add, spec) = (Effect::Add.on(id), &cx.spec);
    let node = id.node().and_then(|name| cx.wanted(&name).ok());
    match (id.kind, node, &spec.gitops) {
        (StepKind::Asset, ..) => Effect::Add.on(&without_cluster_id(cx, id)),
        (StepKind::Machine, Some(node), _) => add.because(describe(cx, &node)),
        (StepKind::Config, ..) => add.because(format!("Talos v{}", spec.talos.version)),
        (StepKind::Etcd, ..) => add.because(format!("Kubernetes {}", spec.kubernetes.version)),
        (StepKind::KubeVip, ..) => {
            add.because(format!("at {}", endpoint::expected(spec, &cx.state())))
        }
        (StepKind::Cni, ..) => {
            let network = &spec.network;
            add.because(format!(
                "{}, with Pods in {}",
                network.cni.name.name(),
                network.pod_cidr
            ))
        }
        (StepKind::Schematic, ..) => {
            let mut all = Vec::from_iter(spec.own_schematics().values().map(ToString::to_string));
            all.extend(spec.unknown_default().map(|_| "the default one".to_owned()));
            add.because(all.join("; "))
        }
        (StepKind::Repository, _, Some(git)) => add.because(format!("private, at {}", git.url)),
        (StepKind::DeployKey, _, Some(git)) if git.flux_pushes() => add.because("read-write"),
        (StepKind::DeployKey, ..) => add.because("read-only"),
        (StepKind::FluxManifests, _, Some(git)) => {
            add.because(format!("{} on {} of {}", git.path, git.branch, git.url))
        }
        _ => add,
    }
}

fn describe(cx: &Context, node: &spec::Node<'_>) -> String {
    let (role, machine) = (node.pool.role, &node.profile().machine);
    if let Some(spec::Allocation { host, .. }) = node.allocation {
        return format!("{role}, borrowing {} at {}", host.hostname, host.ip_address);
    }
    let host = (machine.host.clone()).or_else(|| cx.ports.provider.host_for(node.ordinal));
    let address = node.address.map_or("DHCP".to_owned(), |it| it.to_string());
    let host = host.map(|it| format!(" on {it}")).unwrap_or_default();
    format!("{role}{host}, {machine}, {address}")
}
