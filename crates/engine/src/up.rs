//! The way up: one transition of the typestate for each phase.

use super::survey::{TIMEOUT, names};
use super::{Error, Progress, Result, Run, SnapshotPolicy, Survey, retry};
use butler_model::{
    Bootstrapped, Claim, Empty, Event, GitOps, Healthy, Intent, MachineIntent, Networked, Phase,
    Provisioned, Stage, Status, StepId, StepKind, Successor, TalosConfigured, kind,
};
use butler_plan::{self as plan, Scope};

/// A cluster that is known to be in phase `P`.
///
/// One can be had only from the phase before, and only when the journal holds the evidence, so
/// neither a run nor a replay can skip a phase. This compiles:
///
/// ```
/// use butler_engine::{Cluster, Halt, Run};
/// use butler_model::Healthy;
///
/// async fn finish(cluster: Cluster<Healthy>, run: &Run) -> Result<(), Halt> {
///     let cluster = cluster.configure_talos(run).await?;
///     let cluster = cluster.bootstrap(run).await?;
///     let cluster = cluster.connect_network(run).await?;
///     cluster.install_flux(run).await?;
///     Ok(())
/// }
/// ```
///
/// and this does not:
///
/// ```compile_fail,E0599
/// use butler_engine::{Cluster, Halt, Run};
/// use butler_model::Healthy;
///
/// async fn finish(cluster: Cluster<Healthy>, run: &Run) -> Result<(), Halt> {
///     cluster.install_flux(run).await?;
///     Ok(())
/// }
/// ```
#[derive(Debug)]
pub struct Cluster<P>(P);

/// Why a climb goes no further.
#[derive(Debug)]
pub struct Halt(Reason);

#[derive(Debug)]
enum Reason {
    Arrived,
    /// The cluster has been changed, and has to be seen healthy again.
    Moved,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self(Reason::Failed(error))
    }
}

async fn climb(cluster: Cluster<Empty>, run: &Run) -> Result<Cluster<GitOps>, Halt> {
    let cluster = cluster.provision(run).await?;
    let cluster = cluster.await_health(run).await?;
    let cluster = cluster.configure_talos(run).await?;
    let cluster = cluster.bootstrap(run).await?;
    let cluster = cluster.connect_network(run).await?;
    cluster.install_flux(run).await
}

impl Cluster<Empty> {
    /// Creates the secrets and the machines, and switches the machines on.
    pub async fn provision(self, run: &Run) -> Result<Cluster<Provisioned>, Halt> {
        run.advance(self).await
    }
}

impl Cluster<Provisioned> {
    /// Finds each machine's address, and waits for Talos to answer there.
    pub async fn await_health(self, run: &Run) -> Result<Cluster<Healthy>, Halt> {
        run.advance(self).await
    }
}

impl Cluster<Healthy> {
    /// Gives each node its machine config.
    pub async fn configure_talos(self, run: &Run) -> Result<Cluster<TalosConfigured>, Halt> {
        run.advance(self).await
    }
}

impl Cluster<TalosConfigured> {
    /// Founds etcd on one pinned node, and waits for the Kubernetes API.
    pub async fn bootstrap(self, run: &Run) -> Result<Cluster<Bootstrapped>, Halt> {
        run.advance(self).await
    }
}

impl Cluster<Bootstrapped> {
    /// Raises the VIP, lets every node join, and installs the CNI.
    pub async fn connect_network(self, run: &Run) -> Result<Cluster<Networked>, Halt> {
        run.advance(self).await
    }
}

impl Cluster<Networked> {
    /// Pushes Flux's manifests, installs it, and waits until it has applied them.
    pub async fn install_flux(self, run: &Run) -> Result<Cluster<GitOps>, Halt> {
        run.advance(self).await
    }
}

impl Run {
    /// Takes the cluster to the run's target. Calling this gives consent to the survey's removals.
    pub async fn up(&self, survey: Survey) -> Result<()> {
        self.catching_up.set(survey.catch_up);
        if self.cx().state().identity().is_none() {
            let cluster = self.cx().identity.clone();
            self.record(Event::ClusterCreated { cluster }).await?;
        }
        if survey.vanished {
            self.write_off_machines().await?;
        }
        self.record_spec().await?;
        for claim in survey.orphans {
            self.take_in(claim).await?;
        }
        self.scope.replace(Scope::Everything);
        if plan::newcomer_leads_upgrade(&self.cx().spec, &self.cx().state()) {
            self.save_snapshot(SnapshotPolicy::IfPossible).await?;
        }
        self.go_forward().await
    }

    /// Observes every phase up to the target, mends whatever does not hold, and makes the moves
    /// that are in the run's scope.
    pub(super) async fn go_forward(&self) -> Result<()> {
        let has_moved = async || {
            self.clear_the_way().await?;
            self.update_broken_nodes().await?;
            match climb(Cluster(Empty), self).await {
                Ok(_) | Err(Halt(Reason::Arrived)) => Ok(false),
                Err(Halt(Reason::Moved)) => Ok(true),
                Err(Halt(Reason::Failed(error))) => Err(error),
            }
        };
        while self.despite_drift(&has_moved).await? {}
        if self.target >= Phase::Bootstrapped {
            self.ensure_all(&[StepKind::Info.id()], &self.configured_nodes())
                .await?;
        }
        Ok(())
    }

    /// The spec that lacks them was recorded with consent.
    async fn remove_dropped_addons(&self) -> Result<()> {
        let cx = self.cx();
        let waves = plan::addon_waves(&cx.state(), |name| cx.spec.addon(name).is_none());
        for wave in &waves {
            self.undo_all(wave).await?;
        }
        Ok(())
    }

