//! `up` from nothing, against the floor and the baseline.

use crate::baseline;
use crate::floor::{self, Order};
use crate::lab::Lab;
use crate::meter::{self, Cost};
use crate::moments::{Moments, STAGES, Schedule};
use crate::report::{Report, Samples, table};
use crate::setting::Setting;
use butler_spec::BootFrom;

/// One `up`, and the floor that the sandbox's log of that very run gives.
pub struct Trial {
    cost: Cost,
    requests: u64,
    butler: Schedule,
    floor: Schedule,
    phased: Schedule,
}

impl Trial {
    fn run(setting: Setting, seed: u32) -> (Self, Lab) {
        eprintln!("butler: {setting}, seed {seed}");
        let lab = setting.lab(seed);
        let before = lab.sandbox().requests;
        let cost = meter::butler(&lab, "up");
        lab.assert_machines_in("gitops", setting.nodes as usize);
        let log = Moments::read(&lab, cost.span);
        let trial = Self {
            cost,
            requests: lab.sandbox().requests - before,
            butler: log.schedule(),
            floor: floor::of(&lab, &log, Order::Free),
            phased: floor::of(&lab, &log, Order::Phased),
        };
        (trial, lab)
    }
}

fn end(schedule: &Schedule) -> f64 {
    schedule[STAGES.len() - 1]
}

fn each(trials: &[Trial], figure: impl Fn(&Trial) -> f64) -> Samples {
    trials.iter().map(figure).collect()
}

/// Of each run, in seconds.
struct Small {
    up: Samples,
    /// A second `up`.
    again: Vec<f64>,
}

/// `even` boots a disk image.
pub fn small(even: Setting, jitter: u32, runs: u32, report: &mut Report) {
    let by_iso = Setting {
        from: BootFrom::Iso,
        ..even
    };
    let [disk, iso, uneven] = [
        (even, 0.8),
        (by_iso, 1.0),
        (Setting { jitter, ..even }, 1.0),
    ]
    .map(|(setting, most)| against_baseline(setting, most, runs, report));
    compare(
        format!("`up`, {even}, against an ISO"),
        [&disk.up, &iso.up],
        0.6,
        report,
    );
    let took = Samples::from_iter([disk.again, iso.again, uneven.again].concat());
    let measure = "`up` with nothing to do, 6 nodes";
    report.judge(measure, took.show(2, " s"), "≤ 1 s", took.median() <= 1.0);
}

pub fn compare(measure: String, [ours, theirs]: [&Samples; 2], most: f64, report: &mut Report) {
    let ratio = ours.median() / theirs.median();
    let [ours, theirs] = [ours, theirs].map(|it| it.show(1, " s"));
    let result = format!("{ratio:.2} ×: {ours} against {theirs}");
    report.judge(measure, result, &format!("≤ {most:.1} ×"), ratio <= most);
}

fn against_baseline(setting: Setting, most: f64, runs: u32, report: &mut Report) -> Small {
    let (mut trials, mut scripted, mut again) = (Vec::new(), Vec::new(), Vec::new());
    for seed in 1..=runs {
        let (trial, lab) = Trial::run(setting, seed);
        trials.push(trial);
        again.push(meter::butler(&lab, "up").span.seconds());
        drop(lab);

        eprintln!("baseline: {setting}, seed {seed}");
        let lab = setting.lab(seed);
        let span = baseline::run(&lab, setting);
        scripted.push(Moments::read(&lab, span).schedule());
    }
    profile(setting, &trials, &scripted);
    against_floor(setting, &trials, 1.1, report);
    let up = each(&trials, |it| end(&it.butler));
    let baseline = Samples::from_iter(scripted.iter().map(end));
    let measure = format!("`up`, {setting}, against the baseline");
    compare(measure, [&up, &baseline], most, report);
    Small { up, again }
}

fn repeat(setting: Setting, runs: u32) -> Vec<Trial> {
    let trials = Vec::from_iter((1..=runs).map(|seed| Trial::run(setting, seed).0));
    profile(setting, &trials, &[]);
    trials
}

pub fn large(setting: Setting, runs: u32, report: &mut Report) -> Vec<Trial> {
    let trials = repeat(setting, runs);
    against_floor(setting, &trials, 1.5, report);
    let rss = each(&trials, |it| it.cost.peak_rss);
    let measure = format!("Peak RSS, {setting}");
    report.judge(
        measure,
        rss.show(0, " MB"),
        "≤ 150 MB",
        rss.median() <= 150.0,
    );
    trials
}

pub fn growth(setting: Setting, runs: u32, report: &mut Report) {
    let nodes = setting.nodes / 10;
    let tenth = repeat(Setting { nodes, ..setting }, runs);
    let whole = large(setting, runs, report);
    let mut judge = |what: &str, decimals, unit, figure: fn(&Trial) -> f64| {
        let (from, to) = (each(&tenth, figure), each(&whole, figure));
        let factor = to.median() / from.median();
        let (from, to) = (from.show(decimals, unit), to.show(decimals, unit));
        report.judge(
            format!("{what}, {nodes} → {} nodes", setting.nodes),
            format!("{factor:.1} ×: {from} → {to}"),
            "≤ 12 ×",
            factor <= 12.0,
        );
    };
    judge("CPU time", 1, " s", |it| it.cost.cpu);
    judge("Provider requests", 0, "", |it| it.requests as f64);
}

fn against_floor(setting: Setting, trials: &[Trial], most: f64, report: &mut Report) {
    let ratio = each(trials, |it| end(&it.butler) / end(&it.floor));
    let phased = each(trials, |it| end(&it.butler) / end(&it.phased));
    report.judge(
        format!("`up`, {setting}, against the floor"),
        format!(
            "{}; phased floor {:.2} ×",
            ratio.show(2, " ×"),
            phased.median()
        ),
        &format!("≤ {most:.2} ×"),
        ratio.median() <= most,
    );
}

/// When each stage ended, side by side.
fn profile(setting: Setting, trials: &[Trial], baseline: &[Schedule]) {
    let of = |schedule: fn(&Trial) -> Schedule| Vec::from_iter(trials.iter().map(schedule));
    let mut columns = vec![
        ("Floor", of(|it| it.floor)),
        ("Phased floor", of(|it| it.phased)),
        ("Baseline", baseline.to_vec()),
        ("butler", of(|it| it.butler)),
    ];
    columns.retain(|(_, runs)| !runs.is_empty());
    let row = |(index, stage): (usize, &str)| {
        let cell = |runs: &[Schedule]| Samples::from_iter(runs.iter().map(|it| it[index]));
        let cells = columns.iter().map(|(_, runs)| cell(runs).show(1, ""));
        Vec::from_iter([stage.to_owned()].into_iter().chain(cells))
    };
    let names = columns.iter().map(|(name, _)| *name);
    let header = Vec::from_iter(["Seconds until"].into_iter().chain(names));
    table(setting, &header, STAGES.into_iter().enumerate().map(row));
}
