//! The steps of the check, and how each went. Pure.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use crate::terminal::output::one_line;
use crate::terminal::words;
use butler_spec::Spec;

pub const HEADING: &str = "# butler acceptance: ";

/// In the order in which they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Plan,
    WrongLogin,
    Bystander,
    KillAtMachines,
    Healthy,
    KillAtEtcd,
    Up,
    Members,
    Pod,
    Flux,
    NoChanges,
    PowerCut,
    Failover,
    PowerOn,
    Rollback,
    KillAtDestroy,
    Destroy,
    Survival,
    History,
}

impl Step {
    pub const ALL: [(Self, &str); 19] = [
        (Self::Plan, "`plan` passes its checks and changes nothing"),
        (Self::WrongLogin, "A wrong login is refused"),
        (
            Self::Bystander,
            "Another cluster's machine is put beside it",
        ),
        (
            Self::KillAtMachines,
            "`up` is killed while it makes machines",
        ),
        (
            Self::Healthy,
            "`up --until healthy` leaves one machine for each node",
        ),
        (Self::KillAtEtcd, "`up` is killed as it bootstraps etcd"),
        (Self::Up, "`up` finishes the cluster"),
        (
            Self::Members,
            "Every node is Ready, and each control plane is in etcd once",
        ),
        (Self::Pod, "A Pod runs"),
        (Self::Flux, "Flux applies a commit"),
        (Self::NoChanges, "`plan` finds nothing to do"),
        (Self::PowerCut, "A control plane loses its power"),
        (Self::Failover, "The API answers without it"),
        (Self::PowerOn, "`up` switches it on, and it is Ready again"),
        (
            Self::Rollback,
            "`rollback` and `up` give a new cluster on the same machines",
        ),
        (
            Self::KillAtDestroy,
            "`destroy` is killed after the first machine",
        ),
        (Self::Destroy, "`destroy` leaves nothing"),
        (Self::Survival, "The other cluster's machine has survived"),
        (Self::History, "The journal verifies"),
    ];

    /// Whether the later steps make no sense once this one has failed.
    pub const fn is_vital(self) -> bool {
        !matches!(
            self,
            Self::WrongLogin
                | Self::Pod
                | Self::Flux
                | Self::NoChanges
                | Self::Failover
                | Self::Survival
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Passed,
    Failed,
    NotRun,
    /// Of a whole run, that was cut short.
    Unfinished,
}

impl Verdict {
    pub const fn word(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::NotRun => "not run",
            Self::Unfinished => "unfinished",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub step: Step,
    pub title: &'static str,
    pub result: Verdict,
    /// What was seen, or why not.
    pub detail: String,
    /// Unset until the step has ended.
    pub seconds: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub result: Verdict,
    pub cluster: String,
    started: Timestamp,
    butler: &'static str,
    provider: &'static str,
    talos: String,
    kubernetes: String,
    cni: &'static str,
    nodes: Vec<String>,
    pub steps: Vec<Row>,
    /// Unset until the cleanup has ended.
    pub left: Option<Vec<String>>,
}

impl Report {
    /// Of the spec it takes only names, versions and counts.
    pub fn new(spec: &Spec, started: Timestamp) -> Self {
        let row = |(step, title)| Row {
            step,
            title,
            result: Verdict::NotRun,
            detail: "the run did not get this far".into(),
            seconds: None,
        };
        let pools = spec.pools.iter();
        Self {
            result: Verdict::Unfinished,
            cluster: spec.name.clone(),
            started,
            butler: env!("CARGO_PKG_VERSION"),
            provider: spec.provider.name(),
            talos: format!("v{}", spec.talos.version),
            kubernetes: spec.kubernetes.version.to_string(),
            cni: spec.network.cni.name.name(),
            nodes: pools
                .map(|it| format!("{} {}", it.count, it.role))
                .collect(),
            steps: Step::ALL.map(row).into(),
            left: None,
        }
    }

    pub fn record(&mut self, step: Step, result: Verdict, detail: &str, took: Duration) {
        for row in self.steps.iter_mut().filter(|row| row.step == step) {
            (row.result, row.detail) = (result, one_line(detail));
            row.seconds = Some(took.as_secs_f64());
        }
        if result == Verdict::Failed {
            self.result = Verdict::Failed;
        }
    }

    /// A run passes if it came to its end, no step failed, and nothing is left.
    pub fn conclude(&mut self, left: Vec<String>) {
        let has_ended = self.steps.iter().all(|row| row.seconds.is_some());
        if has_ended && self.result == Verdict::Unfinished {
            self.result = match left.is_empty() {
                true => Verdict::Passed,
                false => Verdict::Failed,
            };
        }
        self.left = Some(left);
    }

    pub fn tally(&self) -> String {
        let count = |verdict: Verdict| {
            let rows = self.steps.iter().filter(|row| row.result == verdict);
            format!("{} {}", rows.count(), verdict.word())
        };
        let counts = [Verdict::Passed, Verdict::Failed, Verdict::NotRun].map(count);
        counts.join(", ")
    }

    pub fn markdown(&self) -> String {
        let mut lines = vec![
            format!("{HEADING}{}\n", self.result.word()),
            format!("- Steps: {}", self.tally()),
            format!("- Started: {:.0}, by butler {}", self.started, self.butler),
            format!(
                "- Cluster: {} on {}, {}",
                self.cluster,
                self.provider,
                self.nodes.join(" and ")
            ),
            format!(
                "- Talos {}, Kubernetes {}, {}\n",
                self.talos, self.kubernetes, self.cni
            ),
            "| | Step | Result | Took | Detail |\n|---|---|---|---|---|".into(),
        ];
        for (number, row) in (1..).zip(&self.steps) {
            let took = row
                .seconds
                .map(Duration::from_secs_f64)
                .map(words::duration);
            let (title, result, took) = (row.title, row.result.word(), took.unwrap_or_default());
            let detail = escaped(&row.detail);
            lines.push(format!(
                "| {number} | {title} | {result} | {took} | {detail} |"
            ));
        }
        match self.left.as_deref() {
            None => {
                lines.push("\nNot cleaned up yet: `butler acceptance --clean-up` does that.".into())
            }
            Some([]) => lines.push("\nNothing is left.".into()),
            Some(left) => {
                lines.push("\nLeft behind:\n".into());
                lines.extend(
                    left.iter()
                        .map(|it| format!("- {}", escaped(&one_line(it)))),
                );
            }
        }
        lines.join("\n") + "\n"
    }
}

/// Outside text neither ends its cell nor becomes HTML or a link.
fn escaped(text: &str) -> String {
    let escape = |c: char| "\\|<[".contains(c).then_some('\\').into_iter().chain([c]);
    text.chars().flat_map(escape).collect()
}
