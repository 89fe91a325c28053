//! Holds `up` to its plan: the disruptive calls that reach the ports are those listed, in that order.

use std::time::Duration;

use butler_engine::{Change, Effect, Plan, Subject};
use butler_model::{ConsequenceKind, Direction, StepKind};

use super::World;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Disruption {
    Snapshot,
    Reboot(String),
    /// Its machine is deleted or wiped.
    Removal(String),
}

#[derive(Clone, Default)]
pub struct Ledger {
    planned: Option<Vec<Disruption>>,
    /// The plan listed a worst case, or an earlier run's request may yet do some of it.
    is_uncertain: bool,
    seen: Vec<Disruption>,
}

impl World {
    /// A mishap is over once a reboot has had its time.
    pub fn begin_process(&mut self, reboot: Duration) {
        self.is_calm = self.last_mishap.is_none_or(|at| at + reboot < self.now);
        self.ledger = Ledger::default();
        self.rolled.clear();
    }

    pub fn expect(&mut self, plan: &Plan) {
        let mut is_uncertain = plan.consequences().any(|it| !it.certain);
        let disruption = |change: &Change| {
            let Subject::Step(id) = &change.subject else {
                return Some(Disruption::Snapshot);
            };
            let (node, costs) = (id.node()?.to_string(), change.consequences.iter());
            if (id.kind, change.action) == (StepKind::Machine, Effect::Remove) {
                is_uncertain |= !self.holds_data(&node);
                return Some(Disruption::Removal(node));
            }
            let mut kinds = costs.map(|it| it.kind);
            (kinds.any(|it| it == ConsequenceKind::Reboots)).then_some(Disruption::Reboot(node))
        };
        self.ledger.planned = Some(plan.changes.iter().filter_map(disruption).collect());
        let is_applying = self.journaled.running().is_some()
            || self.journaled.last_unanswered(Direction::Apply).is_some();
        self.ledger.is_uncertain = is_applying || is_uncertain;
    }

    /// At the moment that a call is sent.
    pub fn note(&mut self, disruption: Disruption) {
        // A machine may be wiped before it is deleted, or be asked twice.
        let is_repeat =
            matches!(disruption, Disruption::Removal(_)) && self.ledger.seen.contains(&disruption);
        if !is_repeat {
            self.ledger.seen.push(disruption);
        }
    }

    pub fn note_removal(&mut self, node: &str) {
        if self.holds_data(node) {
            self.note(Disruption::Removal(node.to_owned()));
        }
    }

    fn holds_data(&self, node: &str) -> bool {
        self.ours().any(|vm| vm.name == node && vm.config.is_some())
    }

    /// For a process none of whose calls failed.
    pub fn judge_plan(&mut self, has_succeeded: bool) {
        let Ledger {
            planned,
            is_uncertain,
            seen,
        } = std::mem::take(&mut self.ledger);
        let Some(planned) = planned.filter(|_| self.is_calm) else {
            return;
        };
        let (planned, seen) = (batched(planned), batched(seen));
        let mut rest = planned.iter();
        // What the plan could not see may call for a snapshot, which disturbs nothing.
        let is_free = |it: &Disruption| is_uncertain && *it == Disruption::Snapshot;
        let is_within = (seen.iter()).all(|it| is_free(it) || rest.any(|planned| planned == it));
        if !is_within || (has_succeeded && !is_uncertain && seen != planned) {
            self.violation(format!("the plan was {planned:?}, and `up` did {seen:?}"));
        }
    }
}

/// Machines that never joined are deleted side by side, in any order.
fn batched(mut all: Vec<Disruption>) -> Vec<Disruption> {
    let is_removal = |it: &Disruption| matches!(it, Disruption::Removal(_));
    all.chunk_by_mut(|a, b| is_removal(a) && is_removal(b))
        .for_each(<[_]>::sort);
    all
}
