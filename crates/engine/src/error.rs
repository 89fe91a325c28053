//! Why a run stopped, and what to do about it.

use std::time::Duration;

use butler_model::{IllegalEvent, NodeName, Phase, StepId};
use butler_plan::{Refusal, Remedy};
use butler_ports::PortError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{step}: {cause}")]
    Refused {
        step: StepId,
        cause: String,
        hint: String,
    },
    #[error("{step}: gave up after {}s; last seen: {last}", waited.as_secs())]
    TimedOut {
        step: StepId,
        waited: Duration,
        last: String,
        advice: &'static str,
    },
    #[error("{step}: {what}")]
    Foreign { step: StepId, what: String },
    #[error("{step}: {cause}")]
    Silent { step: StepId, cause: String },
    /// Something confirmed earlier no longer holds. A run starts over a few times before it fails
    /// with this.
    #[error("the cluster keeps changing: {0}")]
    Drift(String),
    /// A run removes the node and starts over, so this ends none.
    #[error("the machine of {0} has disappeared")]
    Lost(NodeName),
    #[error("cannot remove {node}, so nothing of it was deleted: {cause}")]
    NoQuorum { node: NodeName, cause: String },
    #[error("a cluster named {name} exists that this state folder did not create: {machines}")]
    OtherCluster { name: String, machines: String },
    #[error("talos.secrets is not what the cluster has in {stored}: they differ in {fields}")]
    OtherSecrets { stored: String, fields: String },
    #[error("the state folder is older than the cluster: it has no record of {0}")]
    StaleState(String),
    #[error("{0}, and none of the cluster's machines is there")]
    OtherProvider(String),
    #[error("the cluster cannot take these changes to the file:{}", bullets(.0))]
    Impossible(Vec<Refusal>),
    #[error("cannot roll back to {target}: the cluster has only reached {phase}")]
    Ahead { target: Phase, phase: Phase },
    #[error(
        "cannot roll back to {0} while a restore is unfinished: butler has yet to see what the snapshot holds"
    )]
    Restoring(Phase),
    #[error("an import has not finished, so some machines may not be on record")]
    Importing,
    #[error("cannot save an etcd snapshot, so nothing was wiped: {0}")]
    NoSnapshot(String),
    #[error("some things had to be left:{}", bullets(.0))]
    Left(Vec<Error>),
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Port(#[from] PortError),
    #[error("butler was about to record something impossible, and stopped: {0}")]
    Illegal(#[from] IllegalEvent),
    #[error("butler lacks the evidence for {0}, and stopped")]
    Unproven(String),
}

impl Error {
    pub fn hint(&self) -> String {
        const AGAIN: &str = "run the same command again to continue";
        match self {
            Self::Refused { hint, .. } | Self::Port(PortError::Refused { hint, .. }) => hint.clone(),
            Self::TimedOut { advice, .. } => format!("{advice}. Then {AGAIN}"),
            Self::Foreign { .. } => format!(
                "butler changes only what it can prove is its own. Move that out of the way, then \
                 {AGAIN}"
            ),
            Self::OtherCluster { .. } => "point --state-dir at that cluster's state folder, or \
                                          give this cluster another name. If its journal is lost \
                                          and you have its secrets, run `butler import`"
                .to_owned(),
            Self::OtherSecrets { .. } => {
                "a cluster's secrets never change: remove the key. To start again with these, run \
                 `butler destroy` and move the cluster's state folder away"
                    .to_owned()
            }
            Self::StaleState(_) => "use the newest copy of the state folder. If there is none, \
                                    `butler up --catch-up` records what is there and goes on"
                .to_owned(),
            Self::OtherProvider(_) => {
                "put the provider back in the file as it was, and destroy the cluster first if you \
                 mean to move it"
                    .to_owned()
            }
            Self::Impossible(refusals) => remedy(refusals),
            Self::NoQuorum { .. } => "get the other control planes running; `butler up` starts those \
                                      that are off. If they are gone for good, `butler etcd restore` \
                                      brings back a snapshot"
                .to_owned(),
            Self::Ahead { target, .. } => format!("`butler up --until {target}` goes forward"),
            Self::Restoring(_) => "finish it with `butler up`, or give it up with `butler rollback --to talos-configured`".to_owned(),
            Self::Importing => "run `butler import` again. To start it afresh, move the state folder away first".to_owned(),
            Self::NoSnapshot(_) => {
                "mend that and run the same command again, or add --no-snapshot to go on without one"
                    .to_owned()
            }
            Self::Left(errors) => errors.first().map(Self::hint).unwrap_or_default(),
            Self::Illegal(_) | Self::Unproven(_) => {
                "this is a bug in butler; please report it with the output of `butler history`"
                    .to_owned()
            }
            Self::Silent { .. } | Self::Drift(_) | Self::Lost(_) | Self::Interrupted | Self::Port(_) => {
                AGAIN.to_owned()
            }
        }
    }
}

/// The deepest rollback that any of them needs allows them all.
fn remedy(refusals: &[Refusal]) -> String {
    let mut deepest = None;
    let mut advice = None;
    for refusal in refusals {
        match refusal.remedy {
            Remedy::RollBackTo(phase) => deepest = Some(deepest.map_or(phase, |it| phase.min(it))),
            Remedy::Instead(instead) => advice = advice.or(Some(instead)),
        }
    }
    let command = match deepest {
        None => return advice.unwrap_or("take them back").to_owned(),
        Some(Phase::Empty) => "butler destroy".to_owned(),
        Some(phase) => format!("butler rollback --to {phase}"),
    };
    format!("take them back, or run `{command}` first, which erases the cluster's data")
}

fn bullets(items: &[impl std::fmt::Display]) -> String {
    const SHOWN: usize = 20;
    let mut lines: Vec<_> = items.iter().take(SHOWN).map(ToString::to_string).collect();
    if items.len() > SHOWN {
        lines.push(format!("and {} more", items.len() - SHOWN));
    }
    lines.iter().flat_map(|line| ["\n  - ", line]).collect()
}