    async fn advance<P: Successor>(&self, from: Cluster<P::Previous>) -> Result<Cluster<P>, Halt> {
        let (phase, cx) = (P::PHASE, self.cx());
        if phase > self.target {
            return Err(Halt(Reason::Arrived));
        }
        self.show(Progress::Approaching(phase));
        let work = async {
            for wave in &self.waves(phase).await? {
                // A machine shows no mark while it is being created, so the survey may have missed one.
                let creates = wave.iter().any(|id| id.kind == StepKind::Machine);
                if creates && cx.state().machines().next().is_none() {
                    self.engine
                        .list_owned()
                        .await?
                        .refuse_name_conflicts(&cx.identity)?;
                }
                self.ensure_all(wave, from.0.nodes()).await?;
            }
            Ok(phase == Phase::Networked && self.make_a_move().await?)
        };
        let has_moved = match phase {
            Phase::Provisioned => work.await?,
            Phase::Healthy | Phase::TalosConfigured => {
                self.preparing(self.watching(from.0.nodes(), work)).await?
            }
            _ => {
                self.watching(from.0.nodes(), self.unless_a_node_breaks(Box::pin(work)))
                    .await?
            }
        };
        if has_moved {
            return Err(Halt(Reason::Moved));
        }
        if cx.state().phase() < phase {
            self.record(Event::PhaseReached { phase }).await?;
        }
        let next = P::gather(from.0, &cx.state()).map(Cluster);
        Ok(next.ok_or_else(|| Error::Unproven(phase.to_string()))?)
    }

    pub(super) async fn waves(&self, phase: Phase) -> Result<Vec<Vec<StepId>>> {
        let cx = self.cx();
        let cast = plan::cast(&cx.spec, &cx.state(), &self.scope.borrow());
        match phase {
            Phase::TalosConfigured => self.drain_again(&cast.updating).await?,
            Phase::Networked if cast.is_partial => self.uncordon().await?,
            Phase::Networked => {
                self.uncordon().await?;
                self.remove_dropped_addons().await?;
            }
            _ => {}
        }
        if phase != Phase::Provisioned {
            let postponed = plan::postponed(&cx.spec, &cx.state(), &self.scope.borrow());
            let mut waves = plan::waves(phase, &cx.spec, &cast, &[]);
            (waves.iter_mut()).for_each(|wave| wave.retain(|id| !postponed.contains(id)));
            return Ok(waves);
        }
        let list = async || cx.assets().await;
        let waves = plan::waves(phase, &cx.spec, &cast, &retry::within(TIMEOUT, list).await?);
        // An image that is no longer wanted stays if it is whole: machines may have it attached.
        let half_made: Vec<_> = (cx.state().live_of(StepKind::Asset))
            .filter(|(_, record)| record.status != Status::Done)
            .filter(|(id, _)| !waves.iter().any(|wave| wave.contains(id)))
            .map(|(id, _)| id.clone())
            .collect();
        self.undo_all(&half_made).await?;
        Ok(waves)
    }

    pub(super) async fn record_spec(&self) -> Result<()> {
        // A provider is always reached with the settings of today's file.
        let mut spec = self.cx().spec.clone();
        spec.provider.hide_image_query();
        let spec = serde_json::to_vec_pretty(&spec)
            .map_err(|error| Error::Unproven(format!("the spec ({error})")))?;
        let digest = self.cx().ports.secret_store.keep_spec(&spec)?;
        if self.cx().state().spec() != Some(digest) {
            self.record(Event::SpecRecorded { digest }).await?;
        }
        Ok(())
    }

    async fn write_off_machines(&self) -> Result<()> {
        const REASON: &str = "every machine has disappeared";
        // etcd first: for as long as one machine is on record, a resumed run comes here again.
        if self.cx().state().has_etcd() {
            self.abandon(&StepKind::Etcd.id(), REASON).await?;
        }
        for claim in self.engine.confirmed_machines() {
            let id = StepKind::Machine.of(&claim.node);
            self.abandon(&id, REASON).await?;
        }
        Ok(())
    }

    /// Puts on record a machine that carries our mark, in place of any that it has succeeded.
    async fn take_in(&self, claim: Claim) -> Result<()> {
        let id = StepKind::Machine.of(&claim.node);
        let earlier = (self.cx().state().intent::<kind::Machine>(Some(&claim.node))).cloned();
        if let Some(earlier) = earlier {
            if !self.engine.is_absent(&earlier.claim).await? {
                let what = format!(
                    "two machines claim this node: {}",
                    names(&[earlier.claim, claim])
                );
                return Err(Error::Foreign { step: id, what });
            }
            self.abandon(&id, "a later run has replaced it").await?;
        }
        let vacancies = self.cx().spec.node_diff(&self.cx().state()).newcomers;
        let by_name = vacancies.iter().find(|node| node.name == claim.node);
        let Some(node) = by_name.or(vacancies.iter().find(|node| node.pool.name == claim.pool))
        else {
            return Err(Error::Refused {
                step: id,
                cause: "it is one of this cluster's machines, and is not in the file".to_owned(),
                hint: "use the file that the cluster was last brought up with".to_owned(),
            });
        };
        let (shape, slot) = (node.shape(), Some(node.slot));
        self.put_on_record(&id, MachineIntent { claim, shape, slot })
            .await
    }

    pub(super) async fn put_on_record(&self, id: &StepId, machine: MachineIntent) -> Result<()> {
        let (step, intent) = (self.cx().state().key(id), Intent::Machine(machine));
        self.record(Event::StepIntended { step, intent }).await
    }
}
