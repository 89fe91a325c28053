//! Starts, commands and stops the sandbox from another process.

use std::io;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::process::{Child, Command};
use tokio::time::{sleep, timeout};
use url::Url;

use super::control::{self, Enrolled, Request};
use super::fault::Fault;
use super::fleet::Pace;
use super::folder::Folder;
use super::report::{Inspection, MachineReport, Services};
use super::standalone::MachineCommand;
use super::{Programs, proxmox};
use butler_spec::{self as spec, Credential};

const POLL: Duration = Duration::from_millis(20);
const TIMEOUT: Duration = Duration::from_secs(60);

/// The daemon outlives the run that starts it, so it must not inherit that run's credentials.
const INHERITED_VARIABLES: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "TMPDIR"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the sandbox needs Linux")]
    Unsupported,
    #[error("cannot use the sandbox in {}: {source}", dir.display())]
    Io { dir: PathBuf, source: io::Error },
    #[error("the sandbox did not start: {cause}")]
    Died { cause: String, log: PathBuf },
    #[error("the sandbox in {} did not {task} within {TIMEOUT:?}", dir.display())]
    Stuck { dir: PathBuf, task: &'static str },
    /// The sandbox understood the request and cannot grant it.
    #[error("{0}")]
    Refused(String),
}

/// What a cluster needs to live in the sandbox.
#[derive(Clone, Debug)]
pub struct Enrolment {
    pub proxmox: spec::Proxmox,
    pub vip: Ipv4Addr,
    pub git_url: Url,
    pub git_token: Credential,
    pub git_ca_file: PathBuf,
    pub charts: PathBuf,
    /// It plays the public Image Factory.
    pub factory: Url,
}

/// A sandbox that was running when the handle was made. Dropping the handle leaves it running.
#[derive(Clone, Debug)]
pub struct Handle {
    folder: Folder,
}

impl Handle {
    /// Connects to the sandbox in `dir`, first starting it in the background if need be.
    pub async fn start(dir: &Path, programs: &Programs) -> Result<Self, Error> {
        if !cfg!(target_os = "linux") {
            return Err(Error::Unsupported);
        }
        let handle = Self::at(dir)?;
        handle.patiently("start", handle.launch(programs)).await?;
        Ok(handle)
    }

    /// `None` unless a sandbox answers in `dir`.
    pub async fn connect(dir: &Path) -> Option<Self> {
        let handle = Self::at(dir).ok()?;
        handle.ask::<()>(&Request::Ping).await.ok()?;
        Some(handle)
    }

    /// Gives a cluster its VIP and repository, the same ones each time. `delays` are for the whole
    /// sandbox.
    pub async fn enroll(
        &self,
        cluster: &str,
        delays: impl Into<Option<spec::Delays>>,
    ) -> Result<Enrolment, Error> {
        let request = Request::Enroll {
            cluster: cluster.into(),
            pace: delays.into().map(Pace::from),
        };
        let Enrolled {
            services,
            vip,
            git_url,
            charts,
        } = self.ask(&request).await?;
        Ok(Enrolment {
            proxmox: provider(&services),
            vip,
            git_url,
            git_token: Credential::File {
                file: services.git.token_file,
            },
            git_ca_file: services.git.ca_file,
            factory: services.factory,
            charts,
        })
    }

    /// Puts a load balancer at `address` in front of the cluster's control planes.
    pub async fn balance(&self, cluster: &str, address: Ipv4Addr) -> Result<(), Error> {
        let cluster = cluster.into();
        self.ask(&Request::Balance { cluster, address }).await
    }

    pub async fn inspect(&self) -> Result<Inspection, Error> {
        self.ask(&Request::Inspect).await
    }

    /// Causes or plans a fault, and says what was done.
    pub async fn fault(&self, fault: Fault) -> Result<String, Error> {
        self.ask(&Request::Fault(fault)).await
    }

    /// Acts on a machine that belongs to no hypervisor.
    pub async fn machine(&self, command: MachineCommand) -> Result<MachineReport, Error> {
        self.ask(&Request::Machine(command)).await
    }

