//! Saves etcd: before it is wiped or upgraded, and when asked.

use butler_model::{Event, MachineIntent, Note, Role, Status, StepKind};
use butler_plan::Aim;
use butler_plan::gate::Unsaved;
use butler_ports::{self as ports, NodeRef, NodeStatus, PortError, SavedSnapshot};
use butler_steps::{Sighting, StepError, find_node};

use super::{Progress, Result, Run, retry};

impl Run {
    /// Saves etcd, unless this run has. Whether it may go on without is for the gate to say.
    pub(super) async fn back_up(&self) -> Result<()> {
        let _saving = self.saving.lock().await;
        if !self.progress.borrow().is_backed_up {
            Box::pin(self.save_snapshot()).await?;
            self.progress.borrow_mut().is_backed_up = true;
        }
        Ok(())
    }

    async fn save_snapshot(&self) -> Result<()> {
        let (goal, timeouts) = (&self.engine.goal, self.cx().spec.timeouts);
        let etcd = self.cx().state().status(&StepKind::Etcd.id());
        let mut limits = match etcd {
            None if goal.waives_snapshot() => return Ok(()),
            _ if goal.waives_snapshot() => return self.skip_snapshot("it was waived").await,
            // There is none on record, or an earlier run saved it and began to wipe it.
            None | Some(Status::Undoing) => vec![Default::default()],
            // The second is for a member that is rebooting.
            Some(_) => vec![timeouts.silence.0, timeouts.settle.0],
        };
        loop {
            let limit = limits.pop().unwrap_or_default();
            let cause = match retry::within(limit, async || self.snapshot_any_member().await).await
            {
                Ok(Some(saved)) => return self.record_snapshot(saved).await,
                Ok(None) if limit.is_zero() => return Ok(()),
                Ok(None) if !matches!(goal.aim, Aim::Snapshot) => {
                    return self.skip_snapshot("no node holds etcd data").await;
                }
                Ok(None) => "no node holds etcd data".to_owned(),
                Err(error) => error.to_string(),
            };
            let verdict = (self.engine).consult(&self.progress, &self.facts, |it| {
                it.without_snapshot(&cause)
            });
            match verdict.await {
                Ok(Unsaved::Quietly) => return Ok(()),
                Ok(Unsaved::OnRecord) => return self.skip_snapshot(cause).await,
                Err(error) if limits.is_empty() || matches!(goal.aim, Aim::Snapshot) => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
    }

    async fn record_snapshot(&self, saved: SavedSnapshot) -> Result<()> {
        let SavedSnapshot {
            file,
            bytes,
            digest,
        } = saved;
        self.record(Event::SnapshotSaved {
            file,
            bytes,
            digest,
        })
        .await
    }

    async fn skip_snapshot(&self, reason: impl std::fmt::Display) -> Result<()> {
        let reason = Note::new(reason);
        self.record(Event::SnapshotSkipped { reason }).await
    }

    /// `None` only if every control plane has said that it holds no etcd data.
    async fn snapshot_any_member(&self) -> ports::Result<Option<SavedSnapshot>> {
        let cx = self.cx();
        let mut machines: Vec<_> = cx.state().machines().cloned().collect();
        machines.retain(|machine| machine.claim.role == Role::ControlPlane);
        // A member that is cut off from the others serves old data.
        let etcd = cx.etcd().await.ok();
        let is_current = |it: &MachineIntent| {
            etcd.as_ref()
                .is_some_and(|etcd| etcd.is_running(&it.claim.node))
        };
        machines.sort_by_key(|it| !is_current(it));
        let mut outcome = Ok(None);
        for machine in &machines {
            let source = match self.etcd_source(machine).await {
                Ok(Some(node)) => cx.ports.talos.etcd_snapshot(node).await,
                Ok(None) => continue,
                // It never got a config.
                Err(_) if !cx.state().may_have_joined(&machine.claim.node) => continue,
                Err(error) => Err(error),
            };
            let saved = match source {
                Ok(content) => {
                    self.show(Progress::Pausing("saving an etcd snapshot"));
                    if !is_current(machine) {
                        self.show(Progress::Warning(&format!(
                            "etcd on {} has no leader, so its snapshot may lack the latest writes",
                            machine.claim.node
                        )));
                    }
                    let now = cx.ports.clock.now().strftime("%Y%m%dT%H%M%S%.3fZ");
                    let name = format!("etcd-{now}-run{}", self.number);
                    cx.ports.secret_store.save_snapshot(&name, content).await
                }
                // A node's refusal is no worse than its silence: another may yet answer.
                Err(error) => Err(PortError::Unavailable(error.to_string())),
            };
            match saved {
                Err(PortError::Unavailable(cause) | PortError::Unanswered(cause)) => {
                    let cause = format!("{}: {cause}", machine.claim.node);
                    outcome = outcome.and(Err(PortError::Unavailable(cause)));
                }
                decided => return decided.map(Some),
            }
        }
        outcome
    }

    /// The node, if it holds etcd data.
    async fn etcd_source(&self, machine: &MachineIntent) -> ports::Result<Option<NodeRef>> {
        let talos = &self.cx().ports.talos;
        let node = match find_node(self.cx(), machine).await {
            Ok(Sighting::Answers(node)) => node,
            Err(StepError::Port(error)) => return Err(error),
            _ => return Err(PortError::Unavailable("it does not answer".to_owned())),
        };
        if let NodeStatus::Maintenance { .. } = talos.probe(node.address).await? {
            return Ok(None);
        }
        Ok(talos.stored_data(node).await?.etcd.then_some(node))
    }
}
