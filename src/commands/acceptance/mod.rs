//! `butler acceptance`: takes a throwaway cluster through its whole life at the file's provider.

mod child;
mod derive;
mod notice;
mod observe;
mod options;
mod report;
mod safety;
mod steps;
#[cfg(test)]
mod tests;
mod throwaway;
mod workspace;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use jiff::Timestamp;
use secrecy::ExposeSecret;
use serde_json::json;
use uuid::Uuid;

use derive::Source;
pub use options::Args;
use report::{Report, Step, Verdict};
use steps::{Outcome, Runner};
use throwaway::Throwaway;
use workspace::{BYSTANDER, CLUSTER, Left, Workspace};

use crate::setup::file::ClusterFile;
use crate::setup::global::Global;
use crate::setup::session::Interrupt;
use crate::setup::talosctl;
use crate::setup::wiring::Site;
use crate::terminal::failure::{Exit, Failure};
use crate::terminal::output::{self, Format};
use crate::terminal::{consent, words};
use butler_adapters::{Scrubber, credentials};
use butler_model::State;
use butler_os::fs::write_private;
use butler_spec::{Provider, Spec};

const CLEAN_UP: &str = "`butler acceptance --clean-up` removes it";

pub async fn run(global: &Global, args: Args) -> Result<(), Failure> {
    let mut interrupt = Interrupt::listen()?;
    let source = interrupt.stops(read_source(global)).await?;
    let workspace = Workspace::lock(global, &source.literals, &source.spec.name)?;
    if args.clean_up {
        let left = interrupt.stops(clean_up_only(&workspace, args.yes)).await?;
        if global.output == Format::Json {
            output::json(&json!({"left": left.items}))?;
        }
        return require_nothing_left(&workspace, &left);
    }

    let started = Timestamp::now();
    let path = report_path(&args, started)?;
    let (cluster, bystander) = interrupt.stops(prepare(&source, &workspace, &args)).await?;
    let mut log = Log {
        report: Report::new(&cluster.preview()?, started),
        scrubber: scrubber(&source),
        path,
    };
    log.save()?;
    workspace.save(&Vec::from_iter([&cluster].into_iter().chain(&bystander)))?;

    let runner = Runner::new(&cluster, bystander.as_ref(), &args.image);
    let ending = interrupt.stops(run_steps(runner, &mut log)).await;
    let has_failed = log.report.result == Verdict::Failed;
    let wind_up = async {
        if has_failed {
            save_support_archive(&cluster, &log.path).await;
        }
        if has_failed && args.keep {
            output::note(&format!(
                "To look at the cluster: butler {} status",
                cluster.options()
            ));
            return untouched(&workspace);
        }
        output::milestone("Cleaning up; Ctrl-C leaves that to the next run");
        workspace.clean_up().await
    };
    let (left, ending) = match interrupt.stops(wind_up).await {
        Ok(left) => (left, ending),
        Err(failure) => (untouched(&workspace)?, ending.and(Err(failure))),
    };
    log.conclude(global, &left)?;
    if matches!(source.spec.provider, Provider::Sandbox(_)) {
        output::note("The sandbox keeps running; `butler sandbox stop` ends it.");
    }
    let tidy = require_nothing_left(&workspace, &left);
    let verdict = match has_failed {
        true => Err(
            Failure::new(format!("the check failed: {}", log.report.tally()))
                .hint("send the report and the archive beside it with a bug report"),
        ),
        false => ending.map_err(|failure| match failure.exit {
            Exit::Interrupted => failure.hint("the same command starts the check afresh"),
            _ => failure,
        }),
    };
    if let (Err(failure), Err(_)) = (&tidy, &verdict) {
        output::failure(failure);
    }
    verdict.and(tidy)
}

async fn read_source(global: &Global) -> Result<Source, Failure> {
    let file = ClusterFile::read(global)?;
    let mut preview = file.preview(None)?;
    // Whether to emulate, and with that the timeouts, are for the host to say.
    if file.libvirt_uri().is_some() {
        preview.spec = Site::resolve(global, &file, None).await?.spec;
    }
    talosctl::fit_format(global, &file, None, &mut preview.spec).await;
    Source::new(preview)
}

