//! Notices that something which this pass has seen no longer holds, while later steps wait on it, so
//! that the run starts over instead of waiting in vain.

use std::time::Duration;

use butler_model::{Phase, Status, StepId, StepKind};
use butler_plan::{ObservedStatus, Stage};
use butler_ports::PortError;
use futures::future::join_all;

use super::task::Task;
use super::{Error, Result, Run};

impl Run {
    /// Runs `work`, unless a machine is switched off, deleted or moved first, or a node breaks.
    pub(super) async fn watching<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        // Well within `silence`, so that a node that has moved is not taken for dead.
        let interval = (self.cx().spec.timeouts.silence.0 / 4)
            .clamp(Duration::from_millis(250), Duration::from_secs(15));
        let first_change = async {
            loop {
                tokio::time::sleep(interval).await;
                if let Some(change) = Box::pin(self.any_change()).await {
                    return change;
                }
            }
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            change = first_change => Err(Error::Drift(change)),
        }
    }

    async fn any_change(&self) -> Option<String> {
        let is_watched = |id: &&StepId| matches!(id.kind, StepKind::Machine | StepKind::Address);
        let watched = Vec::from_iter(self.progress.borrow().ensured().filter(is_watched).cloned());
        let changes = join_all(watched.into_iter().map(|id| self.change(id))).await;
        match changes.into_iter().flatten().next() {
            Some(change) => Some(change),
            None => self.broken_node().await,
        }
    }

    /// During an update it is left alone, since the new config may be what has broken it.
    async fn broken_node(&self) -> Option<String> {
        let is_idle = || {
            self.progress.borrow().stage >= Stage::Reached(Phase::TalosConfigured)
                && self.cx().state().updating().next().is_none()
        };
        if !is_idle() {
            return None;
        }
        let broken = self.engine.ask(|it| it.broken_and_due()).await.ok()?;
        let node = broken.first().filter(|_| is_idle())?;
        Some(format!(
            "{node} is broken, and the file has a change for it"
        ))
    }

    async fn change(&self, id: StepId) -> Option<String> {
        // A machine that this run is deleting or resizing changes, and takes its address along.
        let node = id.node()?;
        let is_settled = || {
            let state = self.cx().state();
            state.is_done(&id)
                && state.is_done(&StepKind::Machine.of(&node))
                && state.status(&StepKind::Hardware.of(&node)) != Some(Status::Open)
                && !state.is_retired(&node)
        };
        if !is_settled() {
            return None;
        }
        let seen = Task::new(&id, &[])?.inspect(self.cx()).await;
        let how = match seen.map(|it| it.status) {
            Ok(ObservedStatus::Unrecorded) => "it has changed".to_owned(),
            Ok(ObservedStatus::Absent | ObservedStatus::Lost) => "it is missing".to_owned(),
            Ok(ObservedStatus::Drifted(how) | ObservedStatus::Foreign(how))
            | Err(PortError::Refused { cause: how, .. }) => how,
            Ok(ObservedStatus::AsRecorded | ObservedStatus::Pending(_)) | Err(_) => return None,
        };
        is_settled().then(|| format!("{id}: {how}"))
    }
}
