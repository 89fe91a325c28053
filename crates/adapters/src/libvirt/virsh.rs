//! Runs `virsh`, and sorts its failures by what the caller may conclude.

use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use url::Url;
use uuid::Uuid;

use super::distro::Distro;
use super::xml;
use crate::child::Run;
use crate::mentions;
use butler_ports::{PortError, Result};

/// A daemon that has just started first probes QEMU, and an emulated guest may starve it.
const DEADLINE: Duration = Duration::from_mins(2);
const UPLOAD_DEADLINE: Duration = Duration::from_mins(30);

/// Keeps one argument far below the kernel's limit.
const BATCH: usize = 200;

const NOT_CONNECTED: &str = "failed to connect to the hypervisor";
const NOT_ALLOWED: &[&str] = &["permission denied", "authentication", "access denied"];
const CONNECTION_LOST: &[&str] = &[
    "end of file while reading data",
    "cannot recv data",
    "cannot write data",
    "client socket is closed",
    "connection closed",
    "disconnected from",
];
/// Another call is at work on the same thing, or has just finished.
const CONTENDED: &[&str] = &[
    "already active",
    "already running",
    "is not running",
    "exists already",
    "cannot acquire state change lock",
    "asynchronous jobs running",
    "is still being allocated",
    "is still in use",
    "is starting up",
];

pub struct Virsh {
    program: PathBuf,
    uri: Url,
}

impl Virsh {
    pub fn new(uri: &Url) -> Result<Self> {
        let found = which::which_all_global("virsh").into_iter().flatten();
        // A relative entry in PATH would run whatever lies in the working directory.
        let program = found.into_iter().find(|path| path.is_absolute());
        let program = program.ok_or_else(|| {
            let distro = Distro::of_this_computer();
            let hint = match uri.has_host() {
                true => distro.install_client(),
                false => distro.install(),
            };
            PortError::refused("virsh, libvirt's client, is not on PATH", hint)
        })?;
        let mut uri = uri.clone();
        if uri.has_host() {
            // ssh could not ask for a password: the terminal is not its process group's.
            uri.query_pairs_mut().append_pair("no_tty", "1");
        }
        Ok(Self { program, uri })
    }

    pub fn uri(&self) -> &Url {
        &self.uri
    }

    pub fn host(&self) -> &str {
        self.uri.host_str().unwrap_or("localhost")
    }

    /// Runs a command that only reads.
    pub async fn read(&self, args: &[&str]) -> Result<String> {
        let outcome = self.run(args, b"", DEADLINE).await;
        outcome
            .and_then(|outcome| outcome.map_err(PortError::Unavailable))
            .map_err(|error| match error {
                PortError::Unanswered(cause) => PortError::Unavailable(cause),
                other => other,
            })
    }

    /// The lines that a `list` command prints.
    pub async fn list(&self, args: &[&str]) -> Result<Vec<String>> {
        let text = self.read(args).await?;
        let lines = text.lines().map(str::trim).filter(|it| !it.is_empty());
        Ok(lines.map(str::to_owned).collect())
    }

    /// The same, with `--uuid`.
    pub async fn uuids(&self, args: &[&str]) -> Result<Vec<Uuid>> {
        let lines = self.list(&[args, &["--uuid"]].concat()).await?;
        let parse = |line: &String| {
            let unreadable = |_| PortError::Unavailable(format!("virsh listed {line} as a UUID"));
            line.parse().map_err(unreadable)
        };
        lines.iter().map(parse).collect()
    }

    /// Runs a `dumpxml` command for each of the objects, over one connection.
    pub async fn dump<T: DeserializeOwned>(&self, command: &str, of: &[Uuid]) -> Result<Vec<T>> {
        let mut all = Vec::new();
        for batch in of.chunks(BATCH) {
            let commands = Vec::from_iter(batch.iter().map(|uuid| format!("{command} {uuid}")));
            all.extend(xml::parse_all(&self.read(&[&commands.join("; ")]).await?)?);
        }
        // virsh exits with the status of the last command alone.
        match all.len() == of.len() {
            true => Ok(all),
            false => Err(PortError::Unavailable(
                "libvirt's objects changed while they were read".into(),
            )),
        }
    }

