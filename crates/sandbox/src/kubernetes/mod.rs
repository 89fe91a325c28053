//! A real Kubernetes control plane, with stand-ins for everything that would run in a container.
//!
//! The stand-ins know only which machines are up and what the real API holds. Each is a loop that
//! mirrors some objects, decides by pure rules what a kubelet, kube-vip or Flux would do about
//! them, and writes that back.

mod api;
mod chart;
mod config;
mod control_plane;
mod flux;
mod gateway;
mod kube_vip;
mod kubelet;
mod manifests;
mod mirror;
mod objects;
mod witness;
mod world;

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use tokio::sync::watch;
use tokio::task::JoinSet;

pub use super::pki::Identity as CaPem;
pub use chart::write_charts;
pub use config::{ClusterConfig, Heartbeat, Member, Registered, StaticPod, System, TalosCni, Vip};
pub use manifests::render as bootstrap_manifests;

use super::moment;
use super::pki::PkiError;
use super::programs::Programs;
use control_plane::ControlPlane;
use mirror::Mirror;
use objects::Pod;
use world::{Members, World};

/// Why the control plane could not start or answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the cluster's certificates: {0}")]
    Pki(#[from] PkiError),
    #[error("cannot write the control plane's files: {0}")]
    Files(#[from] io::Error),
    #[error("cannot listen on {address}: {cause}")]
    Address {
        address: std::net::SocketAddrV4,
        cause: io::Error,
    },
    #[error("{program} did not start: {cause}")]
    Start {
        program: &'static str,
        cause: String,
    },
    #[error(transparent)]
    Api(#[from] api::ApiError),
    #[error("cannot take a snapshot of etcd: {0}")]
    Snapshot(tower::BoxError),
    #[error("cannot restore the snapshot: {0}")]
    Restore(String),
}

/// One etcd cluster and the Kubernetes on top of it. Dropping it ends both and discards the data.
pub struct Cluster {
    control_plane: Arc<ControlPlane>,
    members: watch::Sender<Members>,
    vip: watch::Receiver<Option<Vip>>,
    /// Set once the API is up.
    pods: Arc<OnceLock<Mirror<Pod>>>,
    _tasks: JoinSet<()>,
}

impl Cluster {
    /// Returns once etcd runs. The API follows by itself, as it does on Talos.
    pub async fn start(
        dir: &Path,
        programs: &Programs,
        config: ClusterConfig,
        snapshot: Option<&[u8]>,
    ) -> Result<Self, Error> {
        let control_plane = Arc::new(ControlPlane::prepare(dir, programs, config)?);
        if let Some(snapshot) = snapshot {
            control_plane.restore(snapshot).await?;
        }
        let etcd = control_plane.start_etcd().await?;

        let (members, members_seen) = watch::channel(Members::default());
        let (raise_vip, vip) = watch::channel(None);
        let pods = Arc::new(OnceLock::new());
        let mut tasks = JoinSet::new();
        tasks.spawn(etcd.keep_running());
        tasks.spawn(control_plane.clone().run_kubernetes());
        tasks.spawn(gateway::run(
            control_plane.clone(),
            members_seen.clone(),
            vip.clone(),
        ));
        tasks.spawn(run_stand_ins(
            control_plane.clone(),
            members_seen,
            raise_vip,
            pods.clone(),
        ));
        Ok(Self {
            control_plane,
            members,
            vip,
            pods,
            _tasks: tasks,
        })
    }

    /// Declares the nodes that are up right now. A node left out is down.
    pub fn set_members(&self, members: Vec<Member>) {
        world::publish(&self.members, members.into_iter().collect());
    }

    /// Follows the address that kube-vip has raised, if any.
    pub fn vip(&self) -> watch::Receiver<Option<Vip>> {
        self.vip.clone()
    }

    /// The ids of the containers that run in this boot of a node.
    pub fn containers_of(&self, boot_id: &str) -> Vec<String> {
        let pods = self
            .pods
            .get()
            .map(|it| it.clone().copy())
            .unwrap_or_default();
        let statuses = pods.iter().flat_map(|pod| &pod.status.container_statuses);
        let running = statuses
            .filter(|it| it.ready)
            .filter_map(|it| it.id_in(boot_id));
        running.map(str::to_owned).collect()
    }

    /// etcd's database followed by its SHA-256.
    pub async fn snapshot(&self) -> Result<Vec<u8>, Error> {
        self.control_plane.snapshot().await
    }
}

async fn run_stand_ins(
    control_plane: Arc<ControlPlane>,
    members: watch::Receiver<Members>,
    raise_vip: watch::Sender<Option<Vip>>,
    pods: Arc<OnceLock<Mirror<Pod>>>,
) {
    control_plane.api_ready().await;
    let (api, config) = (control_plane.api(), control_plane.config());
    moment::note("api-ready", &config.address.to_string());
    let nodes = Mirror::follow(api, kubelet::NODES);
    let world = World {
        api: api.clone(),
        members,
        pods: pods
            .get_or_init(|| Mirror::follow(api, "/api/v1/pods"))
            .clone(),
    };
    manifests::install(api, config).await;
    tokio::join!(
        witness::run(api, nodes.clone()),
        kubelet::run(world.clone(), nodes, raise_vip.subscribe(), config),
        kube_vip::run(world.clone(), raise_vip),
        flux::run(world, control_plane.programs(), control_plane.dir()),
    );
}
