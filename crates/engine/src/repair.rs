//! One pass of an unattended repair: look, decide, and mend only what is safe to mend.

use std::collections::BTreeSet;

use futures::future::{join_all, try_join_all};

use super::survey::TIMEOUT;
use super::task::{ObservedStatus, Task};
use super::{Engine, Result, Run, retry};
use butler_model::{MachineIntent, NodeName, Phase, StepId, StepKind};
use butler_plan::repair::{Ailing, Examination, Policy, Prescription, prescribe};
use butler_plan::{self as plan, Scope};
use butler_ports::MachineStatus;

#[derive(Debug, Default)]
pub struct Diagnosis {
    pub prescription: Prescription,
    /// How far a run has to climb, if there is anything for one to do.
    pub target: Option<Phase>,
    /// They are down and stay, so nothing waits for them.
    excused: BTreeSet<NodeName>,
}

impl Engine {
    /// Changes nothing.
    pub async fn diagnose(&self, policy: Policy) -> Result<Diagnosis> {
        let cx = &self.cx;
        let mut machines: Vec<_> = cx.state().machines().cloned().collect();
        machines.retain(|it| !cx.state().is_retired(&it.claim.node));
        let observe = |it: &MachineIntent| {
            let claim = it.claim.clone();
            retry::within(TIMEOUT, async move || {
                cx.ports.provider.observe(&claim).await
            })
        };
        let (statuses, health) =
            tokio::join!(try_join_all(machines.iter().map(observe)), self.health());
        let statuses = statuses?;

        let (mut ailing, mut down) = (Vec::new(), BTreeSet::new());
        for (machine @ MachineIntent { claim, .. }, status) in machines.iter().zip(&statuses) {
            let state = cx.state();
            let node = health.nodes.iter().find(|it| it.name == claim.node);
            let started = state
                .live(&StepKind::Machine.of(&claim.node))
                .map(|it| it.since);
            let is_lost = *status == MachineStatus::Absent && state.may_have_joined(&claim.node);
            // Its label step brings back a Node that was deleted.
            let is_forgotten = state.is_done(&StepKind::Registration.of(&claim.node))
                && node.is_some_and(|it| it.answers && !it.maintenance && it.ready.is_none());
            let is_unwell = *status == MachineStatus::On
                && !is_forgotten
                && node.is_none_or(|it| it.ready != Some(true));
            if is_lost || is_unwell {
                ailing.push(Ailing {
                    node: claim.node.clone(),
                    role: claim.role,
                    since: started
                        .max(node.and_then(|it| it.since))
                        .filter(|_| !is_lost),
                    is_replaceable: is_lost || machine.is_replaceable(),
                });
            }
            let is_silent = *status != MachineStatus::Off && node.is_none_or(|it| !it.answers);
            if is_lost || (is_silent && state.has_joined(&claim.node)) {
                down.insert(claim.node.clone());
            }
        }
        // Either may be all that is wrong, and mending it deletes nothing.
        let moved = self.moved(&down).await;
        if statuses.contains(&MachineStatus::Off) || !moved.is_empty() {
            let (target, excused) = (Some(Phase::Healthy), &down - &moved);
            return Ok(Diagnosis {
                target,
                excused,
                ..Diagnosis::default()
            });
        }
        let found = Examination {
            now: cx.ports.clock.now(),
            nodes: machines.len(),
            has_quorum: health.api && health.etcd.is_some(),
            ailing,
            repairs: cx.state().repairs().to_vec(),
        };
        let prescription = prescribe(&found, policy);
        let excused = &down - &prescription.replace;
        let has_work = found.has_quorum
            && (!prescription.replace.is_empty() || self.has_drifted(&excused).await);
        let target = has_work.then_some(Phase::Networked);
        Ok(Diagnosis {
            prescription,
            target,
            excused,
        })
    }

    /// Those that are silent only because they have another address now.
    async fn moved(&self, silent: &BTreeSet<NodeName>) -> BTreeSet<NodeName> {
        let steps = Vec::from_iter(silent.iter().map(|node| StepKind::Address.of(node)));
        let standings = silent.iter().zip(self.standings(&steps).await);
        let moved = standings.filter(|(_, it)| *it == Some(ObservedStatus::Unrecorded));
        moved.map(|(node, _)| node.clone()).collect()
    }

    async fn has_drifted(&self, excused: &BTreeSet<NodeName>) -> bool {
        let (spec, scope) = (
            &self.cx.spec,
            Scope::Mending {
                excused: excused.clone(),
            },
        );
        let (cast, has_work_left) = {
            let state = self.cx.state();
            let is_leaving = state.machines().any(|it| state.is_retired(&it.claim.node));
            let is_short = plan::next_move(spec, &state, &scope, &BTreeSet::new()).is_some();
            (plan::cast(spec, &state, &scope), is_leaving || is_short)
        };
        let phases = Phase::ALL.into_iter().filter(|it| *it <= Phase::Networked);
        let steps = Vec::from_iter(
            phases
                .flat_map(|it| plan::waves(it, spec, &cast, &[]))
                .flatten(),
        );
        let is_unfinished = steps.iter().any(|id| !self.cx.state().is_done(id));
        let is_missing =
            |it: &Option<ObservedStatus>| matches!(it, None | Some(ObservedStatus::Missing(_)));
        has_work_left || is_unfinished || self.standings(&steps).await.iter().any(is_missing)
    }

    /// `None` for a step that cannot be looked at yet.
    async fn standings(&self, steps: &[StepId]) -> Vec<Option<ObservedStatus>> {
        let nodes = self.cx.state().nodes();
        let look = async |id| Task::new(id, &nodes)?.inspect(&self.cx).await.ok();
        join_all(steps.iter().map(look)).await
    }
}

impl Run {
    pub async fn repair(&self, diagnosis: Diagnosis) -> Result<()> {
        let Diagnosis {
            prescription,
            excused,
            ..
        } = diagnosis;
        self.scope.replace(Scope::Mending { excused });
        self.replace(&Vec::from_iter(prescription.replace), "it has stayed down")
            .await
    }
}
