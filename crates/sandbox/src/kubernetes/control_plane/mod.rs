//! The real etcd, API server, controller manager and scheduler of one cluster.

mod files;
mod flags;
mod process;
mod snapshot;

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep};
use tokio_rustls::TlsConnector;

use super::Error;
use super::api::{self, Api};
use super::config::ClusterConfig;
use crate::pki::Authority;
use crate::programs::Programs;
use butler_os::fs;
use process::Process;

pub const API_PORT: u16 = 6443;
const ETCD_PORT: u16 = 2379;
const ETCD_PEER_PORT: u16 = 2380;

const POLL: Duration = Duration::from_millis(50);
const VACATE_LIMIT: Duration = Duration::from_secs(5);
const ETCD_START_LIMIT: Duration = Duration::from_secs(60);

pub struct ControlPlane {
    config: ClusterConfig,
    programs: Programs,
    /// Shared with the processes, so that it goes only after they have been killed.
    dir: Arc<TempDir>,
    authority: Authority,
    tls: TlsConnector,
    api: Api,
    etcd_tls: ClientConfig,
}

impl ControlPlane {
    /// Writes certificates and configuration to a fresh directory under `parent`.
    pub fn prepare(
        parent: &Path,
        programs: &Programs,
        config: ClusterConfig,
    ) -> Result<Self, Error> {
        fs::create_private_dir(parent)?;
        let dir = TempDir::with_prefix_in("kubernetes-", std::path::absolute(parent)?)?;
        let authority = Authority::load(&config.kubernetes_ca)?;
        let etcd_authority = Authority::load(&config.etcd_ca)?;
        files::write_all(dir.path(), &config, &authority, &etcd_authority)?;

        let tls = api::administrator(&authority)?;
        Ok(Self {
            api: Api::new(SocketAddrV4::new(config.address, API_PORT), tls.clone())?,
            etcd_tls: api::administrator(&etcd_authority)?,
            tls: Arc::new(tls).into(),
            dir: Arc::new(dir),
            programs: programs.clone(),
            authority,
            config,
        })
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    pub fn config(&self) -> &ClusterConfig {
        &self.config
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn programs(&self) -> &Programs {
        &self.programs
    }

    /// Makes etcd's data from a snapshot, before etcd starts.
    pub async fn restore(&self, snapshot: &[u8]) -> Result<(), Error> {
        tokio::fs::write(self.dir().join(flags::SNAPSHOT), snapshot).await?;
        let etcdctl = self.process("etcdctl", &self.programs.etcdctl, flags::restore);
        etcdctl.finish().await.map_err(Error::Restore)
    }

    pub async fn start_etcd(&self) -> Result<Process, Error> {
        for port in [ETCD_PORT, ETCD_PEER_PORT, API_PORT] {
            vacated(self.at(port)).await?;
        }
        let mut etcd = self.process("etcd", &self.programs.etcd, flags::etcd);
        let client = Api::new(self.at(ETCD_PORT), self.etcd_tls.clone())?;
        let healthy = async {
            while !client.is_healthy("/health").await {
                sleep(POLL).await;
            }
        };
        etcd.start(healthy, ETCD_START_LIMIT).await?;
        Ok(etcd)
    }

    /// Runs the API server, and once it is ready the programs that need it.
    pub async fn run_kubernetes(self: Arc<Self>) {
        let Programs {
            kube_apiserver,
            kube_controller_manager,
            kube_scheduler,
            ..
        } = &self.programs;
        let run = |name, program, flags| self.process(name, program, flags).keep_running();
        let controllers = async {
            self.api_ready().await;
            tokio::join!(
                run(
                    "kube-controller-manager",
                    kube_controller_manager,
                    flags::controller_manager,
                ),
                run("kube-scheduler", kube_scheduler, flags::scheduler),
            )
        };
        tokio::join!(
            run("kube-apiserver", kube_apiserver, flags::api_server),
            controllers,
        );
    }

    pub async fn api_ready(&self) {
        while !self.api.is_healthy("/readyz").await {
            sleep(2 * POLL).await;
        }
    }

    /// Reissues the API server's certificate to cover `addresses`. The server notices by itself.
    pub fn certify(&self, addresses: &BTreeSet<Ipv4Addr>) -> Result<(), Error> {
        files::write_serving_certificate(self.dir(), &self.config, &self.authority, addresses)
    }

    pub async fn presents_certificate_for(&self, address: Ipv4Addr) -> bool {
        match TcpStream::connect(self.at(API_PORT)).await {
            Ok(stream) => self.tls.connect(address.into(), stream).await.is_ok(),
            Err(_) => false,
        }
    }

    /// etcd's database followed by its SHA-256.
    pub async fn snapshot(&self) -> Result<Vec<u8>, Error> {
        let taken = snapshot::take(self.at(ETCD_PORT), self.etcd_tls.clone()).await;
        taken.map_err(Error::Snapshot)
    }

    fn at(&self, port: u16) -> SocketAddrV4 {
        SocketAddrV4::new(self.config.address, port)
    }

    fn process(&self, name: &'static str, program: &Path, flags: flags::Builder) -> Process {
        Process::new(name, program, flags(&self.config), self.dir.clone())
    }
}

/// Waits out the processes of a cluster that was at this address a moment ago.
async fn vacated(address: SocketAddrV4) -> Result<(), Error> {
    let refuse = |cause| Err(Error::Address { address, cause });
    if !address.ip().is_loopback() {
        return refuse(io::Error::other("the sandbox binds only 127.0.0.0/8"));
    }
    let deadline = Instant::now() + VACATE_LIMIT;
    while let Err(cause) = TcpListener::bind(address).await {
        if Instant::now() > deadline {
            return refuse(cause);
        }
        sleep(POLL).await;
    }
    Ok(())
}
