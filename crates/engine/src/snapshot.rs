//! Saves etcd: before it is wiped or upgraded, and when asked.

use std::time::Duration;

use super::{Error, Progress, Result, Run, retry};
use butler_model::{Event, MachineIntent, Note, Role, Status, StepKind};
use butler_ports::{self as ports, NodeRef, NodeStatus, PortError, SavedSnapshot};
use butler_steps::{Membership, Sighting, StepError, find_node};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotPolicy {
    Take,
    /// If a member answers. This is for the commands that are the way out for a dead cluster.
    IfPossible,
    Waived,
}

impl SnapshotPolicy {
    pub(super) fn at_most_if_possible(self) -> Self {
        match self {
            Self::Take | Self::IfPossible => Self::IfPossible,
            Self::Waived => Self::Waived,
        }
    }
}

impl Run {
    pub(super) async fn save_snapshot(&self, policy: SnapshotPolicy) -> Result<()> {
        let etcd = (self.cx().state().live(&StepKind::Etcd.id())).map(|record| record.status);
        let timeouts = self.cx().spec.timeouts;
        let time_limit = match (policy, etcd) {
            (SnapshotPolicy::Waived, None) => return Ok(()),
            (SnapshotPolicy::Waived, _) => return self.skip_snapshot("it was waived").await,
            // There is none on record, or an earlier run saved it and began to wipe it.
            (_, None | Some(Status::Undoing)) => Duration::ZERO,
            (SnapshotPolicy::IfPossible, _) => timeouts.settle.0,
            _ => timeouts.silence.0,
        };
        match retry::within(time_limit, async || self.snapshot_any_member().await).await {
            Ok(Some(saved)) => self.record_snapshot(saved).await,
            Err(PortError::Refused { cause, .. }) => Err(Error::NoSnapshot(cause)),
            _ if time_limit.is_zero() => Ok(()),
            Ok(None) => self.skip_snapshot("no node holds etcd data").await,
            Err(error) if policy == SnapshotPolicy::IfPossible => self.skip_snapshot(error).await,
            Err(error) => Err(Error::NoSnapshot(error.to_string())),
        }
    }

    /// Saves an etcd that is to go on running.
    pub async fn back_up(&self) -> Result<()> {
        let time_limit = self.cx().spec.timeouts.settle.0;
        let cause = match retry::within(time_limit, async || self.snapshot_any_member().await).await
        {
            Ok(Some(saved)) => return self.record_snapshot(saved).await,
            Ok(None) => "no node holds etcd data".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(Error::Port(PortError::refused(
            format!("cannot save an etcd snapshot: {cause}"),
            "see `butler status` and the free space, and run the same command again",
        )))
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
        let etcd = Membership::observe(cx).await.ok();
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
