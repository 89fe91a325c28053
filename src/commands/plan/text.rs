//! A plan in words.

use serde_json::Value;

use super::Plan;
use crate::terminal::output::{self, one_line};
use butler_engine::{Change, Effect, Outcome, Verdict};
use butler_manifests::review::Difference;
use butler_model::{Phase, StepKind};
use butler_steps::some_of;

/// Each effect, its sign, and how it is counted.
const EFFECTS: [(Effect, char, &str); 5] = [
    (Effect::Add, '+', "to add"),
    (Effect::Change, '~', "to change"),
    (Effect::Remove, '-', "to remove"),
    (Effect::Unknown, '?', "unknown"),
    (Effect::Blocked, '!', "blocked"),
];

pub(super) fn describe(plan: &Plan) -> String {
    let mut blocks = Vec::from_iter(AREAS.into_iter().filter_map(|name| {
        let changes = Vec::from_iter(plan.changes.iter().filter(|it| area(it.step.kind) == name));
        (!changes.is_empty()).then(|| section(name, &changes))
    }));
    if !plan.recipients.is_empty() {
        let lines = plan.recipients.iter().map(|it| {
            let sign = if it.added { '+' } else { '-' };
            format!("\n  {sign} recipient {}", it.recipient)
        });
        blocks.push(format!("State{}", lines.collect::<String>()));
    }
    if !plan.checks.is_empty() {
        let rows = plan.checks.iter().map(row);
        blocks.push(output::table(["CHECK", "RESULT", "DETAIL"], rows));
    }
    if let Some(run) = &plan.running {
        blocks.push(format!(
            "{run}, so this is only how things stood a moment ago."
        ));
    }
    blocks.push(summary(plan));
    blocks.join("\n\n")
}

const AREAS: [&str; 5] = ["Machines", "Talos", "Network", "Add-ons", "Flux"];

const fn area(kind: StepKind) -> &'static str {
    let [machines, talos, network, addons, flux] = AREAS;
    match (kind, kind.phase()) {
        (StepKind::Addon, _) => addons,
        (StepKind::Upgrade | StepKind::Update | StepKind::Approvals, _) => talos,
        (StepKind::Drain | StepKind::Departed, _) => machines,
        (_, Phase::Empty | Phase::Provisioned | Phase::Healthy) => machines,
        (_, Phase::TalosConfigured | Phase::Bootstrapped) => talos,
        (_, Phase::Networked) => network,
        (_, Phase::GitOps) => flux,
    }
}

/// Nodes for which the same is to be said share their lines.
fn section(area: &str, changes: &[&Change]) -> String {
    let mut lines = vec![area.to_owned()];
    let are_alike = |a: &&Change, b: &&Change| {
        a.reboot == b.reboot
            && (a.action, a.step.kind, &a.detail, &a.diff)
                == (b.action, b.step.kind, &b.detail, &b.diff)
            && a.step.kind.is_per_node()
    };
    for alike in changes.chunk_by(are_alike) {
        let [first, ..] = alike else { continue };
        let sign = (EFFECTS.iter().find(|it| it.0 == first.action)).map_or(' ', |it| it.1);
        let subjects = alike.iter().filter_map(|it| it.step.subject.as_deref());
        // Whatever is to be deleted or altered is named in full.
        let subjects = match first.action {
            Effect::Remove | Effect::Change => Vec::from_iter(subjects).join(", "),
            _ => some_of(subjects),
        };
        let what = format!("{} {subjects}", first.step.kind.name());
        let detail = (first.detail.as_ref()).map(|detail| format!(": {}", one_line(detail)));
        lines.push(format!(
            "  {sign} {}{}{}",
            one_line(&what),
            detail.unwrap_or_default(),
            if first.reboot {
                " (drain and reboot)"
            } else {
                ""
            }
        ));
        lines.extend(first.diff.iter().flat_map(diff_lines));
    }
    lines.join("\n")
}

pub fn diff_lines(Difference { path, live, wanted }: &Difference) -> Vec<String> {
    let line = |sign: char, value: &Option<Value>| {
        let value = value.as_ref()?;
        Some(format!("      {sign} {}: {value}", one_line(path)))
    };
    [line('-', live), line('+', wanted)]
        .into_iter()
        .flatten()
        .collect()
}

fn row(outcome: &Outcome) -> [String; 3] {
    let (result, detail) = match outcome.result {
        Verdict::Passed => ("passed", outcome.detail.as_str()),
        Verdict::Doubtful => ("doubtful", outcome.detail.as_str()),
        Verdict::Skipped => ("skipped", outcome.detail.as_str()),
        // It is printed as an error, with its hint.
        Verdict::Failed => ("FAILED", ""),
    };
    [outcome.name.name(), result, detail].map(str::to_owned)
}

fn summary(plan: &Plan) -> String {
    let Plan {
        cluster,
        phase,
        target,
        ..
    } = plan;
    let counts: Vec<_> = (EFFECTS.iter())
        .map(|(effect, _, words)| (plan.count(*effect), words))
        .filter(|(count, _)| *count > 0)
        .map(|(count, words)| format!("{count} {words}"))
        .collect();
    match (counts.join(", ").as_str(), phase < target) {
        ("", false) => format!("{cluster} is {phase}. No changes."),
        ("", true) => format!("{cluster} is {phase}. `butler up` would wait until it is {target}."),
        (counts, false) => format!("{cluster} is {phase}: {counts}."),
        (counts, true) => format!("{cluster} is {phase}. To reach {target}: {counts}."),
    }
}
