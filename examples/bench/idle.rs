//! What it costs to find that a large cluster needs nothing.

use crate::lab::{Lab, cluster};
use crate::meter;
use crate::report::{Report, Samples};
use crate::setting::CONTROL_PLANES;

const MOST_SECONDS: f64 = 5.0;
const MOST_MEGABYTES: f64 = 150.0;

/// The machines have no delays, as nothing waits for them once they are up.
pub fn measure(nodes: u32, runs: u32, report: &mut Report) {
    eprintln!("butler: {nodes} nodes with nothing to do");
    let lab = Lab::new(&cluster(CONTROL_PLANES, nodes - CONTROL_PLANES));
    meter::butler(&lab, "up");
    let intents = || {
        let events = lab.events().into_iter();
        events.filter(|it| it["type"] == "step-intended").count()
    };
    let before = intents();
    for command in ["plan", "up"] {
        let costs = Vec::from_iter((0..runs).map(|_| meter::butler(&lab, command)));
        let took = Samples::from_iter(costs.iter().map(|it| it.span.seconds()));
        let rss = Samples::from_iter(costs.iter().map(|it| it.peak_rss));
        report.judge(
            format!("`{command}` with nothing to do, {nodes} nodes"),
            format!("{}, {}", took.show(1, " s"), rss.show(0, " MB")),
            &format!("≤ {MOST_SECONDS} s, ≤ {MOST_MEGABYTES} MB"),
            took.median() <= MOST_SECONDS && rss.median() <= MOST_MEGABYTES,
        );
    }
    assert_eq!(intents(), before, "there was something to do");
}
