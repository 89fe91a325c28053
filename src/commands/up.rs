//! `butler up`.

use super::access;
use crate::setup::authority;
use crate::setup::checks::{self, Scope};
use crate::setup::clusters::Selected;
use crate::setup::file::ClusterFile;
use crate::setup::global::Global;
use crate::setup::origin;
use crate::setup::scratch::Scratch;
use crate::setup::session::{Interrupt, Session};
use crate::setup::wiring::Site;
use crate::setup::write_lock::Need;
use crate::terminal::failure::Failure;
use crate::terminal::progress::Reporter;
use crate::terminal::{consent, output};
use butler_engine::{Engine, Error, Run, Survey};
use butler_model::{Command, Phase};
use butler_ports::Inspectors;
use butler_spec::Outgoing;
use butler_steps::some_of;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,

    /// Go ahead without asking, where an edit to the file deletes something
    #[arg(short, long)]
    yes: bool,

    /// Accept a state folder that is older than the cluster, and record what is there
    #[arg(long)]
    catch_up: bool,
}

pub async fn run(global: &Global, args: Args) -> Result<(), Failure> {
    let mut interrupt = Interrupt::listen()?;
    let file = ClusterFile::read(global)?;
    let cluster = Selected::of(global, &file);
    origin::refuse_renaming(global, &file)?;
    if !cluster.folder.exists() && cluster.storage.remote.is_none() {
        // A mistake in the file or in --until leaves no state folder behind.
        args.scope.target(&file.preview(None)?.spec)?;
    }
    let session = Session::open_with(Need::Recipients, &cluster, "up", global.output).await?;
    authority::refuse_sharing(global, &file, &session.state)?;
    let recorded = cluster.recorded_spec(&session.state)?;
    let file = args
        .scope
        .applied_to(file, recorded.as_ref(), &session.state);
    let target = args.scope.target(&file.preview(recorded.as_ref())?.spec)?;
    let scratch = Scratch::claim(&session, &cluster);
    let reporter = Reporter::start(global);

    let prepare = async {
        let site = Site::of(global, &file, recorded.as_ref()).await?;
        let (ports, inspectors) = site.adapters(global, &cluster, &scratch.0)?;
        let engine = Engine::new(ports, site.spec, session.state.clone(), reporter.observer());
        let survey = engine.survey(recorded.as_ref(), args.catch_up).await;
        let survey = approve(
            (&engine, &inspectors),
            survey,
            (&args.scope, target),
            args.yes,
        )
        .await?;
        origin::remember(&cluster, &file)?;
        Ok::<_, Failure>((engine, survey))
    };
    let (engine, survey) = interrupt.stops(prepare).await?;
    let work = async |run: &Run| run.up(survey).await;
    let state = (session.run(engine, (Command::Up, target), &mut interrupt, work)).await?;

    reporter.conclude(&cluster.name, state.phase());
    if state.phase() >= Phase::Bootstrapped && reporter.saw_changes() {
        output::note(&access::whereabouts(&cluster));
    }
    Ok(())
}

/// Runs the checks, and gets consent for whatever the run would delete.
pub async fn approve(
    (engine, inspectors): (&Engine, &Inspectors),
    survey: Result<Survey, Error>,
    (scope, target): (&Scope, Phase),
    yes: bool,
) -> Result<Survey, Failure> {
    let (survey, outcomes) = scope
        .patient_preflight((engine, inspectors), survey, target)
        .await?;
    checks::mention(&outcomes);
    checks::require(&outcomes)?;
    for Outgoing { node, misfit, .. } in &survey.removals {
        output::note(&format!(
            "{node} {misfit}, so its machine will be {}",
            engine.fate_of(node)
        ));
    }
    for name in &survey.dropped_addons {
        output::note(&format!(
            "the add-on {name} is no longer in the file, so it will be removed with all objects of \
             its kinds, unless Flux has taken it over"
        ));
    }
    let repointed = engine.repointing(&survey, target);
    repointed.iter().for_each(|warning| output::note(warning));
    let overwrites = !survey.inherited.is_empty() && target >= Phase::TalosConfigured;
    if overwrites {
        output::note(&format!(
            "the machine configs that were imported from {} will be replaced by the file's, with all \
             that it lacks; `butler plan` shows the differences",
            some_of(&survey.inherited)
        ));
    }
    if repointed.is_some() || overwrites || survey.erases_data {
        consent::require(engine.cluster_name(), yes).await?;
    }
    Ok(survey)
}
