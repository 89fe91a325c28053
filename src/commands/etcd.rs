//! `butler etcd`.

use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use crate::setup::clusters::Selected;
use crate::setup::global::Global;
use crate::setup::operation::Subject;
use crate::setup::session::Interrupt;
use crate::setup::snapshots::{self, Newest, Snapshot};
use crate::setup::write_lock::Need;
use crate::terminal::consent;
use crate::terminal::failure::Failure;
use crate::terminal::output::{self, Format};
use butler_model::{Phase, State};
use butler_plan::{Aim, Goal};
use butler_ports::SavedSnapshot;
use butler_remote::Snapshots;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Save and verify a snapshot in the state folder
    Snapshot,
    /// List the snapshots, oldest first
    List,
    /// Found etcd anew from a snapshot, and bring the cluster up on it
    Restore(Restore),
}

#[derive(Debug, clap::Args)]
pub struct Restore {
    /// A name from `butler etcd list`, or a path [default: the newest]
    snapshot: Option<String>,

    /// Go ahead without asking, where something would be erased, downgraded or taken over
    #[arg(short, long)]
    yes: bool,

    /// Do not save the present etcd first
    #[arg(long)]
    no_snapshot: bool,
}

pub async fn run(global: &Global, command: Command) -> Result<(), Failure> {
    match command {
        Command::Snapshot => snapshot(global).await,
        Command::List => list(global).await,
        Command::Restore(args) => restore(global, args).await,
    }
}

async fn snapshot(global: &Global) -> Result<(), Failure> {
    let mut interrupt = Interrupt::listen()?;
    let subject = Subject::find(global).await?;
    let operation = subject.lock("etcd snapshot").await?;
    let (aim, target) = (
        Aim::Snapshot,
        operation.state().phase().min(Phase::Networked),
    );
    let engine = interrupt
        .stops(operation.engine(Goal { aim, target }))
        .await?;
    operation.pursue(engine, false, &mut interrupt).await
}

async fn list(global: &Global) -> Result<(), Failure> {
    let cluster = Selected::find(global)?.refreshed(Snapshots::Needed).await?;
    let all = snapshots::list(&cluster)?;
    let newest = Newest::among(&all, &cluster.name).ok();
    if global.output == Format::Json {
        let describe = |it: &Snapshot| {
            json!({
                "name": it.name(),
                "path": it.file.path.to_string_lossy(),
                "bytes": it.file.bytes,
                "time": it.time.unwrap_or(it.file.modified),
                "run": it.run,
                "default": newest.as_ref().is_some_and(|newest| newest.snapshot.file == it.file),
            })
        };
        return output::json(&all.iter().map(describe).collect::<Vec<_>>());
    }
    if all.is_empty() {
        return output::text(&format!("{} has no snapshots yet.", cluster.name));
    }
    let local = |time: Timestamp| {
        time.to_zoned(TimeZone::system())
            .strftime("%F %T %Z")
            .to_string()
    };
    let rows = all.iter().map(|it| {
        [
            it.name().to_owned(),
            it.time.map_or("-".to_owned(), local),
            format!("{} KiB", it.file.bytes.div_ceil(1024)),
            it.run.map_or("-".to_owned(), |run| run.to_string()),
        ]
    });
    output::text(&output::table(["SNAPSHOT", "SAVED", "SIZE", "RUN"], rows))?;
    newest.inspect(|reason| output::note(&reason.to_string()));
    Ok(())
}

async fn restore(global: &Global, args: Restore) -> Result<(), Failure> {
    let mut interrupt = Interrupt::listen()?;
    let subject = Subject::find(global).await?;
    let operation = subject.lock_with(Need::Snapshots, "etcd restore").await?;
    let snapshot = choose(
        &subject.cluster,
        operation.state(),
        args.snapshot.as_deref(),
    )?;
    output::note(&format!("Restoring {}.", snapshot.file));
    let goal = |from| Goal {
        aim: Aim::Restore {
            from,
            waives_snapshot: args.no_snapshot,
        },
        target: operation.recorded.last_phase(),
    };
    let prepare = async {
        let engine = operation.engine(goal(snapshot.clone())).await?;
        let plan = engine
            .plan(engine.survey(Some(&operation.recorded)).await?)
            .await?;
        let plan = consent::approve(&engine, plan, args.yes).await?;
        Ok::<_, Failure>((engine, plan))
    };
    let (engine, plan) = interrupt.stops(prepare).await?;
    let from = subject.cluster.secret_store().take_in_snapshot(snapshot)?;
    let engine = engine.towards(goal(from));
    operation.run(engine, plan, &mut interrupt).await
}

/// A restore that was interrupted keeps its snapshot: the newest is by then of the etcd that it
/// set out to replace.
fn choose(
    cluster: &Selected,
    state: &State,
    named: Option<&str>,
) -> Result<SavedSnapshot, Failure> {
    let all = snapshots::list(cluster)?;
    let file = match (named, state.restore()) {
        (Some(named), _) => {
            let plain = named.trim_end_matches(".age");
            match all
                .iter()
                .find(|it| it.name() == plain || it.file.name == plain)
            {
                Some(listed) => listed.file.name.clone(),
                None => outside_file(named)?,
            }
        }
        (None, Some(unfinished)) => {
            output::note("An earlier restore has not finished, so its snapshot is taken again.");
            unfinished.file.clone()
        }
        (None, None) => {
            let newest = Newest::among(&all, &cluster.name)?;
            output::note(&newest.to_string());
            newest.snapshot.file.name.clone()
        }
    };
    let snapshot = cluster.secret_store().examine_snapshot(&file)?;
    snapshots::require_own(cluster, &snapshot)?;
    Ok(snapshot)
}

fn outside_file(named: &str) -> Result<String, Failure> {
    let path = Path::new(named)
        .canonicalize()
        .ok()
        .filter(|it| it.is_file());
    let path = path.and_then(|it| it.into_os_string().into_string().ok());
    path.ok_or_else(|| {
        Failure::bad_input(format!("there is no snapshot {named}")).hint(
            "`butler etcd list` shows the names; one from elsewhere can be copied into snapshots/",
        )
    })
}
