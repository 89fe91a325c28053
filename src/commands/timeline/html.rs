//! A timeline as one HTML file, with no script and nothing to load.

use std::time::Duration;

use super::{Bar, Ending, Timeline};
use crate::terminal::{output, words};

const STYLE: &str = include_str!("page.css");
const TICKS: u32 = 5;

pub fn page(timeline: &Timeline, cluster: &str) -> String {
    let tick = |n| {
        format!(
            "<span>{}</span>",
            words::duration(timeline.took() * n / TICKS)
        )
    };
    let axis = String::from_iter((1..=TICKS).map(tick));
    let mut rows = String::new();
    for (run, place) in timeline.placed() {
        rows += &format!("<h2>{}</h2>\n", escaped(&run.heading()));
        rows.extend(run.steps.iter().map(|bar| row(bar, &place)));
    }
    let cluster = escaped(cluster);
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>{cluster}: timeline</title>
<style>
{STYLE}</style>
<h1>{cluster}</h1>
<p class="legend"><i class="bar critical"></i> critical path <i class="bar"></i> other steps
<i class="wait"></i> waiting to begin <i class="retry"></i> retry <i class="cut"></i> unfinished or failed</p>
<div class="row axis"><span></span><div class="track">{axis}</div></div>
{rows}</html>
"#
    )
}

/// Whether [`page`] wrote this, in any release.
pub fn is_page(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let marks = [": timeline</title>", r#"<i class="bar critical"></i>"#];
    text.starts_with("<!doctype html>") && marks.iter().all(|it| text.contains(it))
}

fn row(bar: &Bar, place: impl Fn(Duration) -> f64) -> String {
    let shape = |class: &str, from, to, title: &str| {
        let (left, right) = (100.0 * place(from), 100.0 * place(to));
        format!(
            r#"<i class="{class}" style="left:{left:.2}%;width:{:.2}%" title="{}"></i>"#,
            right - left,
            escaped(title)
        )
    };
    let critical = if bar.critical { " critical" } else { "" };
    let [start, end] = [bar.start, bar.end].map(words::duration);
    let title = format!("{}: from {start} to {end} of its run", bar.phase());
    let mut shapes = shape("wait", bar.ready, bar.start, "waiting to begin")
        + &shape(&format!("bar{critical}"), bar.start, bar.end, &title);
    shapes.extend((bar.retries.iter()).map(|it| shape("retry", it.at, it.at, &it.error)));
    if matches!(bar.ending, Ending::Unfinished | Ending::Failed) {
        shapes += &shape("cut", bar.end, bar.end, &bar.remark());
    }
    format!(
        "<div class=\"row{critical}\"><span>{}</span><div class=\"track\">{shapes}</div><span>{}</span></div>\n",
        escaped(&bar.label()),
        bar.remark()
    )
}

fn escaped(text: &str) -> String {
    (output::one_line(text).replace('&', "&amp;"))
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
