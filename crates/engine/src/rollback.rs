//! The way down: undo what lies above the target, then observe the target as `up` would.

use futures::future::{join_all, try_join_all};

use super::survey::names;
use super::task::Task;
use super::{Engine, Error, Progress, Result, Run, SnapshotPolicy};
use butler_model::{
    Claim, Direction, Event, HostId, MachineIntent, Node, NodeName, Phase, Shape, StepId, StepKind,
    kind,
};
use butler_plan::{Action, Rollback};
use butler_spec::Provider;

impl Engine {
    /// Checks that a rollback may go ahead, and says what it would do. Changes nothing.
    /// `recorded` is the provider that the machines were made at.
    pub async fn plan_rollback(
        &self,
        target: Phase,
        recorded: &Provider,
        snapshot: SnapshotPolicy,
    ) -> Result<Rollback> {
        let (phase, resumed) = {
            let state = self.cx.state();
            (state.phase(), state.unfinished_rollback() == Some(target))
        };
        if target > phase && !resumed {
            return Err(Error::Ahead { target, phase });
        }
        if target >= Phase::Bootstrapped && self.cx.state().has_restored_etcd() {
            return Err(Error::Restoring(target));
        }
        let list_owned = self.list_owned().await?;
        self.check_provider(recorded, &list_owned)?;
        let mut plan = Rollback::plan(&self.cx.state(), target);
        if target == Phase::Empty {
            self.check_none_is_hidden(&list_owned).await?;
            // Without the secrets a live cluster would look dead, and lose its snapshot.
            if snapshot == SnapshotPolicy::Take && self.cx.state().has_etcd() {
                self.check_secrets().await?;
            }
            if !list_owned.orphans.is_empty() {
                let orphans = list_owned.orphans.iter().map(orphan_id).collect();
                plan.actions.push(Action::Undo(orphans));
            }
            if !list_owned.name_conflicts.is_empty() {
                self.show(Progress::Warning(&format!(
                    "these belong to another cluster of the same name, and are left alone: {}",
                    names(&list_owned.name_conflicts)
                )));
            }
        } else {
            self.check_secrets().await?;
            list_owned.refuse_orphans()?;
            self.check_not_stale(target).await?;
            self.check_published_head().await?;
        }
        Ok(plan)
    }
}

impl Run {
    /// Takes the cluster back to the run's target. Calling this gives consent to what that erases.
    pub async fn roll_back(&self, snapshot: SnapshotPolicy) -> Result<()> {
        // Whatever was requested must have landed, or it would outlive the rollback.
        self.wait_for_in_flight(Direction::Apply).await;
        if self.target == Phase::Empty {
            for claim in self.engine.list_owned().await?.orphans {
                let id = orphan_id(&claim);
                let (shape, slot) = (Shape::default(), None);
                self.put_on_record(&id, MachineIntent { claim, shape, slot })
                    .await?;
            }
            self.descend(Phase::Empty, snapshot.at_most_if_possible())
                .await?;
        } else {
            self.go_back(self.target, snapshot).await?;
        }
        // A phase that has to be reached again is recorded on the way.
        let is_still_recorded = self.cx().state().phase() == self.target;
        self.go_forward().await?;
        if is_still_recorded {
            let phase = self.target;
            self.record(Event::PhaseReached { phase }).await?;
        }
        Ok(())
    }

    /// Undoes what lies above `target`, which keeps the machines.
    pub(super) async fn go_back(&self, target: Phase, snapshot: SnapshotPolicy) -> Result<()> {
        let pass = async || {
            self.see_off_retired(target >= Phase::Bootstrapped).await?;
            self.rouse_machines(target).await?;
            let nodes = self.configured_nodes();
            let work = async {
                if target >= Phase::Bootstrapped {
                    self.forget_departed(&nodes).await?;
                }
                self.descend(target, snapshot).await
            };
            self.watching(&nodes, work).await
        };
        self.despite_drift(pass).await
    }

    /// The Node of a machine that is gone has no step left that would take its labels off.
    async fn forget_departed(&self, nodes: &[Node]) -> Result<()> {
        let is_due = {
            let state = self.cx().state();
            state.phase() >= Phase::Bootstrapped && state.departed().next().is_some()
        };
        let steps = Vec::from_iter(is_due.then(|| StepKind::Departed.id()));
        self.ensure_all(&steps, nodes).await
    }

    async fn descend(&self, target: Phase, snapshot: SnapshotPolicy) -> Result<()> {
        let plan = Rollback::plan(&self.cx().state(), target);
        for action in plan.actions {
            match action {
                Action::Snapshot => self.save_snapshot(snapshot).await?,
                Action::Condemn(id) => {
                    let step = self.cx().state().key(&id);
                    self.record(Event::UndoIntended { step }).await?;
                }
                Action::Undo(steps) => self.undo_all(&steps).await?,
            }
        }
        Ok(())
    }

    /// Undoes all these steps, together. One that is stuck holds up none of the others.
    pub(super) async fn undo_all(&self, steps: &[StepId]) -> Result<()> {
        let nodes = self.configured_nodes();
        let outcomes = join_all(steps.iter().map(|id| self.undo(id, &nodes))).await;
        let mut errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
        let decisive =
            (errors.iter()).position(|it| matches!(it, Error::Drift(_) | Error::Port(_)));
        match decisive {
            Some(index) => Err(errors.swap_remove(index)),
            None if errors.is_empty() => Ok(()),
            None => Err(Error::Left(errors)),
        }
    }

