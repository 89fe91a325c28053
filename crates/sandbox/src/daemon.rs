//! The sandbox itself: it owns the folder, the addresses and every server.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use serde::Serialize;
use serde_json::Value;
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::sync::{Mutex, Notify};
use tokio::task::JoinSet;
use url::Url;

use super::addresses::{Block, HYPERVISOR_PORT, PREFIX_LENGTH, Pool};
use super::control::{self, Enrolled, Request};
use super::datacenter::Datacenter;
use super::fleet::Pace;
use super::folder::{Folder, Lock};
use super::git::GitServer;
use super::pki::Authority;
use super::proxmox::{self, Accounts};
use super::report::{EnrolledCluster, GitAccess, Inspection, ProxmoxAccess, Services};
use super::{Programs, factory, kubernetes, wiring};
use butler_os::fs::write_private;

/// How often the daemon checks that its folder still exists.
const FOLDER_CHECK: Duration = Duration::from_millis(250);

/// A sandbox that is ready to [`run`](Self::run), in the background process or inside a test.
pub struct Daemon {
    folder: Folder,
    lock: Lock,
    programs: Programs,
    block: Block,
    control: UnixListener,
    hypervisor: (TcpListener, ServerConfig),
    factory: TcpListener,
    accounts: Accounts,
    desk: Arc<Desk>,
}

/// Answers the control channel.
struct Desk {
    datacenter: Datacenter,
    services: Services,
    git: GitServer,
    charts: PathBuf,
    register: Mutex<Register>,
    stop: Notify,
}

struct Register {
    vips: Pool,
    clusters: BTreeMap<String, (Ipv4Addr, Url)>,
}

impl Daemon {
    /// Takes over `dir`, unless another sandbox has it.
    pub async fn open(dir: &Path, programs: Programs) -> io::Result<Option<Self>> {
        let folder = Folder::new(dir)?;
        let Some(lock) = folder.try_lock()? else {
            return Ok(None);
        };
        folder.open_log()?.set_len(0)?;
        folder.renew_scratch(&lock)?;
        let scratch = folder.scratch();
        let (block, listener) = Block::claim(&dir.canonicalize()?).await?;
        let accounts = Accounts::generate().map_err(io::Error::other)?;
        let (tls, proxmox) = publish_hypervisor(&scratch, block.hypervisor(), &accounts)?;
        let git = GitServer::start(&scratch.join("git"), block.git(), &programs.git).await?;
        let factory = TcpListener::bind(block.factory()).await?;
        let factory_url = format!("http://{}", block.factory());
        let services = Services {
            pid: std::process::id(),
            subnet: format!("{}/{PREFIX_LENGTH}", block.network()),
            log: folder.log(),
            proxmox,
            git: GitAccess {
                ca_file: git.ca_file().into(),
                token_file: publish(&scratch, "git-token", git.token())?,
            },
            factory: factory_url.parse().map_err(io::Error::other)?,
        };
        let desk = Desk {
            datacenter: Datacenter::new(block),
            services,
            git,
            charts: kubernetes::write_charts(&scratch)?,
            register: Mutex::new(Register {
                vips: block.vips(),
                clusters: BTreeMap::new(),
            }),
            stop: Notify::new(),
        };
        Ok(Some(Self {
            control: folder.listen()?,
            hypervisor: (listener, tls),
            factory,
            desk: Arc::new(desk),
            folder,
            lock,
            programs,
            block,
            accounts,
        }))
    }

    /// Runs as this process's only job, apart from the terminal and the run that started it.
    pub async fn serve(dir: &Path, programs: Programs) -> io::Result<()> {
        // This fails only if a shell has already made the process a group of its own.
        let _ = rustix::process::setsid();

        let Some(daemon) = Self::open(dir, programs).await? else {
            return Ok(());
        };
        // Children inherit this copy and it is never closed, so the lock outlasts every process.
        std::mem::forget::<OwnedFd>(rustix::io::dup(&daemon.lock.file)?);
        daemon.run().await;
        Ok(())
    }

    /// Serves until it is told to stop or its folder is deleted. Dropping it stops it too.
    pub async fn run(self) {
        let Self {
            folder, lock, desk, ..
        } = self;
        let datacenter = &desk.datacenter;
        let (listener, tls) = self.hypervisor;
        let hypervisor = proxmox::serve(listener, tls, self.accounts, datacenter.clone());
        let wiring = wiring::run(datacenter, self.block, folder.scratch(), self.programs);
        let deleted = async {
            while folder.is_intact(&lock) {
                tokio::time::sleep(FOLDER_CHECK).await;
            }
        };
        tracing::info!(subnet = desk.services.subnet, "started");
        tokio::select! {
            never = hypervisor => match never {},
            never = factory::serve(self.factory, datacenter.clone()) => match never {},
            never = wiring => match never {},
            never = desk.clone().attend(self.control) => match never {},
            () = desk.stop.notified() => tracing::info!("stopping, as asked"),
            () = deleted => tracing::info!("stopping, since the folder was deleted"),
        }
    }
}

