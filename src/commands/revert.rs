//! `butler rollback --to-run`: an `up` to the spec that an earlier run worked towards.

use serde_json::json;

use super::plan::text::diff_lines;
use super::up;
use crate::setup::checks::Scope;
use crate::setup::global::Global;
use crate::setup::operation::Subject;
use crate::setup::session::Interrupt;
use crate::terminal::failure::Failure;
use crate::terminal::output::{self, Format};
use butler_engine::Run;
use butler_journal as journal;
use butler_manifests::review::{self, Difference};
use butler_model::Command;
use butler_spec::Spec;

pub async fn run(global: &Global, number: u32, dry_run: bool, yes: bool) -> Result<(), Failure> {
    let mut interrupt = Interrupt::listen()?;
    let subject = Subject::find(global).await?;
    let earlier = spec_of_run(&subject, number)?;
    let operation = match dry_run {
        true => subject.read_only().await?,
        false => subject.lock(&format!("rollback --to-run {number}")).await?,
    };
    let earlier = Spec {
        provider: operation.recorded.provider.clone(),
        timeouts: operation.recorded.timeouts,
        edition: operation.recorded.edition,
        ..earlier
    };
    let changes = differences(&operation.recorded, &earlier)?;

    let prepare = async {
        let (engine, inspectors) = operation
            .engine_for(earlier.clone(), earlier.last_phase())
            .await?;
        let survey = engine.survey(Some(&operation.recorded), false).await;
        let heading = format!("Going back to run {number} changes");
        if dry_run {
            let survey = survey?;
            let nodes = survey.removals.iter().map(|it| it.node.to_string());
            let addons = survey.dropped_addons.iter().map(|it| format!("addon {it}"));
            let removals = Vec::from_iter(nodes.chain(addons));
            match global.output {
                Format::Json => output::json(
                    &json!({"cluster": subject.cluster.name, "run": number, "changes": changes, "removals": removals}),
                ),
                Format::Text if removals.is_empty() => output::text(&describe(&heading, &changes)),
                Format::Text => output::text(&format!(
                    "{}\nIt deletes {}.",
                    describe(&heading, &changes),
                    removals.join(", ")
                )),
            }?;
            return Ok(None);
        }
        output::note(&describe(&heading, &changes));
        let how_far = (&Scope::default(), engine.last_phase());
        let survey = up::approve((&engine, &inspectors), survey, how_far, yes).await?;
        Ok::<_, Failure>(Some((engine, survey)))
    };
    let Some((engine, survey)) = interrupt.stops(prepare).await? else {
        return Ok(());
    };
    let command = (Command::Revert, engine.last_phase());
    let work = async |run: &Run| run.up(survey).await;
    operation.run(engine, command, &mut interrupt, work).await?;

    // What the sandbox would supply is left out of both sides.
    let mut today = subject.file.preview(Some(&earlier))?;
    let wanted = today.to_json().map_err(Failure::new)?;
    today.spec = earlier;
    let left = review::differences(&[today.to_json().map_err(Failure::new)?], &[wanted]);
    let file = subject.file.path().display();
    output::note(&describe(
        &format!("{file} is as it was, so the next `butler up` changes"),
        &left,
    ));
    Ok(())
}

fn spec_of_run(subject: &Subject<'_>, number: u32) -> Result<Spec, Failure> {
    let history = subject.cluster.history()?;
    let end = history
        .iter()
        .rposition(|it| it.entry.run == number)
        .filter(|_| number > 0);
    let end = end.ok_or_else(|| {
        Failure::bad_input(format!("there is no run {number}"))
            .hint("`butler history` lists the runs")
    })?;
    let spec = subject
        .cluster
        .recorded_spec(&journal::replay(&history[..=end])?)?;
    spec.ok_or_else(|| {
        Failure::bad_input(format!("run {number} ended before it recorded a spec"))
            .hint("name a later one")
    })
}

fn differences(from: &Spec, to: &Spec) -> Result<Vec<Difference>, Failure> {
    let json = |spec: &Spec| serde_json::to_value(spec).map_err(Failure::new);
    Ok(review::differences(&[json(from)?], &[json(to)?]))
}

fn describe(heading: &str, differences: &[Difference]) -> String {
    match differences {
        [] => format!("{heading} no setting."),
        _ => format!(
            "{heading}:\n{}",
            Vec::from_iter(differences.iter().flat_map(diff_lines)).join("\n")
        ),
    }
}
