//! A Talos upgrade, against the time that the nodes themselves take over it.

use crate::meter;
use crate::moments::Moments;
use crate::report::{Report, table};
use crate::setting::Setting;

/// The cluster is built with the first, and upgraded to the second.
const RELEASES: [&str; 2] = ["1.14.6", "1.14.7"];

/// One node's share of the run, in seconds.
struct Turn {
    /// From the first of its Pods that stopped to the last.
    drain: f64,
    /// From its accepting the upgrade until its services start again, and any static Pods are ready.
    reboot: f64,
    ended: f64,
}

impl Turn {
    fn of(log: &Moments, node: &str, accepted: f64) -> Self {
        let times = |name| {
            let own = log.each(name).filter(|(at, it)| *at > 0.0 && *it == node);
            Vec::from_iter(own.map(|(at, _)| at))
        };
        let mut stops = times("pod-stopped");
        stops.retain(|at| *at < accepted);
        let started = times("services-started")
            .into_iter()
            .find(|at| *at > accepted);
        let ended = (times("static-pod-ready").into_iter()).fold(started.unwrap(), f64::max);
        Self {
            drain: (stops.first().zip(stops.last())).map_or(0.0, |(first, last)| last - first),
            reboot: ended - accepted,
            ended,
        }
    }
}

pub fn measure(setting: Setting, report: &mut Report) {
    eprintln!("butler: a Talos upgrade of {setting}");
    let lab = setting.lab(0);
    let file = lab.read("butler.yaml");
    let [_, cost] = RELEASES.map(|release| {
        let talos = format!("talos: {{version: {release}, ");
        lab.write("butler.yaml", &file.replace("talos: {", &talos));
        meter::butler(&lab, "up")
    });

    let log = Moments::read(&lab, cost.span);
    let accepted = Vec::from_iter(log.each("upgrade-accepted"));
    assert_eq!(accepted.len(), setting.nodes as usize);
    let (mut floor, mut previous, mut rows) = (0.0, 0.0, Vec::new());
    for (at, node) in accepted {
        let turn = Turn::of(&log, node, at);
        let own = turn.drain + turn.reboot;
        let figures = [turn.drain, turn.reboot, turn.ended - previous - own];
        let figures = figures.map(|it| format!("{it:.2} s"));
        rows.push([node.to_owned()].into_iter().chain(figures).collect());
        (floor, previous) = (floor + own, turn.ended);
    }
    let took = cost.span.seconds();
    let exit = format!("{:.2} s", took - previous);
    rows.push(vec!["exit".into(), String::new(), String::new(), exit]);
    let title = format!("A Talos upgrade of {setting}");
    table(
        &title,
        &["Node", "Drain", "Reboot", "All else before it"],
        rows,
    );
    report.judge(
        format!("{title}, against their own drains and reboots"),
        format!("{:.2} ×: {took:.1} s against {floor:.1} s", took / floor),
        "≤ 1.10 ×",
        took <= 1.1 * floor,
    );
}
