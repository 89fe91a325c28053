//! Switching a VM on and off.

use serde::Deserialize;

use super::api::{Api, Request};
use super::lookup::Vm;
use super::task::Task;
use crate::poll::Poll;
use butler_ports::{PortError, Result};

/// What a guest gets to shut down: less than a task is watched for.
const GRACE_SECONDS: u32 = 90;

pub async fn is_running(api: &Api, vm: &Vm) -> Result<bool> {
    #[derive(Deserialize)]
    struct Current {
        status: String,
    }

    let request = Request::get(&vm.path(&["status", "current"]));
    Ok(api.call::<Current>(request).await?.status != "stopped")
}

pub async fn start(api: &Api, vm: &Vm) -> Result<()> {
    switch(api, vm, Request::post(&vm.path(&["status", "start"])), true).await
}

pub async fn stop(api: &Api, vm: &Vm) -> Result<()> {
    switch(api, vm, Request::post(&vm.path(&["status", "stop"])), false).await
}

pub async fn shut_down(api: &Api, vm: &Vm) -> Result<()> {
    let request = Request::post(&vm.path(&["status", "shutdown"]))
        .with("timeout", GRACE_SECONDS)
        .with("forceStop", 1);
    switch(api, vm, request, false).await
}

async fn switch(api: &Api, vm: &Vm, request: Request, on: bool) -> Result<()> {
    if is_running(api, vm).await? == on {
        return Ok(());
    }
    let task = Task::start(api, request).await?;
    match task.finish(api, Poll::eager()).await {
        // The task fails if an earlier request got there first.
        Err(_) if is_running(api, vm).await == Ok(on) => Ok(()),
        // For a VM that it manages, the task has only asked the HA manager.
        Ok(()) if task.kind.starts_with("ha") => settle(api, vm, on).await,
        outcome => outcome,
    }
}

async fn settle(api: &Api, vm: &Vm, on: bool) -> Result<()> {
    let verb = if on { "start" } else { "stop" };
    let cause = format!("the HA manager has yet to {verb} VM {}", vm.id);
    let poll = Poll::thrifty();
    while poll.again().await {
        match is_running(api, vm).await {
            Ok(is_on) if is_on == on => return Ok(()),
            Ok(_) => {}
            Err(error) => return Err(PortError::Unanswered(format!("{cause}: {error}"))),
        }
    }
    Err(PortError::Unanswered(cause))
}
