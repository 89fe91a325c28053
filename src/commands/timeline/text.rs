//! A timeline for the terminal.

use std::cmp::Reverse;
use std::time::Duration;

use console::{Alignment, pad_str};

use super::{Bar, Ending, Timeline};
use crate::terminal::{output, words};

const LEGEND: &str =
    "* █ critical path   ░ other steps   · waiting to begin   x retry   ! unfinished or failed";
const LONGEST_LABEL: usize = 32;
const ROOM_FOR_REMARKS: usize = 22;

/// Of more steps of one kind in a row, only the most telling are drawn one by one.
const MOST_OF_A_KIND: usize = 8;
const TELLING: usize = 4;

pub fn chart(timeline: &Timeline, columns: usize) -> String {
    let bars = timeline.runs.iter().flat_map(|run| &run.steps);
    let margin = bars
        .map(|bar| bar.label().len())
        .max()
        .unwrap_or(0)
        .clamp(20, LONGEST_LABEL);
    let width = columns
        .saturating_sub(margin + ROOM_FOR_REMARKS + 4)
        .clamp(20, 120);
    let row = |mark: char, label: &str, track: Vec<char>, remark: &str| {
        let label = output::one_line(label);
        let label = pad_str(&label, margin, Alignment::Left, Some("…"));
        format!("{mark} {label} {} {remark}", String::from_iter(track))
    };

    let whole = words::duration(timeline.took());
    let mut lines = vec![format!(
        "{:margin$}   0s{whole:>rest$}",
        "",
        rest = width - 2
    )];
    for (run, place) in timeline.placed() {
        let cell = |time: Duration| ((place(time) * width as f64) as usize).min(width - 1);
        let track = |bars: &[&Bar]| {
            let mut track = vec![' '; width];
            for bar in bars {
                track[cell(bar.ready)..cell(bar.start)].fill('·');
            }
            for bar in bars {
                track[cell(bar.start)..=cell(bar.end)].fill(if bar.critical {
                    '█'
                } else {
                    '░'
                });
            }
            for bar in bars {
                bar.retries
                    .iter()
                    .for_each(|retry| track[cell(retry.at)] = 'x');
                if matches!(bar.ending, Ending::Unfinished | Ending::Failed) {
                    track[cell(bar.end)] = '!';
                }
            }
            track
        };
        lines.push(run.heading());
        for group in groups(&run.steps) {
            let (shown, rest) = split(group);
            for bar in shown {
                let mark = if bar.critical { '*' } else { ' ' };
                lines.push(row(mark, &bar.label(), track(&[bar]), &bar.remark()));
            }
            if let Some(slowest) = rest.iter().map(|bar| bar.end - bar.ready).max() {
                let (label, remark) = (
                    format!("and {} more", rest.len()),
                    format!("up to {}", words::duration(slowest)),
                );
                lines.push(row(' ', &label, track(&rest), &remark));
            }
        }
    }
    lines.extend([String::new(), LEGEND.to_owned()]);
    lines.join("\n")
}

/// The steps of each kind and direction, in the order in which the first of them began.
fn groups(bars: &[Bar]) -> Vec<Vec<&Bar>> {
    let mut groups = Vec::<Vec<&Bar>>::new();
    for bar in bars {
        // A wave mixes two kinds at most. A roll that comes back to a kind begins another group.
        let is_alike = |it: &&Bar| (it.id.kind, it.undo) == (bar.id.kind, bar.undo);
        match groups
            .iter_mut()
            .rev()
            .take(2)
            .find(|it| it.first().is_some_and(is_alike))
        {
            Some(group) => group.push(bar),
            None => groups.push(vec![bar]),
        }
    }
    groups
}

/// Those to draw one by one, and the rest.
fn split(mut group: Vec<&Bar>) -> (Vec<&Bar>, Vec<&Bar>) {
    if group.len() <= MOST_OF_A_KIND {
        return (group, Vec::new());
    }
    group.sort_by_key(|bar| {
        Reverse((
            bar.critical,
            bar.ending == Ending::Failed,
            bar.retries.len(),
            bar.end,
        ))
    });
    let rest = group.split_off(TELLING);
    group.sort_by_key(|bar| bar.start);
    (group, rest)
}
