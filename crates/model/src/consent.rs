//! How long consent lasts: through kills and failures of the command that got it, while the spec
//! stays the same. Consent to a removal that has begun lasts until that is done, whoever does it.

use std::collections::BTreeMap;

use super::{Command, Consequence, ConsequenceKind, NodeName, Phase, State, Status, StepId};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Consent {
    pub given: BTreeMap<StepId, Vec<Consequence>>,
    /// The command that got it.
    holder: Option<(Command, Phase)>,
}

impl State {
    pub(super) fn give_consent(&mut self, consequences: &[Consequence]) {
        self.consent.holder = self.running;
        for it in consequences {
            let given = self.consent.given.entry(it.step.clone()).or_default();
            given.push(it.clone());
        }
    }

    /// Whether the running command is the one that got it. Only a rollback is told by its target.
    pub(super) fn resumes_consent(&self) -> bool {
        match (self.consent.holder, self.running) {
            (Some((Command::Rollback, _)), running) => self.consent.holder == running,
            (Some((holder, _)), Some((running, _))) => holder == running,
            _ => false,
        }
    }

    pub(super) fn end_consent_to_erase(&mut self, node: &NodeName) {
        for (step, given) in &mut self.consent.given {
            if step.node().as_ref() == Some(node) {
                given.retain(|it| it.kind != ConsequenceKind::Erases);
            }
        }
    }

    pub(super) fn end_consent(&mut self) {
        let mut given = std::mem::take(&mut self.consent).given;
        given.retain(|step, _| {
            let is_retired = step.node().is_some_and(|node| self.is_retired(&node));
            (self.status(step)).is_some_and(|it| it == Status::Undoing || is_retired)
        });
        self.consent.given = given;
    }
}
