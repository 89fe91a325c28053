//! `butler etcd`.

use std::path::Path;

use jiff::tz::TimeZone;
use serde_json::json;

use crate::setup::clusters::Selected;
use crate::setup::global::Global;
use crate::setup::operation::Subject;
use crate::setup::session::Interrupt;
use crate::setup::write_lock::Need;
use crate::terminal::consent;
use crate::terminal::failure::Failure;
use crate::terminal::output::{self, Format};
use butler_engine::{Run, SnapshotPolicy};
use butler_model::{self as model, Event, Phase, State};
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

    /// Wipe the present etcd without asking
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
    let phase = operation.state().phase();
    if !operation.state().has_etcd() {
        return Err(Failure::new(format!(
            "{} has no etcd: it is only {phase}",
            subject.cluster.name
        ))
        .hint("`butler up` founds an empty one, and `butler etcd restore` one from a snapshot"));
    }
    let engine = interrupt
        .stops(operation.engine(Phase::Bootstrapped))
        .await?;
    let work = async |run: &Run| run.back_up().await;
    (operation
        .run(
            engine,
            (model::Command::Snapshot, phase),
            &mut interrupt,
            work,
        )
        .await)
        .map(drop)
}

async fn list(global: &Global) -> Result<(), Failure> {
    let cluster = Selected::find(global)?.refreshed(Snapshots::Needed).await?;
    let (files, history) = (cluster.secret_store().snapshots()?, cluster.history()?);
    let run_of = |wanted: &str| {
        let saves =
            |event: &Event| matches!(event, Event::SnapshotSaved { file, .. } if file == wanted);
        history
            .iter()
            .rfind(|it| saves(&it.entry.event))
            .map(|it| it.entry.run)
    };
    if global.output == Format::Json {
        let describe = files.iter().map(|it| {
            json!({"name": name(&it.name), "path": it.path.to_string_lossy(), "bytes": it.bytes, "time": it.modified, "run": run_of(&it.name)})
        });
        return output::json(&Vec::from_iter(describe));
    }
    if files.is_empty() {
        return output::text(&format!("{} has no snapshots yet.", cluster.name));
    }
    let rows = files.iter().map(|it| {
        [
            name(&it.name).to_owned(),
            it.modified
                .to_zoned(TimeZone::system())
                .strftime("%F %T %Z")
                .to_string(),
            format!("{} KiB", it.bytes.div_ceil(1024)),
            run_of(&it.name).map_or("-".to_owned(), |run| run.to_string()),
        ]
    });
    output::text(&output::table(["SNAPSHOT", "SAVED", "SIZE", "RUN"], rows))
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
    let target = operation.recorded.last_phase();

    let prepare = async {
        let engine = operation.engine(target).await?;
        output::note(&format!("Restoring {}.", snapshot.file));
        if engine
            .plan_restore(&snapshot, &operation.recorded.provider)
            .await?
        {
            output::note(
                "The present etcd will be wiped, with the control planes' images and local volumes. \
                 A control plane that does not answer gets a new machine. Workers keep their data.",
            );
            consent::require(&subject.cluster.name, args.yes).await?;
        }
        Ok::<_, Failure>(engine)
    };
    let engine = interrupt.stops(prepare).await?;
    let snapshot = subject.cluster.secret_store().take_in_snapshot(snapshot)?;
    let target = target.min(engine.last_phase());
    let present = match args.no_snapshot {
        true => SnapshotPolicy::Waived,
        false => SnapshotPolicy::IfPossible,
    };
    let work = async |run: &Run| run.restore(snapshot, present).await;
    (operation
        .run(
            engine,
            (model::Command::Restore, target),
            &mut interrupt,
            work,
        )
        .await)
        .map(drop)
}

/// A restore that was interrupted keeps its snapshot: the newest is by then of the etcd that it
/// set out to replace.
fn choose(
    cluster: &Selected,
    state: &State,
    named: Option<&str>,
) -> Result<SavedSnapshot, Failure> {
    let secret_store = cluster.secret_store();
    let files = Vec::from_iter(secret_store.snapshots()?.into_iter().map(|it| it.name));
    let file = match named {
        None => (state
            .restore()
            .map(|it| it.file.clone())
            .or(files.last().cloned()))
        .ok_or_else(|| {
            Failure::bad_input(format!("{} has no snapshots", cluster.name))
                .hint("name the path of one")
        })?,
        Some(named) => match files
            .iter()
            .find(|it| [it.as_str(), name(it)].contains(&named.trim_end_matches(".age")))
        {
            Some(file) => file.clone(),
            None => outside_file(named)?,
        },
    };
    Ok(secret_store.examine_snapshot(&file)?)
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

fn name(file: &str) -> &str {
    file.rsplit('/').next().unwrap_or(file)
}
