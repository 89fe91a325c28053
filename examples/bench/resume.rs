//! What a kill costs. Short delays leave little waiting to hide a loss in, and save time.

use std::time::Duration;

use serde_json::Value as Json;

use crate::meter::Span;
use crate::report::{Report, Samples, table};
use crate::setting::Setting;

const SETTING: Setting = Setting {
    nodes: 6,
    from: butler_spec::BootFrom::Disk,
    create: 1,
    boot: 2,
    install: 3,
    jitter: 0,
};

/// After an intent is journaled: its call has yet to leave, or is under way or just answered.
const LAGS: [Duration; 2] = [Duration::ZERO, Duration::from_millis(150)];

pub fn measure(runs: u32, report: &mut Report) {
    let (mut unbroken, mut kinds) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        eprintln!("unbroken run");
        let lab = SETTING.lab(0);
        unbroken.push(Span::of(|| _ = lab.butler("up").ok()).seconds());
        for kind in lab.events().iter().filter_map(intended) {
            if !kinds.contains(&kind) {
                kinds.push(kind);
            }
        }
    }
    let unbroken = Samples::from_iter(unbroken);
    let loss = |kind: &str, lag| killed_at(kind, lag) - unbroken.median();
    let losses = Vec::from_iter(kinds.iter().map(|it| (it, LAGS.map(|lag| loss(it, lag)))));

    let row = |(kind, [at_once, later]): &(&String, [f64; 2])| {
        vec![
            format!("`{kind}`"),
            format!("{at_once:.1}"),
            format!("{later:.1}"),
        ]
    };
    table(
        format!("Seconds lost to a kill, from {}", unbroken.show(1, " s")),
        &[
            "After the intent of",
            "At once",
            &format!("{:?} later", LAGS[1]),
        ],
        losses.iter().map(row),
    );
    let all = Vec::from_iter(losses.iter().flat_map(|(_, losses)| *losses));
    let over = all.iter().filter(|loss| **loss > 2.0).count();
    report.judge(
        format!("Killed and resumed, at {} points", all.len()),
        format!(
            "{} later; {over} over 2 s",
            Samples::from_iter(all).show(1, " s")
        ),
        "≤ 2 s later",
        over == 0,
    );
}

fn intended(event: &Json) -> Option<String> {
    let kind = event["step"]["kind"].as_str()?;
    (event["type"] == "step-intended").then(|| kind.to_owned())
}

/// The seconds from the first start to the end. The second run starts as soon as the first is dead.
fn killed_at(kind: &str, lag: Duration) -> f64 {
    eprintln!("killed {lag:?} after the intent of {kind}");
    let lab = SETTING.lab(0);
    let span = Span::of(|| {
        let running = lab.spawn("up").until_step("step-intended", kind);
        if running.kill_after(lag).was_killed() {
            lab.butler("up").ok();
        }
    });
    lab.assert_machines_in("gitops", SETTING.nodes as usize);
    span.seconds()
}
