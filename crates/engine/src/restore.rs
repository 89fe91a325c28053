//! Founds etcd anew from a snapshot: a rollback that spares the workers, and then the way up.

use futures::future::join_all;

use super::{Engine, Error, Progress, Result, Run, SnapshotPolicy, retry};
use butler_model::{Direction, Event, Node, Phase, StepKind, kind};
use butler_ports::{NodeStatus, PortError, SavedSnapshot};
use butler_spec::Provider;

impl Engine {
    /// Checks that a restore may go ahead, and says whether it would wipe an etcd. Changes nothing.
    pub async fn plan_restore(
        &self,
        snapshot: &SavedSnapshot,
        recorded: &Provider,
    ) -> Result<bool> {
        self.survey_for_mending(recorded).await?;
        let state = self.cx.state();
        let is_under_way = state
            .restoring()
            .is_some_and(|it| it.digest == snapshot.digest);
        Ok(state.has_etcd() && !is_under_way)
    }
}

impl Run {
    /// Calling this gives consent to the loss of the etcd that there is.
    pub async fn restore(&self, snapshot: SavedSnapshot, present: SnapshotPolicy) -> Result<()> {
        let SavedSnapshot { file, digest, .. } = snapshot;
        let is_under_way = || {
            self.cx()
                .state()
                .restoring()
                .is_some_and(|it| it.digest == digest)
        };
        if !is_under_way() {
            self.record(Event::RestoreRequested { file, digest })
                .await?;
        }
        if !is_under_way() {
            self.wait_for_in_flight(Direction::Apply).await;
            self.despite_drift(async || self.replace_dead_control_planes().await)
                .await?;
            self.go_back(Phase::TalosConfigured, present.at_most_if_possible())
                .await?;
        }
        self.go_forward().await
    }

    /// One that cannot be wiped could come back with the old etcd.
    async fn replace_dead_control_planes(&self) -> Result<()> {
        self.see_off_retired(false).await?;
        self.rouse_machines(Phase::TalosConfigured).await?;
        let nodes = self.cx().state().control_planes();
        let looks = join_all(nodes.iter().map(|node| self.stays_silent(node)));
        let silent = self.watching(&nodes, async { Ok(looks.await) }).await?;
        for (node, _) in nodes.iter().zip(silent).filter(|(_, silent)| *silent) {
            let name = &node.name;
            let machine = self
                .cx()
                .state()
                .intent::<kind::Machine>(Some(name))
                .cloned();
            let objection = match machine.is_some_and(|it| !it.is_replaceable()) {
                true => Some("butler cannot simply replace it"),
                false => self.doubt_of_death(node).await,
            };
            if let Some(objection) = objection {
                return Err(Error::Refused {
                    step: StepKind::Machine.of(name),
                    cause: format!("it does not answer, and {objection}"),
                    hint: "get it to answer, or delete its machine yourself. Then run the same command again".to_owned(),
                });
            }
            self.show(Progress::Warning(&format!(
                "{name} does not answer; replacing its machine"
            )));
            self.undo_all(&[StepKind::Machine.of(name)]).await?;
        }
        Ok(())
    }

    /// Why a silent control plane may be alive, and merely out of this computer's reach.
    async fn doubt_of_death(&self, node: &Node) -> Option<&'static str> {
        if self.cx().ports.kube.ready(node.address).await.is_ok() {
            return Some("yet its Kubernetes API does");
        }
        let nodes = self.engine.health().await.nodes;
        (!nodes.iter().any(|it| it.answers)).then_some(
            "neither does any other node, so the fault may be in this computer's network",
        )
    }

    async fn stays_silent(&self, node: &Node) -> bool {
        let look = async || match self.cx().status(node).await {
            Ok(NodeStatus::Silent) | Err(_) => Err(PortError::Unavailable(String::new())),
            Ok(_) => Ok(()),
        };
        retry::within(self.cx().spec.timeouts.silence.0, look)
            .await
            .is_err()
    }
}