    /// Ends every process of the sandbox in `dir` and discards its machines, or what a dead
    /// sandbox left of them. Returns whether one was running.
    pub async fn stop(dir: &Path) -> Result<bool, Error> {
        let handle = Self::at(dir)?;
        if !handle.folder.was_used() {
            return Ok(false);
        }
        handle.patiently("stop", handle.shut_down()).await
    }

    fn at(dir: &Path) -> Result<Self, Error> {
        let folder = Folder::new(dir).map_err(|source| Error::Io {
            dir: dir.into(),
            source,
        })?;
        Ok(Self { folder })
    }

    /// Starters may race and may be killed: the daemon that gets the lock does all the work, and
    /// the others end at once, successfully.
    async fn launch(&self, programs: &Programs) -> Result<(), Error> {
        let mut daemon: Option<Child> = None;
        while self.exchange::<()>(&Request::Ping).await.is_err() {
            match daemon.as_mut().map(Child::try_wait) {
                Some(Ok(None)) => {}
                Some(Ok(Some(status))) if !status.success() => return Err(self.died(status)),
                _ => daemon = self.spawn(programs).map_err(|error| self.io(error))?,
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    /// Spawns nothing while another daemon holds the lock, starting or ending.
    fn spawn(&self, programs: &Programs) -> io::Result<Option<Child>> {
        if self.folder.try_lock()?.is_none() {
            return Ok(None);
        }
        let variables = INHERITED_VARIABLES
            .into_iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?)));
        Command::new(std::env::current_exe()?)
            .args(["sandbox", "serve", "--verbose"])
            .arg(self.folder.path())
            .arg(serde_json::to_string(programs)?)
            .env_clear()
            .envs(variables)
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(self.folder.open_log()?)
            .spawn()
            .map(Some)
    }

    fn died(&self, status: std::process::ExitStatus) -> Error {
        let log = self.folder.log();
        let text = std::fs::read_to_string(&log).unwrap_or_default();
        let last_error = text
            .lines()
            .rev()
            .find_map(|line| line.strip_prefix("error: "));
        let cause = last_error.map_or_else(|| status.to_string(), str::to_owned);
        Error::Died { cause, log }
    }

    /// The daemon's children share its lock, so getting the lock proves them all gone.
    async fn shut_down(&self) -> Result<bool, Error> {
        let mut was_running = false;
        loop {
            was_running |= self.exchange::<()>(&Request::Stop).await.is_ok();
            if let Some(lock) = self.folder.try_lock().map_err(|error| self.io(error))? {
                match self.folder.discard_scratch(&lock) {
                    Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
                    done => return done.map(|()| was_running).map_err(|error| self.io(error)),
                }
            }
            sleep(POLL).await;
        }
    }

    async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Error> {
        self.patiently("answer", self.exchange(request)).await
    }

    async fn exchange<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Error> {
        let reply: io::Result<Result<T, String>> = async {
            let mut stream = self.folder.dial().await?;
            control::send(&mut stream, request).await?;
            control::receive(&mut stream).await
        }
        .await;
        reply
            .map_err(|error| self.io(error))?
            .map_err(Error::Refused)
    }

    async fn patiently<T>(
        &self,
        task: &'static str,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let dir = self.folder.path().into();
        timeout(TIMEOUT, work)
            .await
            .map_err(|_| Error::Stuck { dir, task })?
    }

    fn io(&self, source: io::Error) -> Error {
        Error::Io {
            dir: self.folder.path().into(),
            source,
        }
    }
}

fn provider(services: &Services) -> spec::Proxmox {
    let access = &services.proxmox;
    spec::Proxmox {
        endpoint: access.endpoint.clone(),
        login: spec::ProxmoxLogin::Token {
            token: Credential::File {
                file: access.token_file.clone(),
            },
        },
        ca_file: Some(access.ca_file.clone()),
        fingerprint: None,
        hosts: proxmox::HOSTS.map(String::from).into(),
        pool: None,
        storage: proxmox::DISK_STORAGE.into(),
        bridge: proxmox::BRIDGE.into(),
        vlan: None,
        cpu_type: "x86-64-v2-AES".into(),
        iso: None,
        iso_storage: proxmox::ISO_STORAGE.into(),
        iso_sha256: None,
        vm_ids: spec::VmIds {
            from: 100,
            to: 9999,
        },
        concurrency: 2 * proxmox::HOSTS.len(),
    }
}