/// Derives the clusters, asks, and clears away those of an earlier run.
async fn prepare<'a>(
    source: &Source,
    workspace: &Workspace<'a>,
    args: &Args,
) -> Result<(Throwaway<'a>, Option<Throwaway<'a>>), Failure> {
    let name = format!("accept-{}", &Uuid::new_v4().to_string()[..6]);
    let file = source.cluster(&name, &args.layout)?;
    let bystander = derive::bystander(&file);
    let cluster = workspace.draft(CLUSTER, file).map_err(|failure| {
        failure.hint(
            "that is in the throwaway cluster's file, which takes no VIP, endpoint, address or \
             machine from yours: give --vip or --endpoint, --address and --hardware",
        )
    })?;
    let bystander = bystander
        .map(|it| workspace.draft(BYSTANDER, it))
        .transpose()?;
    let spec = cluster.preview()?;
    source.check(&spec, &args.layout)?;

    let other = bystander.as_ref().map(Throwaway::preview).transpose()?;
    output::note(&notice::describe(&source.spec.name, &spec, other.as_ref()));
    let has_leftovers = announce_leftovers(workspace)?.is_some();
    consent::require(&name, "erases data", args.yes).await?;
    if has_leftovers {
        output::milestone("Cleaning up after an earlier run");
    }
    let left = workspace.clean_up().await?;
    match require_nothing_left(workspace, &left) {
        Err(failure) if left.can_retry => return Err(failure),
        Err(failure) => output::warning(&failure.cause),
        Ok(()) => {}
    }
    if spec.inventory().is_some() {
        require_listed_machines(&spec, &cluster.site().await?.spec)?;
    }
    Ok((cluster, bystander))
}

/// In place of a machine that is taken, Tinkerbell's inventory would offer any other.
fn require_listed_machines(listed: &Spec, joined: &Spec) -> Result<(), Failure> {
    let loans = |spec: &Spec| {
        let nodes = spec.nodes(&State::default()).into_iter();
        Vec::from_iter(nodes.map(|node| node.allocation.map(|allocation| allocation.id)))
    };
    match loans(listed) == loans(joined) && !loans(listed).contains(&None) {
        true => Ok(()),
        false => Err(
            Failure::bad_input("--hardware has too few machines that are free").hint(
                "list one for each node, none of which Tinkerbell has given to another owner",
            ),
        ),
    }
}

async fn run_steps(mut runner: Runner<'_>, log: &mut Log) -> Result<(), Failure> {
    for (number, (step, title)) in (1..).zip(Step::ALL) {
        output::milestone(&format!("[{number}/{}] {title}", Step::ALL.len()));
        let began = Instant::now();
        let (verdict, detail) = match runner.run(step).await {
            Ok(Outcome::Passed(seen)) => (Verdict::Passed, seen),
            Ok(Outcome::NotRun(why)) => (Verdict::NotRun, why),
            Err(Failure { cause, .. }) => (Verdict::Failed, cause),
        };
        let (detail, took) = (log.scrubber.scrub(&detail), began.elapsed());
        output::note(&format!(
            "  {}, after {}: {detail}",
            verdict.word(),
            words::duration(took)
        ));
        log.report.record(step, verdict, &detail, took);
        log.save()?;
        if verdict == Verdict::Failed && step.is_vital() {
            break;
        }
    }
    Ok(())
}

/// The report, which is saved after every step so that a kill loses none.
struct Log {
    report: Report,
    scrubber: Scrubber,
    path: PathBuf,
}

impl Log {
    fn save(&self) -> Result<(), Failure> {
        write_private(&self.path, self.report.markdown().as_bytes())
            .map_err(cannot("write", &self.path))
    }