    async fn undo(&self, id: &StepId, nodes: &[Node]) -> Result<()> {
        if self.cx().state().live(id).is_none() {
            return Ok(());
        }
        let inventory_host = id
            .node()
            .and_then(|node| Some((self.cx().state().inventory_host(&node)?, node)));
        if let Some((host, node)) = inventory_host
            && matches!(id.kind, StepKind::Machine | StepKind::Config)
        {
            self.wipe_inventory_host(&node, host, nodes).await?;
            if id.kind == StepKind::Config {
                return Ok(());
            }
        }
        if let Some(node) = id.node().filter(|_| id.kind == StepKind::Machine) {
            self.wipe_if_adopted(&node, nodes).await?;
        }
        match (Task::needed(id, nodes)?.undo(self).await, id.node()) {
            // A node that cannot be told to wipe itself gets a new machine, which comes to the same.
            (Err(Error::Silent { cause, .. }), Some(node)) => {
                let machine = (self.cx().state().intent::<kind::Machine>(Some(&node))).cloned();
                if machine.is_some_and(|it| !it.is_replaceable()) {
                    return Err(Error::Refused {
                        step: id.clone(),
                        cause: format!(
                            "{cause}, and its machine is adopted or has extra disks, so butler does not replace it"
                        ),
                        hint: "get it to answer, as a worker does after `butler up --until \
                               networked`; or delete its machine yourself. Then run the same \
                               command again"
                            .to_owned(),
                    });
                }
                let warning = format!("{node} cannot be wiped, as {cause}; replacing its machine");
                self.show(Progress::Warning(&warning));
                let machine = Task::needed(&StepKind::Machine.of(node), &[])?;
                machine.undo(self).await
            }
            (outcome, _) => outcome,
        }
    }

    /// A borrowed machine outlives the cluster, so it is not handed back with the cluster's keys on
    /// it, unless the user has given it up.
    async fn wipe_inventory_host(
        &self,
        node: &NodeName,
        host: HostId,
        nodes: &[Node],
    ) -> Result<()> {
        let step = StepKind::Config.of(node);
        if self.cx().state().live(&step).is_none() {
            return Ok(());
        }
        match Task::needed(&step, nodes)?.undo(self).await {
            Err(Error::Silent { cause, .. }) if self.cx().spec.host(host).is_none() => {
                self.show(Progress::Warning(&format!(
                    "{node} cannot be wiped, as {cause}; its disk keeps the cluster's keys and data"
                )));
                (self.abandon(&step, "it is silent, and no longer in the inventory")).await
            }
            Err(Error::Silent { cause, .. }) => Err(Error::Refused {
                step,
                cause: format!("{cause}, and only Talos can wipe a borrowed machine"),
                hint: "get it to answer, and run the same command again. To give it up unwiped, \
                       take it out of the inventory, and run `butler destroy` or `butler up`"
                    .to_owned(),
            }),
            outcome => outcome,
        }
    }

    /// One that leaves a cluster must not go on as its node. `destroy` leaves it running.
    async fn wipe_if_adopted(&self, node: &NodeName, nodes: &[Node]) -> Result<()> {
        let step = StepKind::Config.of(node);
        let is_due = self.target != Phase::Empty && self.cx().state().is_adopted(node);
        let Some(config) = Task::new(&step, nodes).filter(|_| is_due) else {
            return Ok(());
        };
        match config.undo(self).await {
            Err(Error::Silent { cause, .. }) => self.show(Progress::Warning(&format!(
                "{node} cannot be wiped, as {cause}; its disk keeps the cluster's keys and data"
            ))),
            outcome => outcome?,
        }
        Ok(())
    }

    /// Only a node that is on, and whose address is known, can be told anything.
    pub(super) async fn rouse_machines(&self, target: Phase) -> Result<()> {
        // A machine needs its boot image to start, and a wiped one its firewall.
        for mut wave in self.waves(Phase::Provisioned).await? {
            wave.retain(|id| id.kind == StepKind::Asset);
            self.ensure_all(&wave, &[]).await?;
        }
        let rouse = async |claim: Claim| {
            let id = StepKind::Machine.of(&claim.node);
            let machine = Task::needed(&id, &[])?;
            machine.settle(self).await?;
            if self.cx().state().live(&id).is_none() {
                Ok(())
            } else if target < Phase::Bootstrapped && self.engine.is_absent(&claim).await? {
                self.abandon(&id, "it has disappeared").await
            } else {
                machine.ensure(self).await
            }
        };
        try_join_all(self.engine.confirmed_machines().into_iter().map(rouse)).await?;
        let addresses: Vec<_> = (self.configured_nodes().iter())
            .map(|node| StepKind::Address.of(&node.name))
            .collect();
        self.ensure_all(&addresses, &[]).await
    }

    /// The nodes that may hold a config or data.
    pub(super) fn configured_nodes(&self) -> Vec<Node> {
        let state = self.cx().state();
        let mut nodes = state.nodes();
        nodes.retain(|node| state.live(&StepKind::Config.of(&node.name)).is_some());
        nodes
    }
}

/// The journal may have another machine for the same node, so a stray goes by its place too.
fn orphan_id(claim: &Claim) -> StepId {
    StepKind::Machine.of(format_args!("{}@{}", claim.node, claim.placement.id))
}
