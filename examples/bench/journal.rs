//! Reading a long history: one real cluster's `up` and `destroy`, over and over.

use std::fmt::Write;

use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use crate::lab::{Lab, cluster};
use crate::meter;
use crate::report::{Report, Samples, table};

const SIZES: [usize; 3] = [25_000, 50_000, 100_000];
const COMMANDS: [(&str, &str); 2] = [
    ("Replay", "status --offline"),
    ("Verify", "history --verify"),
];

pub fn measure(runs: u32, report: &mut Report) {
    eprintln!("a history of {} events", SIZES[2]);
    let lab = Lab::new(&cluster(3, 3));
    lab.butler("up").ok();
    lab.butler("destroy --yes --no-snapshot").ok();
    lab.butler("sandbox stop").ok();
    let life = lab.events();

    let times = SIZES.map(|events| {
        store(&lab, &chain(lives(&life).take(events)));
        COMMANDS.map(|(_, command)| {
            Samples::from_iter((0..runs).map(|_| meter::butler(&lab, command).span.seconds()))
        })
    });
    let row = |(events, [replay, verify]): (&usize, &[Samples; 2])| {
        vec![
            events.to_string(),
            replay.show(2, " s"),
            verify.show(2, " s"),
        ]
    };
    let header = ["Events", COMMANDS[0].0, COMMANDS[1].0];
    table("A long history", &header, SIZES.iter().zip(&times).map(row));
    for (index, (name, command)) in COMMANDS.into_iter().enumerate() {
        let (quarter, whole) = (&times[0][index], &times[2][index]);
        let factor = whole.median() / quarter.median();
        report.judge(
            format!("{name} (`{command}`), 100,000 events"),
            format!("{}; {factor:.1} × that of a quarter", whole.show(2, " s")),
            "≤ 0.5 s, linear",
            whole.median() <= 0.5 && factor <= 5.0,
        );
    }
}

/// Writes both copies. sled is flushed after each event, which makes its file the largest.
fn store(lab: &Lab, lines: &str) {
    lab.write("state/lab/events.jsonl", lines);
    let path = lab.path("state/lab/log");
    std::fs::remove_dir_all(&path).unwrap();
    let log = sled::Config::new().path(path).flush_every_ms(None);
    let log = log.open().unwrap();
    for (seq, line) in (1_u64..).zip(lines.lines()) {
        log.insert(seq.to_be_bytes(), line).unwrap();
        log.flush().unwrap();
    }
}

/// Each life has the next two runs, and the next incarnation of every step.
fn lives(life: &[Json]) -> impl Iterator<Item = Json> {
    let is_once = |it: &Json| it["type"] == "cluster-created" || it["step"]["kind"] == "secrets";
    let raise = |number: &mut Json, by: u64| *number = (number.as_u64().unwrap() + by).into();
    (0..).flat_map(move |earlier| {
        let events = life.iter().filter(move |it| earlier == 0 || !is_once(it));
        events.cloned().map(move |mut event| {
            raise(&mut event["run"], 2 * earlier);
            if let Some(incarnation) = event.pointer_mut("/step/incarnation") {
                raise(incarnation, earlier);
            }
            event
        })
    })
}

/// The events as lines, numbered and hashed as docs/state.md says, with butler's order of fields.
fn chain(events: impl Iterator<Item = Json>) -> String {
    let (mut lines, mut prev) = (String::new(), "0".repeat(64));
    for (seq, mut event) in (1..).zip(events) {
        let fields = event.as_object_mut().unwrap();
        fields.retain(|name, _| !["v", "seq", "prev", "hash"].contains(&name.as_str()));
        let mut line = format!("{{\"v\":1,\"seq\":{seq}");
        let leading = ["time", "run", "type", "step"].map(|name| fields.remove_entry(name));
        for (name, value) in leading.into_iter().flatten().chain(std::mem::take(fields)) {
            write!(line, ",\"{name}\":{value}").unwrap();
        }
        write!(line, ",\"prev\":\"{prev}\"").unwrap();
        prev = hex::encode(Sha256::digest(&line));
        writeln!(lines, "{line},\"hash\":\"{prev}\"}}").unwrap();
    }
    lines
}
