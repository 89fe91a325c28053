//! How the cost of a rolling change grows with the nodes.

use crate::lab::{Lab, cluster};
use crate::meter;
use crate::report::Report;
use crate::setting::CONTROL_PLANES;

const WORKERS: [u32; 2] = [12, 120];

/// Seconds, CPU seconds and provider requests. The machines have no delays, which would only hide
/// butler's own cost.
fn sysctl(workers: u32) -> [f64; 3] {
    eprintln!("butler: a sysctl for {workers} workers");
    let file = cluster(CONTROL_PLANES, workers);
    let lab = Lab::new(&file);
    meter::butler(&lab, "up");
    let patch = "role: worker, patches: [{machine: {sysctls: {vm.swappiness: '7'}}}]";
    lab.write("butler.yaml", &file.replace("role: worker", patch));
    let before = lab.sandbox().requests;
    let cost = meter::butler(&lab, "up");
    let requests = lab.sandbox().requests - before;
    let is_update = |it: &&serde_json::Value| it["evidence"].get("update").is_some();
    assert_eq!(
        lab.events().iter().filter(is_update).count(),
        workers as usize
    );
    [cost.span.seconds(), cost.cpu, requests as f64]
}

pub fn measure(report: &mut Report) {
    let [few, many] = WORKERS.map(sysctl);
    let figures = [
        ("Time", 1, " s"),
        ("CPU time", 1, " s"),
        ("Provider requests", 0, ""),
    ];
    for (((what, decimals, unit), from), to) in figures.into_iter().zip(few).zip(many) {
        let factor = to / from;
        report.judge(
            format!(
                "{what} for a sysctl, {} → {} workers",
                WORKERS[0], WORKERS[1]
            ),
            format!("{factor:.1} ×: {from:.decimals$}{unit} → {to:.decimals$}{unit}"),
            "≤ 12 ×",
            factor <= 12.0,
        );
    }
}
