//! `butler repair`.

use std::time::Duration;

use jiff::Zoned;

use crate::setup::global::Global;
use crate::setup::operation::Subject;
use crate::setup::scratch::Scratch;
use crate::setup::session::Interrupt;
use crate::terminal::failure::{Exit, Failure};
use crate::terminal::progress::Reporter;
use crate::terminal::{consent, output};
use butler_journal as journal;
use butler_model::Phase;
use butler_plan::Goal;
use butler_plan::repair::{Diagnosis, Policy};
use butler_remote::Snapshots;
use butler_spec::Span;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Keep making passes until interrupted
    #[arg(long)]
    watch: bool,

    /// The pause between passes
    #[arg(long, value_name = "TIME", default_value = "30s", requires = "watch")]
    interval: Span,

    /// How long a node may be down before it is replaced
    #[arg(long, value_name = "TIME", default_value = "10m")]
    grace: Span,

    /// The most nodes to replace in any hour; 0 replaces none
    #[arg(long, value_name = "N", default_value_t = 1)]
    budget: usize,

    /// Delete the machines of dead nodes without asking
    #[arg(short, long)]
    yes: bool,
}

pub async fn run(global: &Global, args: Args) -> Result<(), Failure> {
    let mut interrupt = Interrupt::listen()?;
    let subject = Subject::find(global).await?;
    subject.recorded(&subject.cluster.state()?)?;
    let policy = Policy {
        grace: args.grace.0,
        budget: args.budget,
    };
    if !args.watch {
        let reasons = pass(global, &subject, (policy, args.yes), &mut interrupt).await?;
        if reasons.is_empty() {
            output::note(&verdict(&subject, &reasons));
            return Ok(());
        }
        return Err(
            Failure::new(verdict(&subject, &reasons)).hint("`butler status` shows each node")
        );
    }
    if policy.budget > 0 && !args.yes {
        output::note(&format!(
            "The machine of any node that is down for {} will be deleted.",
            args.grace
        ));
        interrupt
            .stops(consent::require(
                &subject.cluster.name,
                "erases data",
                false,
            ))
            .await?;
    }
    let mut last = String::new();
    loop {
        let news = match pass(global, &subject, (policy, true), &mut interrupt).await {
            Ok(reasons) => verdict(&subject, &reasons),
            Err(failure) if failure.exit == Exit::Interrupted => return Err(failure),
            Err(failure) => [Some(failure.cause), failure.hint]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join("; "),
        };
        if news != last {
            output::note(&format!("{} {news}", Zoned::now().strftime("%F %T")));
            last = news;
        }
        let pause = async {
            tokio::time::sleep(args.interval.0.max(Duration::from_millis(100))).await;
            Ok::<_, Failure>(())
        };
        interrupt.stops(pause).await?;
    }
}

fn verdict(subject: &Subject<'_>, reasons: &[String]) -> String {
    match reasons {
        [] => format!("{} needs no repair", subject.cluster.name),
        _ => reasons.join("\n"),
    }
}

/// Returns why any nodes were left as they are. It takes the lock only if there is work to do.
async fn pass(
    global: &Global,
    subject: &Subject<'_>,
    (policy, yes): (Policy, bool),
    interrupt: &mut Interrupt,
) -> Result<Vec<String>, Failure> {
    let mut has_started_machines = false;
    loop {
        let glance = interrupt.stops(glance(global, subject, policy)).await?;
        if glance.goal.is_none() {
            return Ok(glance.reasons);
        }
        // Under the lock it looks again: somebody may have acted meanwhile.
        let operation = subject.lock("repair").await?;
        let diagnose = async {
            let engine = operation.engine(Goal::repair()).await?;
            Ok::<_, Failure>((engine.diagnose(policy).await?, engine))
        };
        let (Diagnosis { goal, reasons }, engine) = interrupt.stops(diagnose).await?;
        let Some(goal @ Goal { target, .. }) = goal else {
            return Ok(reasons);
        };
        operation
            .pursue(engine.towards(goal), yes, interrupt)
            .await?;
        // Machines that were only started have yet to be seen at work.
        if target == Phase::Networked || std::mem::replace(&mut has_started_machines, true) {
            return Ok(reasons);
        }
    }
}

async fn glance(
    global: &Global,
    subject: &Subject<'_>,
    policy: Policy,
) -> Result<Diagnosis, Failure> {
    let elsewhere = subject.cluster.refresh(Snapshots::Spared).await?;
    if let Some(holder) = journal::holder(&subject.cluster.folder).or(elsewhere) {
        return Err(journal::JournalError::Busy(Some(holder.into())).into());
    }
    let state = subject.cluster.state()?;
    let (scratch, reporter) = (Scratch::temporary()?, Reporter::start(global));
    let wanted = (subject.recorded(&state)?, Goal::repair());
    let (engine, _) = subject.engine(wanted, &state, &scratch, &reporter).await?;
    Ok(engine.diagnose(policy).await?)
}
