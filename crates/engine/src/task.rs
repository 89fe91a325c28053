//! A step of any kind, ready for the engine to work on.

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use super::driver::Driver;
use super::recorded::Recorded;
use super::{Error, Result, Run};
use butler_model::{Node, StepId};
use butler_ports::PortError;
use butler_steps::{self as steps, Context, Gap, Observation, Recovery, Step, StepError, Visitor};

pub struct Task {
    id: StepId,
    step: Box<dyn AnyStep>,
}

/// How a step stands, from one look that changes nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ObservedStatus {
    /// Done, as the journal says.
    AsRecorded,
    /// Done, but the journal has other evidence or none.
    Unrecorded,
    Missing(Gap),
    Pending(String),
    Foreign(String),
    Unknown(String),
}

impl ObservedStatus {
    pub fn holds(&self) -> bool {
        matches!(self, Self::AsRecorded | Self::Unrecorded)
    }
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
        self.step.drive(run, &self.id, Goal::Open).await
    }

    pub async fn ensure(&self, run: &Run) -> Result<()> {
        self.step.drive(run, &self.id, Goal::Ensure).await
    }

    /// Journals the step if it is found done, and never acts.
    pub async fn recognise(&self, run: &Run) -> Result<()> {
        self.step.drive(run, &self.id, Goal::Recognise).await
    }

    pub async fn undo(&self, run: &Run) -> Result<()> {
        self.step.drive(run, &self.id, Goal::Undo).await
    }

    /// Finishes an interrupted undo, or calls it off.
    pub async fn settle(&self, run: &Run) -> Result<()> {
        self.step.drive(run, &self.id, Goal::Settle).await
    }

    /// Fails where `ensure` would be refused at once.
    pub async fn inspect(&self, cx: &Context) -> Result<ObservedStatus> {
        match self.step.inspect(cx, &self.id).await {
            Ok(standing) => Ok(standing),
            Err(StepError::Port(PortError::Refused { cause, hint })) => Err(Error::Refused {
                step: self.id.clone(),
                cause,
                hint,
            }),
            Err(passing) => Ok(ObservedStatus::Unknown(passing.to_string())),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Goal {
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
        goal: Goal,
    ) -> LocalBoxFuture<'a, Result<()>>;

    fn inspect<'a>(
        &'a self,
        cx: &'a Context,
        id: &'a StepId,
    ) -> LocalBoxFuture<'a, steps::Result<ObservedStatus>>;
}

impl<S: Step> AnyStep for S {
    fn drive<'a>(
        &'a self,
        run: &'a Run,
        id: &'a StepId,
        goal: Goal,
    ) -> LocalBoxFuture<'a, Result<()>> {
        Driver::new(run, id, self).reach(goal).boxed_local()
    }

    fn inspect<'a>(
        &'a self,
        cx: &'a Context,
        id: &'a StepId,
    ) -> LocalBoxFuture<'a, steps::Result<ObservedStatus>> {
        inspect(self, cx, id).boxed_local()
    }
}

async fn inspect<S: Step>(step: &S, cx: &Context, id: &StepId) -> steps::Result<ObservedStatus> {
    let recorded = Recorded::<S>::of(cx, id);
    let intent = step.intend(cx, recorded.intent.as_ref()).await?;
    let past = recorded.past(&intent, false);
    Ok(match step.observe(cx, &intent, past).await? {
        Observation::Done(seen) if recorded.confirms(&intent, &seen) => ObservedStatus::AsRecorded,
        Observation::Done(_) => ObservedStatus::Unrecorded,
        Observation::Missing(gap) => {
            if gap == Gap::Absent && recorded.was_confirmed() {
                let _: Recovery = step.when_lost(cx, &intent)?;
            }
            ObservedStatus::Missing(gap)
        }
        Observation::Pending(awaited) => ObservedStatus::Pending(awaited),
        Observation::Foreign(what) => ObservedStatus::Foreign(what),
    })
}

struct Boxed;

impl Visitor for Boxed {
    type Output = Box<dyn AnyStep>;

    fn visit<S: Step + 'static>(self, step: S) -> Self::Output {
        Box::new(step)
    }
}
