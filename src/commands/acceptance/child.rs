//! This very executable, run as a user would run it.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader, Split};
use tokio::process::{ChildStderr, ChildStdout, Command};
use tokio::task::JoinHandle;

use crate::terminal::failure::Failure;
use crate::terminal::output;
use butler_model::Event;

/// Dropping it kills the process.
pub struct Child {
    title: String,
    process: tokio::process::Child,
    stdout: Split<BufReader<ChildStdout>>,
    errors: JoinHandle<Vec<String>>,
}

impl Child {
    /// `command` has to ask for JSON. Its progress is shown as it comes.
    pub fn start(title: &str, mut command: Command) -> Result<Self, Failure> {
        let title = format!("butler {title}");
        output::note(&format!("  $ {title}"));
        let cannot = |why: String| Failure::new(format!("cannot start `{title}`: {why}"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().map_err(|it| cannot(it.to_string()))?;
        let pipes = process.stdout.take().zip(process.stderr.take());
        let (stdout, stderr) = pipes.ok_or_else(|| cannot("it has no pipes".into()))?;
        Ok(Self {
            title,
            process,
            stdout: BufReader::new(stdout).split(b'\n'),
            errors: tokio::spawn(relay(stderr)),
        })
    }

    /// Returns once such an event is durable, or the process has ended.
    pub async fn until(&mut self, is_awaited: impl Fn(&Event) -> bool) {
        while let Ok(Some(line)) = self.stdout.next_segment().await {
            if serde_json::from_slice(&line).is_ok_and(|event| is_awaited(&event)) {
                return;
            }
        }
    }

    /// Fails unless it exits with 0.
    pub async fn finish(mut self) -> Result<(), Failure> {
        self.until(|_| false).await;
        let status = self.process.wait().await.map_err(Failure::new)?;
        self.judge(status).await
    }

    /// Sends SIGKILL. A process that had already failed is an error.
    pub async fn kill(mut self) -> Result<(), Failure> {
        self.process.start_kill().map_err(Failure::new)?;
        let status = self.process.wait().await.map_err(Failure::new)?;
        if status.signal() == Some(Signal::KILL.as_raw()) {
            output::note("    [SIGKILL]");
            return Ok(());
        }
        self.judge(status).await
    }

    async fn judge(self, status: ExitStatus) -> Result<(), Failure> {
        let errors = self.errors.await.unwrap_or_default();
        if status.success() {
            return Ok(());
        }
        let ending = format!("`{}` ended with {status}", self.title);
        Err(Failure::new([vec![ending], errors].concat().join("; ")))
    }
}

/// Repeats every line, and returns the first line of each error. The further lines may quote a file.
async fn relay(stderr: ChildStderr) -> Vec<String> {
    let (mut lines, mut errors) = (BufReader::new(stderr).split(b'\n'), Vec::new());
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        output::note(&format!("    {line}"));
        errors.extend(line.strip_prefix("error: ").map(str::to_owned));
    }
    errors
}
