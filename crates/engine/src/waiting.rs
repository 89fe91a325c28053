//! What the user is told while a step waits.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Activity, Progress, Run};
use butler_model::{Phase, StepId};
use butler_steps::{self as steps, Context};

/// How often a call that has not been answered is mentioned.
const REMINDER: Duration = Duration::from_secs(30);

pub async fn remind(run: &Run, step: &StepId, action: &str) -> Infallible {
    let sent = Instant::now();
    loop {
        sleep(REMINDER).await;
        let waited = sent.elapsed().as_secs();
        let text = format!("{action}; no answer yet after {waited}s");
        run.show(Progress::Step(step, Activity::Waiting(&text)));
    }
}

/// Once a wait drags on, its cause is often on a node, and out of the step's own sight.
pub async fn explain(cx: &Context, step: &StepId, waited: Duration, awaited: &str) -> String {
    let mut text = awaited.to_owned();
    if step.kind.phase() >= Phase::Bootstrapped
        && waited >= cx.spec.timeouts.settle.0
        && let Some((node, service)) = steps::failing_service(cx, step).await
        // A step may have said so itself, a crash earlier.
        && !(awaited.contains(&service) || awaited.contains(&format!("on {node}, ")))
    {
        text += &format!("; on {node}, {service}");
    }
    text
}
