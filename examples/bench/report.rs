//! The figures, as Markdown tables.

use std::fmt::Display;

/// Measurements of one thing.
#[derive(Clone)]
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(samples: I) -> Self {
        let mut samples = Vec::from_iter(samples);
        samples.sort_by(f64::total_cmp);
        Self(samples)
    }
}

impl Samples {
    pub fn median(&self) -> f64 {
        let count = self.0.len();
        f64::midpoint(self.0[(count - 1) / 2], self.0[count / 2])
    }

    /// The median, and the range if there are several.
    pub fn show(&self, decimals: usize, unit: &str) -> String {
        let median = format!("{:.decimals$}{unit}", self.median());
        match self.0[..] {
            [least, .., most] => format!("{median} ({least:.decimals$}–{most:.decimals$})"),
            _ => median,
        }
    }
}

#[derive(Default)]
pub struct Report {
    verdicts: Vec<Vec<String>>,
}

impl Report {
    pub fn judge(&mut self, measure: impl Display, result: String, target: &str, is_met: bool) {
        let verdict = if is_met { "met" } else { "**missed**" };
        let row = [measure.to_string(), result, target.into(), verdict.into()];
        self.verdicts.push(row.into());
    }

    pub fn print(self) {
        table(
            "Targets",
            &["Measure", "Result", "Target", ""],
            self.verdicts,
        );
    }
}

pub fn table(title: impl Display, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    println!("\n### {title}\n\n| {} |", header.join(" | "));
    println!("|{}", "---|".repeat(header.len()));
    for row in rows {
        println!("| {} |", row.join(" | "));
    }
}
