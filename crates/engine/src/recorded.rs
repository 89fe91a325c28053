//! What the journal holds for one step, in that step's own types.

use butler_model::{Status, StepId, Typed};
use butler_steps::{Context, EvidenceOf, IntentOf, Past, Step};

pub struct Recorded<S: Step> {
    /// `None`, as is `intent`, when nothing of the step can exist.
    pub status: Option<Status>,
    pub intent: Option<IntentOf<S>>,
    evidence: Option<EvidenceOf<S>>,
    proven: bool,
    unanswered: u32,
    was_ever_unanswered: bool,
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
            unanswered: record.map_or(0, |it| it.unanswered),
            was_ever_unanswered: record.is_some_and(|it| it.was_ever_unanswered),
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

    /// Whether a call that was made for another intent may yet land on top of this one.
    pub fn may_be_overtaken(&self, intent: &IntentOf<S>) -> bool {
        self.was_ever_unanswered && self.intent.as_ref() != Some(intent)
    }

    pub fn past(&self, intent: &IntentOf<S>, accepted: bool) -> Past<'_, EvidenceOf<S>> {
        let is_same = self.intent.as_ref() == Some(intent);
        Past {
            proof: self.proof(intent),
            open: self.status == Some(Status::Open),
            accepted,
            unanswered: if is_same { self.unanswered } else { 0 },
        }
    }

    fn proof(&self, intent: &IntentOf<S>) -> Option<&EvidenceOf<S>> {
        let applies = self.proven && self.intent.as_ref() == Some(intent);
        self.evidence.as_ref().filter(|_| applies)
    }
}
