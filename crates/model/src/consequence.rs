//! What an action costs, as worked out from the live cluster just before it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{NodeName, Note, StepId, StepKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ConsequenceKind {
    Reboots,
    Erases,
    Downgrades,
    TakesOver,
}

impl ConsequenceKind {
    pub fn needs_consent(self) -> bool {
        self != Self::Reboots
    }
}

impl fmt::Display for ConsequenceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Reboots => "reboots",
            Self::Erases => "erases",
            Self::Downgrades => "downgrades",
            Self::TakesOver => "takes over",
        })
    }
}

/// It is journaled and saved in plans, so it names things and holds none of their values.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consequence {
    pub step: StepId,
    pub kind: ConsequenceKind,
    /// Tells the thing from a successor of the same name.
    pub uid: Note,
    pub what: Note,
    /// False for the worst case of something that is not known yet.
    pub certain: bool,
}

impl Consequence {
    /// Stands for all things of a kind that a step may turn out to affect.
    const ANY: &str = "*";

    pub fn new(
        step: &StepId,
        kind: ConsequenceKind,
        uid: impl fmt::Display,
        what: impl fmt::Display,
    ) -> Self {
        Self {
            step: step.clone(),
            kind,
            uid: Note::new(uid),
            what: Note::new(what),
            certain: true,
        }
    }

    pub fn erases(step: &StepId, uid: impl fmt::Display, what: impl fmt::Display) -> Self {
        Self::new(step, ConsequenceKind::Erases, uid, what)
    }

    /// For things that cannot be listed now. Consent to this is consent to whatever they are.
    pub fn erases_unknown(step: &StepId, what: impl fmt::Display) -> Self {
        Self::erases(step, Self::ANY, what).uncertain()
    }

    pub fn downgrades(
        step: &StepId,
        component: impl fmt::Display,
        from: impl fmt::Display,
        to: impl fmt::Display,
    ) -> Self {
        let what = format!("{component} from {from} to {to}");
        Self::new(step, ConsequenceKind::Downgrades, &what, &what)
    }

    /// A node reboots for its update, whichever of that update's steps makes it.
    pub fn reboots(node: &NodeName) -> Self {
        let step = StepKind::Update.of(node);
        Self::new(&step, ConsequenceKind::Reboots, node, node)
    }

    pub fn uncertain(self) -> Self {
        Self {
            certain: false,
            ..self
        }
    }

    pub fn is_unknown(&self) -> bool {
        self.uid.as_str() == Self::ANY
    }

    /// Whether whoever has agreed to this has agreed to `other`.
    pub fn covers(&self, other: &Self) -> bool {
        // A wipe takes away the API that has listed the volumes, so they count as unchanged.
        let is_wipe = matches!(
            self.step.kind,
            StepKind::Machine | StepKind::Config | StepKind::Etcd
        );
        (&self.step, self.kind) == (&other.step, other.kind)
            && (self.uid == other.uid || self.is_unknown() || (other.is_unknown() && is_wipe))
    }
}

impl fmt::Display for Consequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let perhaps = if self.certain { "" } else { "perhaps " };
        write!(f, "{perhaps}{} {}", self.kind, self.what)
    }
}

/// All that the gate has to know about an action.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Impact {
    pub consequences: Vec<Consequence>,
    /// The node of a running cluster that it disturbs.
    pub outage: Option<(NodeName, Outage)>,
    /// It wipes etcd, or gives a control plane another release.
    pub risks_etcd: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outage {
    /// Its services restart, and its Pods go on running.
    Restart,
    Reboot,
    Removal,
}

impl Impact {
    /// For another step on the same node.
    pub fn add(&mut self, other: Self) {
        for it in other.consequences {
            if !self.consequences.contains(&it) {
                self.consequences.push(it);
            }
        }
        self.outage = self.outage.take().max(other.outage);
        self.risks_etcd |= other.risks_etcd;
    }
}

impl FromIterator<Consequence> for Impact {
    fn from_iter<T: IntoIterator<Item = Consequence>>(consequences: T) -> Self {
        Self {
            consequences: consequences.into_iter().collect(),
            ..Self::default()
        }
    }
}
