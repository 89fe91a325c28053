//! The typestate: one transition for each phase, which carries out the planner's actions with the
//! evidence of the phase before.

use butler_model::{
    Bootstrapped, Empty, Event, GitOps, Healthy, Networked, Node, Note, Provisioned, Stage as _,
    Successor, TalosConfigured,
};
use butler_plan::{Action, Stage};

use super::{Error, Progress, Result, Run};

/// How often a run starts over because the cluster changed under it, before it gives up.
const FRESH_STARTS: u32 = 8;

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

/// Why a pass goes no further.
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

async fn reconcile(run: &Run) -> Result<(), Halt> {
    run.work_until_next_phase(&[]).await?;
    let cluster = Cluster(Empty);
    let cluster = cluster.provision(run).await?;
    let cluster = cluster.await_health(run).await?;
    let cluster = cluster.configure_talos(run).await?;
    let cluster = cluster.bootstrap(run).await?;
    let cluster = cluster.connect_network(run).await?;
    let cluster = cluster.install_flux(run).await?;
    run.work_until_next_phase(cluster.0.nodes()).await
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
    /// Makes pass after pass, until the planner is done.
    pub(super) async fn reach_goal(&self) -> Result<()> {
        let mut fresh_starts = 0;
        loop {
            let detail = match reconcile(self).await {
                Ok(()) | Err(Halt(Reason::Arrived)) => return Ok(()),
                Err(Halt(Reason::Moved)) => {
                    fresh_starts = 0;
                    continue;
                }
                Err(Halt(Reason::Failed(Error::Lost(node)))) => {
                    self.progress.borrow_mut().lost = Some(node.clone());
                    Note::new(Error::Lost(node))
                }
                Err(Halt(Reason::Failed(Error::Drift(detail)))) if fresh_starts < FRESH_STARTS => {
                    fresh_starts += 1;
                    Note::new(detail)
                }
                Err(Halt(Reason::Failed(error))) => return Err(error),
            };
            self.progress.borrow_mut().start_over();
            self.facts.take();
            self.cx().undisturbed.take();
            self.record(Event::DriftNoticed { detail }).await?;
        }
    }

    async fn advance<P: Successor>(&self, from: Cluster<P::Previous>) -> Result<Cluster<P>, Halt> {
        if P::PHASE <= self.engine.goal.target {
            self.show(Progress::Approaching(P::PHASE));
        }
        self.work_until_next_phase(from.0.nodes()).await?;
        let next = P::gather(from.0, &self.cx().state()).map(Cluster);
        Ok(next.ok_or_else(|| Error::Unproven(P::PHASE.to_string()))?)
    }

    async fn work_until_next_phase(&self, nodes: &[Node]) -> Result<(), Halt> {
        let stage = || self.progress.borrow().stage;
        let was_reconciling = stage() > Stage::Clearing;
        loop {
            let action = self.next_action().await?.ok_or(Halt(Reason::Arrived))?;
            self.execute(&action, nodes).await?;
            if let Action::Reach { .. } = action {
                return Ok(());
            } else if was_reconciling && stage() == Stage::Clearing {
                return Err(Halt(Reason::Moved));
            }
        }
    }
}
