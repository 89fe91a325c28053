//! A step of any kind, ready for the engine to work on.

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::driver::Driver;
use super::recorded::Recorded;
use super::{Error, Result, Run};
use butler_model::{Evidence, Impact, Intent, Node, StepId, Typed};
use butler_plan::ObservedStatus;
use butler_ports as ports;
use butler_steps::{self as steps, Context, Gap, Observation, Recovery, Step, Visitor};

pub struct Task {
    id: StepId,
    step: Box<dyn AnyStep>,
}

/// One look at a step, which changes nothing.
pub struct Inspection {
    pub status: ObservedStatus,
    pub intent: Intent,
    pub evidence: Option<Evidence>,
}

impl Task {
    /// `None` if the step needs a node that is not among `nodes`.
    pub fn new(id: &StepId, nodes: &[Node]) -> Option<Self> {
        let step = steps::build(id, nodes, Boxed)?;
        let id = id.clone();
        Some(Self { id, step })
    }

    pub fn needed(id: &StepId, nodes: &[Node]) -> Result<Self> {
        Self::new(id, nodes).ok_or_else(|| Error::Unproven(id.to_string()))
    }

    /// Journals the intent, and leaves the rest to a later `ensure`.
    pub async fn open(&self, run: &Run) -> Result<()> {
        self.step.drive(run, &self.id, Mode::Open).await
    }

    pub async fn ensure(&self, run: &Run) -> Result<()> {
        self.step.drive(run, &self.id, Mode::Ensure).await
    }

    /// Journals the step if it is found done, and never acts.
    pub async fn recognise(&self, run: &Run) -> Result<()> {
        self.step.drive(run, &self.id, Mode::Recognise).await
    }

    pub async fn undo(&self, run: &Run) -> Result<()> {
        self.step.drive(run, &self.id, Mode::Undo).await
    }

    /// Finishes an interrupted undo, or calls it off.
    pub async fn settle(&self, run: &Run) -> Result<()> {
        self.step.drive(run, &self.id, Mode::Settle).await
    }

    /// Is `Refused` where `ensure` would be at once.
    pub async fn inspect(&self, cx: &Context) -> ports::Result<Inspection> {
        Ok(self.step.inspect(cx, &self.id).await?)
    }

    /// What closing this gap would cost.
    pub async fn impact(&self, cx: &Context, gap: &Gap) -> ports::Result<Impact> {
        Ok(self.step.cost(cx, &self.id, Some(gap)).await?)
    }

    pub async fn undo_impact(&self, cx: &Context) -> ports::Result<Impact> {
        Ok(self.step.cost(cx, &self.id, None).await?)
    }
}

#[derive(Clone, Copy)]
pub enum Mode {
    Open,
    Ensure,
    Recognise,
    Undo,
    Settle,
}

/// [`Step`] without its associated types.
trait AnyStep {
    fn drive<'a>(
        &'a self,
        run: &'a Run,
        id: &'a StepId,
        mode: Mode,
    ) -> LocalBoxFuture<'a, Result<()>>;

    fn inspect<'a>(
        &'a self,
        cx: &'a Context,
        id: &'a StepId,
    ) -> LocalBoxFuture<'a, steps::Result<Inspection>>;

    /// Of closing `gap`, or else of undoing the step.
    fn cost<'a>(
        &'a self,
        cx: &'a Context,
        id: &'a StepId,
        gap: Option<&'a Gap>,
    ) -> LocalBoxFuture<'a, steps::Result<Impact>>;
}

impl<S: Step> AnyStep for S {
    fn drive<'a>(
        &'a self,
        run: &'a Run,
        id: &'a StepId,
        mode: Mode,
    ) -> LocalBoxFuture<'a, Result<()>> {
        Driver::new(run, id, self).reach(mode).boxed_local()
    }

    fn inspect<'a>(
        &'a self,
        cx: &'a Context,
        id: &'a StepId,
    ) -> LocalBoxFuture<'a, steps::Result<Inspection>> {
        inspect(self, cx, id).boxed_local()
    }

    fn cost<'a>(
        &'a self,
        cx: &'a Context,
        id: &'a StepId,
        gap: Option<&'a Gap>,
    ) -> LocalBoxFuture<'a, steps::Result<Impact>> {
        Box::pin(async move {
            match (gap, Recorded::<S>::of(cx, id).intent) {
                (Some(gap), recorded) => {
                    let intent = self.intend(cx, recorded.as_ref()).await?;
                    self.impact(cx, &intent, gap).await
                }
                (None, Some(intent)) => self.undo_impact(cx, &intent).await,
                (None, None) => Ok(Impact::default()),
            }
        })
    }
}

async fn inspect<S: Step>(step: &S, cx: &Context, id: &StepId) -> steps::Result<Inspection> {
    let recorded = Recorded::<S>::of(cx, id);
    let intent = step.intend(cx, recorded.intent.as_ref()).await?;
    let seen = step
        .observe(cx, &intent, recorded.past(&intent, false))
        .await?;
    let mut evidence = None;
    let status = match seen {
        Observation::Done(seen) => match recorded.confirms(&intent, evidence.insert(seen)) {
            true => ObservedStatus::AsRecorded,
            false => ObservedStatus::Unrecorded,
        },
        Observation::Missing(Gap::Absent) if recorded.was_confirmed() => {
            match step.when_lost(cx, &intent)? {
                Recovery::Retire => ObservedStatus::Lost,
                Recovery::Redo | Recovery::StartOver => ObservedStatus::Absent,
            }
        }
        Observation::Missing(Gap::Absent) => ObservedStatus::Absent,
        Observation::Missing(Gap::Drifted(how)) => ObservedStatus::Drifted(how),
        Observation::Pending(awaited) => ObservedStatus::Pending(awaited),
        Observation::Foreign(what) => ObservedStatus::Foreign(what),
    };
    Ok(Inspection {
        status,
        intent: S::Kind::wrap_intent(intent),
        evidence: evidence.map(S::Kind::wrap_evidence),
    })
}

struct Boxed;

impl Visitor for Boxed {
    type Output = Box<dyn AnyStep>;

    fn visit<S: Step + 'static>(self, step: S) -> Self::Output {
        Box::new(step)
    }
}