impl Desk {
    async fn attend(self: Arc<Self>, listener: UnixListener) -> Infallible {
        let mut visitors = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(visitors.spawn(self.clone().converse(stream))),
                Err(_) => tokio::time::sleep(FOLDER_CHECK).await,
            }
            while visitors.try_join_next().is_some() {}
        }
    }

    async fn converse(self: Arc<Self>, mut stream: UnixStream) -> io::Result<()> {
        let request = control::receive(&mut stream).await?;
        let stop = matches!(request, Request::Stop);
        let sent = control::send(&mut stream, &self.answer(request).await).await;
        if stop {
            self.stop.notify_one();
        }
        sent
    }

    async fn answer(&self, request: Request) -> Result<Value, String> {
        match request {
            Request::Ping | Request::Stop => Ok(Value::Null),
            Request::Enroll { cluster, pace } => json(self.enroll(cluster, pace).await?),
            Request::Balance { cluster, address } => {
                self.datacenter
                    .lock()
                    .fleet
                    .balancers
                    .insert(cluster, address);
                json(())
            }
            Request::Inspect => json(self.inspect().await),
            Request::Machine(command) => json(self.datacenter.lock().operate(command)?),
            Request::Fault(fault) => {
                let mut state = self.datacenter.lock();
                let done = state.suffer(fault)?;
                self.git.enforce(state.git.clone());
                json(done)
            }
        }
    }

    async fn enroll(&self, cluster: String, pace: Option<Pace>) -> Result<Enrolled, String> {
        let Register { vips, clusters } = &mut *self.register.lock().await;
        let (vip, git_url) = match clusters.get(&cluster) {
            Some(known) => known.clone(),
            None => {
                let url = self.git.repository(&cluster).await;
                let url = url.map_err(|error| format!("cannot create a repository: {error}"))?;
                let vip = vips.take(|vip| clusters.values().any(|(taken, _)| *taken == vip));
                let vip = vip.ok_or("the sandbox has no VIP left for another cluster")?;
                clusters.entry(cluster).or_insert((vip, url)).clone()
            }
        };
        if let Some(pace) = pace {
            self.datacenter.lock().fleet.pace = pace;
        }
        Ok(Enrolled {
            services: self.services.clone(),
            vip,
            git_url,
            charts: self.charts.clone(),
        })
    }

    async fn inspect(&self) -> Inspection {
        let register = self.register.lock().await;
        let clusters = register
            .clusters
            .iter()
            .map(|(name, (vip, url))| EnrolledCluster {
                name: name.clone(),
                vip: *vip,
                git_url: url.clone(),
            });
        Inspection::of(
            &self.datacenter.lock(),
            self.services.clone(),
            clusters.collect(),
        )
    }
}

fn json(reply: impl Serialize) -> Result<Value, String> {
    serde_json::to_value(reply).map_err(|error| error.to_string())
}

/// Gives the hypervisor its certificate, and writes down what its clients need.
fn publish_hypervisor(
    dir: &Path,
    address: Ipv4Addr,
    accounts: &Accounts,
) -> io::Result<(ServerConfig, ProxmoxAccess)> {
    let authority = Authority::generate("butler sandbox").map_err(io::Error::other)?;
    let tls = authority
        .server("hypervisor", [address])
        .and_then(|identity| identity.server_config(None))
        .map_err(io::Error::other)?;
    let endpoint = format!("https://{address}:{HYPERVISOR_PORT}");
    let access = ProxmoxAccess {
        endpoint: endpoint.parse().map_err(io::Error::other)?,
        ca_file: publish(dir, "proxmox-ca.pem", authority.certificate())?,
        token_file: publish(dir, "proxmox-token", &accounts.token)?,
        username: proxmox::USER.into(),
        password_file: publish(dir, "proxmox-password", &accounts.password)?,
    };
    Ok((tls, access))
}

fn publish(dir: &Path, name: &str, text: &str) -> io::Result<PathBuf> {
    let path = dir.join(name);
    write_private(&path, text.as_bytes()).map(|()| path)
}
