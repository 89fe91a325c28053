//! Tasks: a call that changes something only starts one, and the task may yet fail.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::call::{ApiError, Call};
use super::disks::Resize;
use super::settings::Settings;
use super::storage::Download;
use super::{Host, Reply, without_nulls};
use crate::moment;

/// How long a task takes when the sandbox's delays do not say.
pub const MOMENT: Duration = Duration::from_millis(100);
const PAGE: usize = 50;

pub type Outcome = Result<(), String>;

pub enum Job {
    Create {
        vmid: u32,
        settings: Settings,
        obstacle: Option<String>,
    },
    Resize(Resize),
    Start(u32),
    Stop(u32),
    Destroy(u32),
    Download {
        volume: String,
        fetched: Result<Download, String>,
    },
    DeleteImage(String),
}

/// How a task is listed.
pub struct Label {
    pub host: Host,
    pub kind: String,
    pub subject: String,
    pub user: &'static str,
}

impl Label {
    fn note(&self, verb: &str) {
        let subject = format!("{}/{}", self.host, self.subject);
        moment::note(&format!("{}-{verb}", self.kind), &subject);
    }
}

struct Task {
    label: Label,
    upid: String,
    started: i64,
    /// The time, and the exit status.
    ended: Option<(i64, String)>,
}

#[derive(Default)]
pub struct Tasks {
    all: Vec<Task>,
    /// By when each is due, and its place in `all`.
    pending: BTreeMap<(Instant, usize), (Host, Job)>,
}

impl Tasks {
    /// Returns the new task's UPID.
    pub fn start(&mut self, label: Label, takes: Duration, job: Job) -> Value {
        let (number, started) = (self.all.len(), jiff::Timestamp::now().as_second());
        let Label {
            host,
            kind,
            subject,
            user,
        } = &label;
        let upid =
            format!("UPID:{host}:{number:08X}:{number:08X}:{started:08X}:{kind}:{subject}:{user}:");
        label.note("began");
        self.pending
            .insert((Instant::now() + takes, number), (host, job));
        self.all.push(Task {
            label,
            upid: upid.clone(),
            started,
            ended: None,
        });
        upid.into()
    }

    pub fn next_due(&mut self) -> Option<(usize, Host, Job)> {
        let due = self
            .pending
            .first_entry()
            .filter(|entry| entry.key().0 <= Instant::now())?;
        let ((_, number), (host, job)) = due.remove_entry();
        Some((number, host, job))
    }

    pub fn finish(&mut self, number: usize, outcome: Outcome) {
        if let Some(task) = self.all.get_mut(number) {
            let status = outcome.err().unwrap_or_else(|| "OK".into());
            task.label.note("ended");
            tracing::debug!(task.upid, status);
            task.ended = Some((jiff::Timestamp::now().as_second(), status));
        }
    }

    pub fn status(&self, host: Host, upid: &str) -> Reply {
        let task = self.find(host, upid)?;
        let mut status = task.describe();
        status["status"] = if task.ended.is_some() {
            "stopped"
        } else {
            "running"
        }
        .into();
        status["exitstatus"] = task.exit_status().into();
        Ok(without_nulls(status))
    }

    pub fn log(&self, host: Host, upid: &str) -> Reply {
        let line = match self.find(host, upid)?.exit_status() {
            None => "no content".into(),
            Some("OK") => "TASK OK".into(),
            Some(error) => format!("TASK ERROR: {error}"),
        };
        Ok(json!([{"n": 1, "t": line}]))
    }

    /// Newest first, and without the running ones unless `source` asks for them.
    pub fn list(&self, host: Host, call: &Call) -> Reply {
        call.accept(&["source", "vmid", "typefilter", "since", "start", "limit"])?;
        let (running, ended) = match call.get("source").unwrap_or("archive") {
            "archive" => (false, true),
            "active" => (true, false),
            "all" => (true, true),
            _ => {
                return Err(ApiError::parameter(
                    "source",
                    "value is not in the enumeration",
                ));
            }
        };
        let since = call.number("since")?.unwrap_or(0);
        let fits = |name, value: &str| call.get(name).is_none_or(|wanted| wanted == value);
        let tasks = (self.all.iter().rev())
            .filter(|task| task.label.host == host && task.started >= since)
            .filter(|task| if task.ended.is_some() { ended } else { running })
            .filter(|task| {
                fits("vmid", &task.label.subject) && fits("typefilter", &task.label.kind)
            })
            .skip(call.number("start")?.unwrap_or(0))
            .take(call.number("limit")?.unwrap_or(PAGE));
        let row = |task: &Task| {
            let mut row = task.describe();
            row["status"] = task.exit_status().unwrap_or("RUNNING").into();
            row["endtime"] = task.ended.as_ref().map(|&(time, _)| time).into();
            without_nulls(row)
        };
        Ok(tasks.map(row).collect())
    }

    fn find(&self, host: Host, upid: &str) -> Result<&Task, ApiError> {
        let task = self
            .all
            .iter()
            .rfind(|task| task.upid == upid && task.label.host == host);
        task.ok_or_else(|| ApiError::parameter("upid", "no such task"))
    }
}

impl Task {
    fn exit_status(&self) -> Option<&str> {
        self.ended.as_ref().map(|(_, status)| status.as_str())
    }

    fn describe(&self) -> Value {
        let Label {
            host,
            kind,
            subject,
            user,
        } = &self.label;
        json!({
            "upid": self.upid,
            "node": host,
            "type": kind,
            "id": subject,
            "user": user,
            "starttime": self.started,
        })
    }
}