    pub async fn change(&self, args: &[&str]) -> Result<()> {
        self.attempt(args, b"", DEADLINE).await
    }

    /// Runs a command whose last argument is a file of XML.
    pub async fn submit(&self, args: &[&str], xml: &str) -> Result<()> {
        let args = [args, &["--file", "/dev/stdin"]].concat();
        self.attempt(&args, xml.as_bytes(), DEADLINE).await
    }

    pub async fn upload(&self, pool: Uuid, volume: &str, content: Content<'_>) -> Result<()> {
        let (file, input) = match content {
            Content::File(path) => (path, &[][..]),
            Content::Bytes(bytes) => ("/dev/stdin", bytes),
        };
        let pool = pool.to_string();
        let args = [
            "vol-upload",
            "--pool",
            &pool,
            "--vol",
            volume,
            "--file",
            file,
        ];
        self.attempt(&args, input, UPLOAD_DEADLINE).await
    }

    async fn attempt(&self, args: &[&str], input: &[u8], deadline: Duration) -> Result<()> {
        let outcome = self.run(args, input, deadline).await?;
        outcome.map(drop).map_err(failed_change)
    }

    /// The inner error is from a virsh that had connected.
    async fn run(
        &self,
        args: &[&str],
        input: &[u8],
        deadline: Duration,
    ) -> Result<Result<String, String>> {
        let run = Run::new(&self.program, deadline)
            .without_env(|name| name.starts_with("VIRSH_") || name.starts_with("LIBVIRT_LOG"))
            .env("LC_ALL", "C")
            .args(["--quiet", "--connect", self.uri.as_str()])
            .args(args)
            .stdin(input);
        match run.output().await?.text().map_err(|it| one_line(&it)) {
            Err(said) if said.contains(NOT_CONNECTED) => Err(self.failed_connection(&said)),
            outcome => Ok(outcome),
        }
    }

    fn failed_connection(&self, said: &str) -> PortError {
        let why = said.replace(NOT_CONNECTED, "");
        let why = why.trim_start_matches([':', ' ']);
        let cause = format!("cannot connect to libvirt on {}: {why}", self.host());
        match mentions(why, NOT_ALLOWED) || mentions(why, &["host key"]) {
            true if self.uri.has_host() => PortError::refused(cause, Distro::SSH),
            true => PortError::refused(cause, Distro::JOIN_GROUP),
            false => PortError::Unavailable(cause),
        }
    }
}

pub enum Content<'a> {
    File(&'a str),
    Bytes(&'a [u8]),
}

fn failed_change(said: String) -> PortError {
    if mentions(&said, CONNECTION_LOST) {
        PortError::Unanswered(format!("lost the connection to libvirt: {said}"))
    } else if mentions(&said, CONTENDED) {
        PortError::Unavailable(said)
    } else {
        let hint = "mend that on libvirt's host, whose journal and /var/log/libvirt/qemu say \
                    more, and run the same command again";
        PortError::refused(format!("libvirt refuses: {said}"), hint)
    }
}

fn one_line(stderr: &str) -> String {
    let lines = stderr.lines().map(|it| it.trim_start_matches("error: "));
    Vec::from_iter(lines.map(str::trim).filter(|it| !it.is_empty())).join(": ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lost_connection_leaves_a_change_in_doubt() {
        let sorted = |stderr| failed_change(one_line(stderr));
        let lost = "error: Disconnected from qemu:///system due to end of file\n\
                    error: Failed to start domain 'lab-cp-1'\n\
                    error: End of file while reading data: Input/output error\n";
        assert!(sorted(lost).is_unanswered());
        assert_eq!(
            sorted("error: Domain is already active\n"),
            PortError::Unavailable("Domain is already active".into())
        );
        let full = "error: Failed to create vol\nerror: No space left on device\n";
        assert!(matches!(sorted(full), PortError::Refused { .. }));
    }
}