    fn conclude(&mut self, global: &Global, left: &Left) -> Result<(), Failure> {
        let items = left.items.iter().map(|it| self.scrubber.scrub(it));
        self.report.conclude(items.collect());
        match global.output {
            Format::Json => output::json(&self.report)?,
            Format::Text => output::text(&self.report.markdown())?,
        }
        self.save()?;
        output::note(&format!("The report is in {}.", self.path.display()));
        Ok(())
    }
}

fn report_path(args: &Args, now: Timestamp) -> Result<PathBuf, Failure> {
    let usual = || format!("butler-acceptance-{}.md", now.strftime("%Y%m%dT%H%M%SZ")).into();
    let path = args.report.clone().unwrap_or_else(usual);
    // The report of a run that was killed must not keep the same command from running again.
    let is_report = std::fs::File::open(&path).is_ok_and(|file| {
        let mut start = [0; report::HEADING.len()];
        io::Read::read_exact(&mut &file, &mut start).is_ok() && start == report::HEADING.as_bytes()
    });
    match path.exists() && !is_report {
        true => Err(
            Failure::bad_input(format!("{} exists, and is no report", path.display()))
                .hint("name a new file"),
        ),
        false => std::path::absolute(&path).map_err(cannot("find", &path)),
    }
}

/// butler's errors hold no credential. This is a second line of defence, for a text made to be sent.
fn scrubber(source: &Source) -> Scrubber {
    let mut scrubber = Scrubber::default();
    let named = derive::credentials(&source.spec).into_iter();
    let named = named.filter_map(|(_, it)| credentials::read(it).ok());
    for secret in named.chain(source.literals.0.values().cloned()) {
        scrubber.hide(secret.expose_secret());
    }
    scrubber
}

/// The journal goes with the cleanup.
async fn save_support_archive(cluster: &Throwaway<'_>, report: &Path) {
    let archive = report.with_file_name(format!("butler-support-{}.tar.gz", cluster.name()));
    let save = async {
        cluster
            .start_with("support", Some(&archive))?
            .finish()
            .await
    };
    match save.await {
        Ok(()) => output::note(&format!("The journal is in {}.", archive.display())),
        Err(Failure { cause, .. }) => output::warning(&cause),
    }
}

async fn clean_up_only(workspace: &Workspace<'_>, yes: bool) -> Result<Left, Failure> {
    match announce_leftovers(workspace)? {
        Some(name) => consent::require(&name, "erases data", yes).await?,
        None => output::note("No earlier run has left anything."),
    }
    workspace.clean_up().await
}

/// Returns the name of the earlier run's cluster, if there is one.
fn announce_leftovers(workspace: &Workspace<'_>) -> Result<Option<String>, Failure> {
    let Some(name) = workspace.clusters()?.first().map(|it| it.name().to_owned()) else {
        return Ok(None);
    };
    let heading = format!("It erases what an earlier run has left of {name}:");
    output::note(&notice::list(&heading, &untouched(workspace)?.items));
    Ok(Some(name))
}

/// All that is there while no cleanup has finished.
fn untouched(workspace: &Workspace<'_>) -> Result<Left, Failure> {
    let mut items = Vec::new();
    for cluster in workspace.clusters()? {
        items.extend(workspace::recorded(&cluster.cluster.state()?));
        let branch = cluster.preview()?.gitops.map(|it| it.branch);
        items.extend(branch.map(|it| format!("the branch {it}, if it was pushed")));
    }
    items.push(format!("the state in {}", workspace.path().display()));
    let can_retry = true;
    Ok(Left { items, can_retry })
}

fn require_nothing_left(workspace: &Workspace<'_>, left: &Left) -> Result<(), Failure> {
    if left.items.is_empty() {
        return Ok(());
    }
    let folder = workspace.path().display();
    Err(
        Failure::new(notice::list("this is left:", &left.items)).hint(match left.can_retry {
            true => format!("{CLEAN_UP}; or remove it yourself, and then delete {folder}"),
            false => "remove it yourself".into(),
        }),
    )
}

fn cannot(verb: &str, path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| {
        Failure::new(format!("cannot {verb} {}: {error}", path.display()))
            .hint("check the path, its permissions and the free space")
    }
}
