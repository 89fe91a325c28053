//! Tasks: a call that changes something only starts one, and the task may yet fail.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::call::{ApiError, Call};
use super::disks::Resize;
use super::removal::Removal;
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
    Configure(u32, Call),
    Resize(Resize),
    Start(u32),
    Stop(u32),
    /// Files a request with the HA manager, which starts a task of its own.
    Delegate(Label, Duration, Box<Job>),
    Fail(&'static str),
    Destroy(Removal),
    Download {
        volume: String,
        fetched: Result<Download, String>,
    },
    DeleteVolume(String),
}

/// How a task is listed.
pub struct Label {
    pub host: Host,
    pub kind: String,
    pub subject: String,
    pub user: &'static str,
}

impl Label {
    pub fn of_vm(host: Host, kind: &str, vmid: u32, call: &Call) -> Self {
        Self {
            host,
            kind: kind.into(),
            subject: vmid.to_string(),
            user: call.caller,
        }
    }

    fn note(&self, verb: &str) {
        let subject = format!("{}/{}", self.host, self.subject);
        moment::note(&format!("{}-{verb}", self.kind), &subject);
    }
}

struct Task {
    label: Label,
    upid: String,
    started: i64,
    log: Vec<String>,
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
            log: Vec::new(),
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

    /// A task that has only warnings in its `log` succeeds.
    pub fn finish(&mut self, number: usize, outcome: Outcome, mut log: Vec<String>) {
        if let Some(task) = self.all.get_mut(number) {
            let warnings = log.iter().filter(|it| it.starts_with("WARN: ")).count();
            let (status, prefix) = match (outcome, warnings) {
                (Err(error), _) => (error, "TASK ERROR:"),
                (Ok(()), 0) => ("OK".into(), "TASK"),
                (Ok(()), _) => (format!("WARNINGS: {warnings}"), "TASK"),
            };
            log.push(format!("{prefix} {status}"));
            task.log = log;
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

    pub fn log(&self, host: Host, upid: &str, call: &Call) -> Reply {
        call.accept(&["start", "limit"])?;
        let log = &self.find(host, upid)?.log;
        if log.is_empty() {
            return Ok(json!([{"n": 1, "t": "no content"}]));
        }
        let limit = call.number::<usize>("limit")?.unwrap_or(PAGE);
        let lines = (log.iter().zip(1..).skip(call.number("start")?.unwrap_or(0)))
            .take(if limit == 0 { usize::MAX } else { limit });
        Ok(lines.map(|(line, n)| json!({"n": n, "t": line})).collect())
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
