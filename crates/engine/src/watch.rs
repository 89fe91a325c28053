//! Notices a machine that is switched off, deleted or given a new address while later steps wait
//! for it, so that they start over instead of waiting in vain.

use std::time::Duration;

use futures::future::join_all;

use super::task::{ObservedStatus, Task};
use super::{Error, Result, Run};
use butler_model::{Node, NodeName, StepId, StepKind};

impl Run {
    /// Runs `work`, unless any machine, or the address of one of `nodes`, changes first.
    pub(super) async fn watching<T>(
        &self,
        nodes: &[Node],
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let machines = (self.cx().state().live_of(StepKind::Machine))
            .filter_map(|(id, _)| id.node())
            .collect();
        self.watching_only(machines, nodes, work).await
    }

    /// For work that is not preceded by a look at every machine, and so cannot be helped by a fresh
    /// start when another has changed.
    pub(super) async fn watching_only<T>(
        &self,
        machines: Vec<NodeName>,
        nodes: &[Node],
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            change = self.first_change(&machines, nodes) => Err(Error::Drift(change)),
        }
    }

    /// Well within `silence`, so that a node that has moved is not taken for dead.
    pub(super) fn watch_interval(&self) -> Duration {
        (self.cx().spec.timeouts.silence.0 / 4)
            .clamp(Duration::from_millis(250), Duration::from_secs(15))
    }

    async fn first_change(&self, machines: &[NodeName], nodes: &[Node]) -> String {
        loop {
            tokio::time::sleep(self.watch_interval()).await;
            let machines = machines.iter().map(|node| StepKind::Machine.of(node));
            let addresses = nodes.iter().map(|node| StepKind::Address.of(&node.name));
            let looks = machines.chain(addresses).map(|id| self.change(id));
            if let Some(change) = join_all(looks).await.into_iter().flatten().next() {
                return change;
            }
        }
    }

    async fn change(&self, id: StepId) -> Option<String> {
        // A machine that this run is deleting changes, and takes its address along.
        let node = id.node()?;
        let is_settled = || {
            let state = self.cx().state();
            state.is_done(&id)
                && state.is_done(&StepKind::Machine.of(&node))
                && !(state.is_retired(&node) || self.scope.borrow().excuses(&node))
        };
        if !is_settled() {
            return None;
        }
        let how = match Task::new(&id, &[])?.inspect(self.cx()).await {
            Ok(
                ObservedStatus::AsRecorded
                | ObservedStatus::Pending(_)
                | ObservedStatus::Unknown(_),
            ) => return None,
            Ok(ObservedStatus::Unrecorded) => "it has changed".to_owned(),
            Ok(ObservedStatus::Missing(gap)) => gap.to_string(),
            Ok(ObservedStatus::Foreign(what)) => what,
            Err(refused) => return Some(refused.to_string()),
        };
        is_settled().then(|| format!("{id}: {how}"))
    }
}
