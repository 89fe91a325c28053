//! One invocation's hold on the journal.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use futures::future::OptionFuture;
use futures::stream::{self, StreamExt, TryStreamExt};
use jiff::Timestamp;
use tokio::sync::{Semaphore, SetOnce};

use super::retry::PollBudget;
use super::task::Task;
use super::{Engine, Error, Progress, Result};
use butler_model::{
    Command, Direction, Entry, Event, Invocation, Node, Note, Outcome, Phase, State, StepId,
};
use butler_plan::{self as plan, Scope};
use butler_ports::Log;
use butler_steps::Context;

/// How often a run starts over because the cluster changed under it, before it gives up.
const FRESH_STARTS: u32 = 8;

/// A run of a command that changes a cluster: what every transition of a [`Cluster`](butler_model::Cluster)
/// is carried out by.
pub struct Run {
    pub(super) engine: Engine,
    pub(super) target: Phase,
    /// Whether to accept finding work that the journal has no record of.
    pub(super) catching_up: Cell<bool>,
    pub(super) scope: RefCell<Scope>,
    /// Whether etcd has been saved ahead of an upgrade.
    pub(super) is_backed_up: Cell<bool>,
    pub(super) provider_slots: Semaphore,
    pub(super) poll_budget: PollBudget,
    pub(super) log: Box<dyn Log>,
    pub(super) number: u32,
    waited_out: [Cell<Option<Timestamp>>; 2],
}

impl Engine {
    pub async fn start(
        self,
        log: Box<dyn Log>,
        command: Command,
        target: Phase,
        by: Invocation,
    ) -> Result<Run> {
        let number = self.state.borrow().last_run().saturating_add(1);
        let run = Run {
            provider_slots: Semaphore::new(self.cx.ports.provider.concurrency().max(1)),
            poll_budget: PollBudget::default(),
            engine: self,
            target,
            catching_up: Cell::new(false),
            scope: RefCell::new(Scope::MENDING),
            is_backed_up: Cell::new(false),
            log,
            number,
            waited_out: Default::default(),
        };
        run.record(Event::RunStarted {
            command,
            target,
            by,
        })
        .await?;
        Ok(run)
    }
}

impl Run {
    /// Records how the run ended, and returns its error or else the state that it leaves.
    pub async fn finish(self, result: Result<()>) -> Result<State> {
        let (outcome, error) = match &result {
            Ok(()) => (Outcome::Succeeded, None),
            Err(Error::Interrupted) => (Outcome::Interrupted, None),
            Err(error) => (Outcome::Failed, Some(Note::new(error))),
        };
        let recorded = self.record(Event::RunFinished { outcome, error }).await;
        result.and(recorded).map(|()| self.engine.state.take())
    }

    pub(super) fn cx(&self) -> &Context {
        &self.engine.cx
    }

    /// Whether the run may do all that the spec asks for.
    pub(super) fn is_unrestricted(&self) -> bool {
        *self.scope.borrow() == Scope::Everything
    }

    pub(super) fn show(&self, progress: Progress<'_>) {
        self.engine.show(progress);
    }

    /// Checks the event against the state, and returns once it is durable.
    pub(super) async fn record(&self, event: Event) -> Result<()> {
        let entry = Entry {
            time: self.cx().ports.clock.now(),
            run: self.number,
            event: event.clone(),
        };
        // No `await` between these two, so the journal's order is the state's.
        self.engine.state.borrow_mut().apply(&entry)?;
        self.log.append(entry).await?;
        self.cx().journal_head.set(self.log.head());
        tracing::debug!(?event, "recorded");
        self.show(Progress::Recorded(&event));
        Ok(())
    }

    /// Drops `work` as soon as another writer may have taken over. A side effect can be several
    /// calls, and a process can be paused between any two.
    pub(super) async fn fenced<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = pin!(work);
        poll_fn(|waker| {
            self.log.check_time()?;
            work.as_mut().poll(waker).map(Ok)
        })
        .await
    }

    /// Journals that a step has nothing left of ours to undo.
    pub(super) async fn abandon(&self, id: &StepId, reason: &str) -> Result<()> {
        let step = self.cx().state().key(id);
        let reason = Note::new(reason);
        self.record(Event::StepAbandoned { step, reason }).await
    }

    /// Waits until no unanswered call in `direction` can still land. Nothing that such a call
    /// would contradict may begin before then: a create could outlive a destroy, or a reset could
    /// wipe a successor. Says whether it had to wait.
    pub(super) async fn wait_for_in_flight(&self, direction: Direction) -> bool {
        let waited_out = &self.waited_out[direction as usize];
        let sent = self.cx().state().last_unanswered(direction);
        let Some(sent) = sent.filter(|sent| waited_out.get() != Some(*sent)) else {
            return false;
        };
        // A clock that was set back makes it look as if no time had passed, which is safe.
        let passed = Duration::try_from(self.cx().ports.clock.now().duration_since(sent));
        let left = (self.cx().spec.timeouts.settle.0).saturating_sub(passed.unwrap_or_default());
        if !left.is_zero() {
            self.show(Progress::Pausing(
                "a request went unanswered, and may still take effect; waiting until it cannot",
            ));
            tokio::time::sleep(left).await;
        }
        waited_out.set(Some(sent));
        !left.is_zero()
    }

    /// Brings all these steps about, together unless one has to wait for another. The first failure
    /// stops them all.
    pub(super) async fn ensure_all(&self, steps: &[StepId], nodes: &[Node]) -> Result<()> {
        let done = BTreeMap::from_iter(steps.iter().map(|id| (id, SetOnce::new())));
        let ensure = async |id| {
            for earlier in plan::predecessors(&self.cx().spec, id) {
                OptionFuture::from(done.get(&earlier).map(SetOnce::wait)).await;
            }
            Task::needed(id, nodes)?.ensure(self).await?;
            done.get(id).map(|it| it.set(()));
            Ok(())
        };
        (stream::iter(steps).map(Ok))
            .try_for_each_concurrent(None, ensure)
            .await
    }

    /// Repeats `pass` for as long as it ends because the cluster changed under it.
    pub(super) async fn despite_drift<T>(&self, pass: impl AsyncFn() -> Result<T>) -> Result<T> {
        let (mut fresh_starts, mut lost) = (0, None);
        loop {
            let attempt = async {
                if let Some(node) = &lost.take() {
                    self.remove_lost(node).await?;
                }
                pass().await
            };
            let detail = match attempt.await {
                Err(Error::Lost(node)) => Note::new(Error::Lost(lost.insert(node).clone())),
                Err(Error::Drift(detail)) if fresh_starts < FRESH_STARTS => {
                    fresh_starts += 1;
                    Note::new(detail)
                }
                outcome => return outcome,
            };
            self.record(Event::DriftNoticed { detail }).await?;
        }
    }
}
