//! What the journal holds for one step, in that step's own types.

use butler_model::{Status, StepId, Typed};
use butler_steps::{Context, EvidenceOf, IntentOf, Past, Step};

pub struct Recorded<S: Step> {
    /// `None`, as is `intent`, when nothing of the step can exist.
    pub status: Option<Status>,
    pub intent: Option<IntentOf<S>>,
    evidence: Option<EvidenceOf<S>>,
    proven: bool,
}

impl<S: Step> Recorded<S> {
    pub fn of(cx: &Context, id: &StepId) -> Self {
        let state = cx.state();
        let record = state.live(id);
        Self {
            status: record.map(|it| it.status),
            intent: record.and_then(|it| S::Kind::intent(&it.intent).cloned()),
            evidence: record.and_then(|it| S::Kind::evidence(it.evidence.as_ref()?).cloned()),
            proven: record.is_some_and(|it| it.proven),
        }
    }

    /// Whether this incarnation has ever been seen to exist.
    pub fn was_confirmed(&self) -> bool {
        self.evidence.is_some()
    }

    /// Whether the journal says all this already.
    pub fn confirms(&self, intent: &IntentOf<S>, evidence: &EvidenceOf<S>) -> bool {
        self.status == Some(Status::Done) && self.proof(intent) == Some(evidence)
    }

    pub fn past(&self, intent: &IntentOf<S>, accepted: bool) -> Past<'_, EvidenceOf<S>> {
        Past {
            proof: self.proof(intent),
            open: self.status == Some(Status::Open),
            accepted,
        }
    }

    fn proof(&self, intent: &IntentOf<S>) -> Option<&EvidenceOf<S>> {
        let applies = self.proven && self.intent.as_ref() == Some(intent);
        self.evidence.as_ref().filter(|_| applies)
    }
}
