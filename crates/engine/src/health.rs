//! How a cluster is right now, from one look that changes nothing and is bounded in time.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use serde::{Serialize, Serializer};
use tokio::time::timeout;

use super::Engine;
use super::survey::TIMEOUT;
use butler_manifests::{endpoint, flux};
use butler_model::{Claim, Node, NodeName, Phase, Role, State};
use butler_ports::{self as ports, EtcdMember, Kube, NodeStatus, RuntimeStatus, Talos};
use butler_spec::{CniName, Spec, Version};
use butler_steps::{Cni, GIT_REPOSITORY, KUSTOMIZATION, NODE, Object, Server, identify};

/// The least time that a node gets for further questions, once it has answered the first.
const FOLLOW_UP: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// One for each machine in the journal, control planes first.
    pub nodes: Vec<NodeHealth>,
    /// The Kubernetes API is ready on some control plane, and has listed the Nodes.
    pub api: bool,
    /// The API is ready at the VIP or the load balancer.
    pub endpoint: bool,
    /// `None` when no member answers with a leader, as happens without quorum.
    pub etcd: Option<EtcdHealth>,
    /// The control planes that have the VIP on a link. More than one is a fault.
    pub vip_holders: Vec<NodeName>,
    /// `None` when the API does not say.
    pub cni: Option<CniHealth>,
    /// `None` when the API does not say, or Flux follows nothing.
    pub flux: Option<FluxHealth>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NodeHealth {
    pub name: NodeName,
    pub role: Role,
    /// Its Talos API answers as this very machine, configured or not.
    pub answers: bool,
    /// It answers, and has no config.
    pub maintenance: bool,
    pub talos: Option<Version>,
    pub kubelet: Option<Version>,
    /// `None` when it has no Node, or no API answers.
    pub ready: Option<bool>,
    /// When `ready` last changed.
    pub since: Option<Timestamp>,
    pub cordoned: bool,
    /// Talos' services that are failing or, once it has a Node, that are not up.
    pub services: Vec<String>,
    /// Its kubelet or its etcd is among those that fail.
    #[serde(skip)]
    is_broken: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct EtcdHealth {
    pub voters: Vec<MemberHealth>,
    pub learners: Vec<MemberHealth>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct MemberHealth {
    #[serde(serialize_with = "in_hex")]
    pub id: u64,
    pub name: NodeName,
    /// Its own etcd answers with a leader, which that of a learner never does.
    pub running: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CniHealth {
    pub name: CniName,
    /// How many DaemonSets and Deployments the release has: none, unless it is installed.
    pub workloads: usize,
    /// What each of those that are not rolled out lacks.
    pub waiting: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FluxHealth {
    /// The commit that it last applied.
    pub revision: Option<String>,
    pub ready: bool,
    /// Why it is not ready.
    pub message: Option<String>,
}

/// All that it takes to look at a cluster's health.
pub struct Examiner<'a> {
    pub talos: &'a dyn Talos,
    pub kube: &'a dyn Kube,
    /// How long an address has to answer at all. With nothing there, the look takes no longer.
    pub time_limit: Duration,
}

/// What one node has said of itself.
#[derive(Default)]
struct Testimony {
    answers: bool,
    maintenance: bool,
    talos: Option<Version>,
    runtime: Option<RuntimeStatus>,
    /// Its address, if the Kubernetes API is ready there.
    api: Option<Ipv4Addr>,
    members: Option<Vec<EtcdMember>>,
    addresses: Vec<Ipv4Addr>,
}

type Testimonies = BTreeMap<NodeName, Testimony>;

impl Engine {
    pub async fn health(&self) -> Health {
        let examiner = Examiner {
            talos: self.cx.ports.talos.as_ref(),
            kube: self.cx.ports.kube.as_ref(),
            time_limit: TIMEOUT,
        };
        let state = self.cx.state().clone();
        examiner.examine(&self.cx.spec, &state).await
    }

    /// The nodes whose kubelet or etcd is failing, and those that answer and have not been Ready for
    /// longer than a reboot takes, though the cluster has its network.
    pub(super) async fn broken_nodes(&self) -> BTreeSet<NodeName> {
        if self.cx.state().phase() < Phase::Networked {
            return BTreeSet::new();
        }
        let Health { nodes, cni, .. } = self.health().await;
        let has_network = cni.is_some_and(|it| it.is_installed());
        let (now, silence) = (self.cx.ports.clock.now(), self.cx.spec.timeouts.silence.0);
        let is_old =
            |time| Duration::try_from(now.duration_since(time)).is_ok_and(|it| it > silence);
        let stays_unready = |it: &NodeHealth| {
            has_network
                && it.answers
                && !it.maintenance
                && it.ready == Some(false)
                && it.since.is_some_and(is_old)
        };
        let broken = (nodes.into_iter()).filter(|it| it.is_broken || stays_unready(it));
        broken.map(|it| it.name).collect()
    }
}

impl Examiner<'_> {
    pub async fn examine(&self, spec: &Spec, state: &State) -> Health {
        let nodes = state.nodes();
        let hear = async |node: &Node| (node.name.clone(), self.hear(node).await);
        let endpoint = endpoint::host(spec, state).filter(|_| state.has_etcd());
        let (heard, endpoint) = tokio::join!(join_all(nodes.iter().map(hear)), async {
            within(self.time_limit, self.kube.ready_at(&endpoint?)).await
        },);
        let heard = Testimonies::from_iter(heard);

        let kube = self.kube;
        let address = heard.values().find_map(|it| it.api);
        let server = address.map(|address| Server { kube, address });
        let (objects, cni, flux) = tokio::join!(
            async { self.ask(server?.list(&[NODE], None, "")).await },
            async { self.cni(server?, spec.network.cni.name).await },
            async { self.flux(server?).await },
        );
        let by_name: BTreeMap<_, _> = (objects.iter().flatten())
            .map(|object| (object.id.name.as_str(), object))
            .collect();
        let mut nodes: Vec<_> = (state.machines().map(|machine| &machine.claim))
            .map(|claim| {
                let object = by_name.get(claim.node.as_str()).copied();
                NodeHealth::of(claim, heard.get(&claim.node), object)
            })
            .collect();
        nodes.sort_by_cached_key(|node| (node.role, node.name.sort_key()));
        let vip = spec.network.endpoint.vip();
        let has_vip = |it: &Testimony| vip.is_some_and(|vip| it.addresses.contains(&vip));
        Health {
            nodes,
            api: objects.is_some(),
            endpoint: endpoint.is_some(),
            etcd: EtcdHealth::of(&heard),
            vip_holders: (heard.iter().filter(|(_, it)| has_vip(it)))
                .map(|(name, _)| name.clone())
                .collect(),
            cni,
            flux,
        }
    }

    async fn hear(&self, node: &Node) -> Testimony {
        let is_control_plane = node.role == Role::ControlPlane;
        let (status, serves) = tokio::join!(
            within(self.time_limit, identify(self.talos, node.into())),
            async { is_control_plane && self.is_ready(node.address).await },
        );
        let mut said = Testimony {
            api: serves.then_some(node.address),
            ..Testimony::default()
        };
        match status {
            None | Some(NodeStatus::Silent) => {}
            Some(NodeStatus::Maintenance { .. }) => {
                (said.answers, said.maintenance) = (true, true);
            }
            Some(NodeStatus::Ours { .. }) => {
                let (system, runtime, members, addresses) = tokio::join!(
                    self.ask(self.talos.system(node.into())),
                    self.ask(self.talos.runtime_status(node.into())),
                    self.ask_if(is_control_plane, self.talos.etcd_members(node.into())),
                    self.ask_if(is_control_plane, self.talos.addresses(node.into())),
                );
                said.answers = true;
                said.talos = system.map(|it| it.version);
                said.runtime = runtime;
                said.members = members.filter(|members| !members.is_empty());
                said.addresses = addresses.unwrap_or_default();
            }
            // Another machine has the address, so the API there is not ours either.
            Some(NodeStatus::Foreign) => said.api = None,
        }
        said
    }

    async fn cni(&self, server: Server<'_>, name: CniName) -> Option<CniHealth> {
        let workloads = self.ask(Cni::workloads(server, name)).await?;
        Some(CniHealth {
            name,
            workloads: workloads.len(),
            waiting: workloads.iter().filter_map(Object::rollout_gap).collect(),
        })
    }

    async fn flux(&self, server: Server<'_>) -> Option<FluxHealth> {
        let [source, sync] =
            [GIT_REPOSITORY, KUSTOMIZATION].map(|kind| kind.within(flux::NAME, flux::NAME));
        let both = async { tokio::try_join!(server.get(source), server.get(sync)) };
        let (source, sync) = self.ask(both).await?;
        let sync = sync?;
        let message = match &source {
            Some(source) => source.unmet("Ready").or(sync.unmet("Ready")),
            None => Some("its GitRepository is missing"),
        };
        let revision = sync.text("/status/lastAppliedRevision");
        Some(FluxHealth {
            revision: revision.and_then(|it| Some(it.rsplit_once(':')?.1.to_owned())),
            ready: message.is_none(),
            message: message.map(str::to_owned),
        })
    }

    async fn is_ready(&self, server: Ipv4Addr) -> bool {
        (within(self.time_limit, self.kube.ready(server)).await).is_some()
    }

    async fn ask_if<T>(
        &self,
        applies: bool,
        call: impl Future<Output = ports::Result<T>>,
    ) -> Option<T> {
        if applies { self.ask(call).await } else { None }
    }

    async fn ask<T, E: std::fmt::Display>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Option<T> {
        within(self.time_limit.max(FOLLOW_UP), call).await
    }
}

async fn within<T, E: std::fmt::Display>(
    limit: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Option<T> {
    let answer = timeout(limit, call).await.ok()?;
    (answer.inspect_err(|error| tracing::debug!(%error, "no answer"))).ok()
}

impl CniHealth {
    /// One that the user brings is taken on trust.
    pub fn is_installed(&self) -> bool {
        self.workloads > 0 || self.name == CniName::None
    }
}

impl NodeHealth {
    fn of(claim: &Claim, said: Option<&Testimony>, object: Option<&Object>) -> Self {
        let condition = object.and_then(|it| it.condition("Ready"));
        let kubelet = object.and_then(|it| it.text("/status/nodeInfo/kubeletVersion"));
        let runtime = said.and_then(|it| it.runtime.as_ref());
        let services = runtime.into_iter().flat_map(RuntimeStatus::not_up);
        Self {
            services: (services.filter(|it| object.is_some() || it.is_failing()))
                .map(ToString::to_string)
                .collect(),
            is_broken: runtime.is_some_and(RuntimeStatus::is_broken),
            name: claim.node.clone(),
            role: claim.role,
            answers: said.is_some_and(|it| it.answers),
            maintenance: said.is_some_and(|it| it.maintenance),
            talos: said.and_then(|it| it.talos),
            kubelet: kubelet.and_then(|it| it.split(['-', '+']).next()?.parse().ok()),
            ready: object.map(|it| it.unmet("Ready").is_none()),
            since: condition.and_then(|it| it["lastTransitionTime"].as_str()?.parse().ok()),
            cordoned: object.is_some_and(|it| it.body["spec"]["unschedulable"] == true),
        }
    }
}

impl EtcdHealth {
    fn of(heard: &Testimonies) -> Option<Self> {
        let members = heard.values().find_map(|it| it.members.as_ref())?;
        let those = |learner: bool| {
            let health = |member: &EtcdMember| {
                let name = NodeName::from(member.hostname.as_str());
                // A node that has founded an etcd of its own does not run this member.
                let own_view = heard.get(&name).and_then(|it| it.members.as_ref());
                MemberHealth {
                    id: member.id,
                    running: own_view.is_some_and(|all| all.iter().any(|it| it.id == member.id)),
                    name,
                }
            };
            let chosen = members.iter().filter(|member| member.learner == learner);
            let mut chosen: Vec<_> = chosen.map(health).collect();
            chosen.sort_by_cached_key(|member| member.name.sort_key());
            chosen
        };
        Some(Self {
            voters: those(false),
            learners: those(true),
        })
    }
}

/// As talosctl prints a member's id, which is too large for a number in JSON.
fn in_hex<S: Serializer>(id: &u64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{id:016x}"))
}
