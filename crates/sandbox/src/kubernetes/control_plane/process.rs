//! One control plane program, restarted when it exits, as a static Pod would be.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use tokio::process::Child;
use tokio::time::sleep;

use crate::kubernetes::Error;
use butler_model::Quoted;
use butler_os::process;

const RESTART_PAUSE: Duration = Duration::from_secs(2);

/// Dropping it kills the program: an API server with clients takes a minute to stop when asked.
pub struct Process {
    name: &'static str,
    program: PathBuf,
    flags: Vec<String>,
    child: Option<Child>,
    dir: Arc<TempDir>,
}

impl Process {
    /// Prepares `program` to run in `dir` and to log there.
    pub fn new(name: &'static str, program: &Path, flags: Vec<String>, dir: Arc<TempDir>) -> Self {
        Self {
            name,
            program: std::path::absolute(program).unwrap_or_else(|_| program.to_owned()),
            flags,
            child: None,
            dir,
        }
    }

    /// Starts the program and waits for `ready`.
    pub async fn start(
        &mut self,
        ready: impl Future<Output = ()>,
        limit: Duration,
    ) -> Result<(), Error> {
        let cause = tokio::select! {
            () = ready => return Ok(()),
            () = sleep(limit) => format!("not ready after {} s", limit.as_secs()),
            cause = self.run() => cause,
        };
        let program = self.name;
        Err(Error::Start { program, cause })
    }

    pub async fn keep_running(mut self) {
        loop {
            let cause = self.run().await;
            tracing::error!(program = self.name, cause = %Quoted(cause), "restarting");
            sleep(RESTART_PAUSE).await;
        }
    }

    /// For a program that has an end. The error says how it failed.
    pub async fn finish(mut self) -> Result<(), String> {
        match self.exit().await {
            Ok(status) if status.success() => Ok(()),
            exit => Err(self.explain(exit)),
        }
    }

    /// Says why the program ended.
    async fn run(&mut self) -> String {
        let exit = self.exit().await;
        self.explain(exit)
    }

    /// Starts the program unless it runs already, and waits for its end.
    async fn exit(&mut self) -> io::Result<ExitStatus> {
        let child = self.child.take().map_or_else(|| self.spawn(), Ok)?;
        let exit = self.child.insert(child).wait().await;
        self.child = None;
        exit
    }

    fn explain(&self, exit: io::Result<ExitStatus>) -> String {
        match exit {
            Ok(status) => format!("{status}: {}", self.last_words()),
            Err(error) => format!("{}: {error}", self.program.display()),
        }
    }

    fn spawn(&self) -> io::Result<Child> {
        let log = File::create(self.log())?;
        process::command(&self.program)
            .args(&self.flags)
            .current_dir(self.dir.path())
            // Keeps out the user's proxies, KUBECONFIG and ETCD_* settings.
            .env_clear()
            // Collecting garbage half as often trades memory for a faster start.
            .env("GOGC", "200")
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
    }

    fn log(&self) -> PathBuf {
        self.dir.path().join(format!("{}.log", self.name))
    }

    fn last_words(&self) -> String {
        let log = fs::read(self.log()).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let last = log.trim_end().lines().next_back();
        last.unwrap_or("it logged nothing").to_owned()
    }
}
