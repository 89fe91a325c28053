//! Proxmox accepts a change at once, and makes it in a task that can still fail.

use serde::Deserialize;

use super::api::{Api, Request};
use super::rejection::task_failure;
use crate::poll::Poll;
use butler_ports::{PortError, Result};

#[derive(Deserialize)]
struct TaskStatus {
    /// Set once the task has stopped.
    exitstatus: Option<String>,
}

/// Sends a request that starts a task, and waits for the task to succeed.
pub async fn perform(api: &Api, request: Request) -> Result<()> {
    let upid: String = api.call(request).await?;
    // UPID:host:pid:pstart:starttime:type:id:user:
    let ["UPID", host, _, _, _, kind, subject, ..] = upid.split(':').collect::<Vec<_>>()[..] else {
        let text = "Proxmox accepted a change without naming its task";
        return Err(PortError::Unanswered(text.into()));
    };
    let task = api.scrub(&format!("the Proxmox task {kind} {subject} on {host}"));

    let poll = Poll::eager();
    while poll.again().await {
        let request = Request::get(&["nodes", host, "tasks", &upid, "status"]);
        // Whatever keeps us from watching the task, it is running.
        let status: TaskStatus = api
            .call(request)
            .await
            .map_err(|error| PortError::Unanswered(format!("lost sight of {task}: {error}")))?;
        match status.exitstatus {
            None => {}
            Some(exit) if exit == "OK" || exit.starts_with("WARNINGS:") => return Ok(()),
            Some(exit) => return Err(task_failure(&task, &api.scrub(&exit))),
        }
    }
    Err(PortError::Unanswered(format!("{task} is still running")))
}

/// Whether `host` is running a task of this kind on this subject.
pub async fn is_running(api: &Api, host: &str, kind: &str, subject: &str) -> Result<bool> {
    #[derive(Deserialize)]
    struct Listed {
        r#type: String,
        id: Option<String>,
        endtime: Option<u64>,
    }

    let request = Request::get(&["nodes", host, "tasks"])
        .with("source", "active")
        .with("typefilter", kind);
    let tasks: Vec<Listed> = api.call(request).await?;
    Ok(tasks.iter().any(|task| {
        task.r#type == kind && task.id.as_deref() == Some(subject) && task.endtime.is_none()
    }))
}
