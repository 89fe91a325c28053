//! Takes a node out of the cluster: drain, retire, leave etcd, delete. Until it is retired a change
//! of mind costs nothing. From then on every run sees it off before doing anything else.

use futures::future::{join_all, try_join_all};

use super::survey::TIMEOUT;
use super::task::Task;
use super::{Engine, Error, Result, Run, retry};
use butler_model::{Claim, Direction, Event, Node, NodeName, Note, Phase, Role, StepKind, kind};
use butler_ports::{MachineStatus, NodeStatus, PortError};
use butler_spec::{CniName, Misfit, Outgoing};
use butler_steps::Membership;

impl Engine {
    /// What removing the node does to its machine.
    pub fn fate_of(&self, node: &NodeName) -> &'static str {
        match self.cx.state().inventory_host(node) {
            Some(_) => "wiped and handed back",
            None if self.cx.state().is_adopted(node) => {
                "wiped if it answers, and left for you to delete"
            }
            None => "deleted with its disks",
        }
    }

    /// Fails for a borrowed machine that is silent. Once retired, it would hold up every run until
    /// it had been wiped.
    pub async fn check_wipeable(&self, name: &NodeName) -> Result<()> {
        let node = self
            .cx
            .state()
            .nodes()
            .into_iter()
            .find(|it| it.name == *name);
        let needs_wipe = self.cx.state().inventory_host(name).is_some()
            && self.cx.state().live(&StepKind::Config.of(name)).is_some();
        match node.filter(|_| needs_wipe) {
            Some(node) if matches!(self.cx.status(&node).await, Ok(NodeStatus::Silent)) => {
                Err(Error::Refused {
                    step: StepKind::Machine.of(name),
                    cause: "it does not answer, and only Talos can wipe a borrowed machine".into(),
                    hint: "get it to answer. If it is dead, take it out of the inventory and run \
                           `butler up`, which gives it up unwiped and adds a successor"
                        .into(),
                })
            }
            _ => Ok(()),
        }
    }

    /// Fails if etcd cannot do without the node right now. Changes nothing.
    pub async fn check_dispensable(&self, node: &NodeName) -> Result<()> {
        let is_member = {
            let state = self.cx.state();
            let machine = state.intent::<kind::Machine>(Some(node));
            machine.is_some_and(|it| it.claim.role == Role::ControlPlane)
                && state.may_have_joined(node)
        };
        if !is_member {
            return Ok(());
        }
        let objection = match Membership::observe(&self.cx).await {
            Ok(etcd) => etcd.objection_to_removing(node),
            Err(error) => Some(error.to_string()),
        };
        objection.map_or(Ok(()), |cause| {
            Err(Error::NoQuorum {
                node: node.clone(),
                cause,
            })
        })
    }
}

impl Run {
    /// Gives these nodes successors. Calling this gives consent to the deletion of their machines.
    pub async fn replace(&self, nodes: &[NodeName], reason: &str) -> Result<()> {
        let pass = async || {
            self.see_off_retired(true).await?;
            for node in nodes {
                self.remove(node, reason).await?;
            }
            Ok(())
        };
        self.despite_drift(pass).await?;
        self.go_forward().await
    }

    /// Removes what a climb would only wait for, or build in vain.
    pub(super) async fn clear_the_way(&self) -> Result<()> {
        self.forget_wiped_outgoing().await?;
        self.see_off_retired(true).await?;
        if !self.is_unrestricted() {
            return Ok(());
        }
        let outgoing = self.cx().spec.node_diff(&self.cx().state()).outgoing;
        let (inside, outside): (Vec<_>, Vec<_>) =
            (outgoing.into_iter()).partition(|it| self.cx().state().may_have_joined(&it.node));
        self.discard(&outside).await?;
        if inside.is_empty() || self.cx().state().phase() < Phase::Bootstrapped {
            return Ok(());
        }
        let names = Vec::from_iter(inside.iter().map(|it| &it.node));
        self.rouse_control_planes(|node| !names.contains(&node))
            .await?;
        let at_work = join_all(names.iter().map(|node| self.is_at_work(node))).await;
        let broken = self.engine.broken_nodes().await;
        let is_idle = |(it, works): &(&Outgoing, bool)| !works || broken.contains(&it.node);
        for (outgoing, _) in inside.iter().zip(at_work).filter(is_idle) {
            if self.needs_endpoint_to_be_wiped(outgoing) {
                continue;
            }
            // If etcd needs it after all, it goes once the climb has brought it back.
            if self.has_api().await && self.engine.check_dispensable(&outgoing.node).await.is_ok() {
                self.drain_and_remove(outgoing).await?;
            }
        }
        Ok(())
    }

    /// A borrowed worker is silent until the endpoint is up, so it goes after the climb.
    fn needs_endpoint_to_be_wiped(&self, Outgoing { node, role, .. }: &Outgoing) -> bool {
        let (cx, state) = (self.cx(), self.cx().state());
        let is_half_raised = [StepKind::KubeVip, StepKind::Endpoint]
            .map(StepKind::id)
            .iter()
            .any(|id| state.live(id).is_some() && !state.is_done(id));
        let is_listed = state
            .inventory_host(node)
            .is_some_and(|it| cx.spec.host(it).is_some());
        *role == Role::Worker && is_listed && is_half_raised
    }

    /// A node that is to go gets no new config. If it has been wiped, it is out of the cluster.
    async fn forget_wiped_outgoing(&self) -> Result<()> {
        let cx = self.cx();
        let mut nodes = self.configured_nodes();
        nodes.retain(|node| cx.spec.removes(&cx.state(), &node.name));
        // One whose config is on its way to it looks wiped too.
        if (nodes.iter()).any(|it| !cx.state().is_done(&StepKind::Config.of(&it.name))) {
            self.wait_for_in_flight(Direction::Apply).await;
        }
        for node in nodes {
            if let Ok(NodeStatus::Maintenance { .. }) = cx.status(&node).await {
                self.abandon(&StepKind::Config.of(&node.name), "it has been wiped")
                    .await?;
            }
        }
        Ok(())
    }

    pub(super) async fn drain_and_remove(&self, outgoing: &Outgoing) -> Result<()> {
        self.remove(&outgoing.node, &format!("it {}", outgoing.misfit))
            .await
    }

    pub(super) async fn remove_lost(&self, node: &NodeName) -> Result<()> {
        self.await_dispensable(node).await?;
        self.retire(node, "its machine has disappeared").await?;
        self.finalize_removal(node, true).await
    }

    async fn remove(&self, node: &NodeName, reason: &str) -> Result<()> {
        if self.claim(node).is_none() {
            return Ok(());
        }
        if self.cx().state().may_have_joined(node) {
            self.await_dispensable(node).await?;
            self.ensure_all(&[StepKind::Drain.of(node)], &self.configured_nodes())
                .await?;
            self.await_dispensable(node).await?;
        }
        self.retire(node, reason).await?;
        self.finalize_removal(node, true).await
    }

    /// Deletes machines that never were in the cluster. One that is only to be made anew keeps its
    /// name.
    async fn discard(&self, outgoing: &[Outgoing]) -> Result<()> {
        for Outgoing { node, misfit, .. } in outgoing {
            let existed = self
                .cx()
                .state()
                .evidence::<kind::Machine>(Some(node))
                .is_some();
            if existed && *misfit == Misfit::Surplus {
                self.retire(node, &format!("it {misfit}")).await?;
            }
        }
        self.give_up_machines(&Vec::from_iter(outgoing.iter().map(|it| it.node.clone())))
            .await
    }

    async fn give_up_machines(&self, nodes: &[NodeName]) -> Result<()> {
        self.undo_all(&Vec::from_iter(
            nodes.iter().map(|node| StepKind::Machine.of(node)),
        ))
        .await
    }

    async fn retire(&self, node: &NodeName, reason: &str) -> Result<()> {
        if self.cx().state().is_retired(node) {
            return Ok(());
        }
        let (node, reason) = (node.clone(), Note::new(reason));
        self.record(Event::NodeRetired { node, reason }).await
    }

    /// Without `keeps_etcd`, a control plane that is still a member stays, to be wiped with the rest.
    pub(super) async fn see_off_retired(&self, keeps_etcd: bool) -> Result<()> {
        let retired: Vec<_> = {
            let state = self.cx().state();
            let nodes = state.machines().map(|it| it.claim.node.clone());
            nodes.filter(|node| state.is_retired(node)).collect()
        };
        for node in &retired {
            self.finalize_removal(node, keeps_etcd).await?;
        }
        Ok(())
    }

    async fn finalize_removal(&self, node: &NodeName, keeps_etcd: bool) -> Result<()> {
        let exit = StepKind::EtcdExit.of(node);
        let may_be_member = self
            .claim(node)
            .is_some_and(|it| it.role == Role::ControlPlane)
            && self.cx().state().may_have_joined(node)
            && !self.cx().state().is_done(&exit);
        if may_be_member {
            if !keeps_etcd || self.cx().state().phase() < Phase::Bootstrapped {
                return Ok(());
            }
            self.rouse_control_planes(|other| other != node).await?;
            if self.engine.check_dispensable(node).await.is_err() {
                self.rouse_control_planes(|_| true).await?;
            }
            let nodes = self.configured_nodes();
            let has_ovn = self.cx().spec.network.cni.name == CniName::KubeOvn
                && self.cx().state().evidence::<kind::Cni>(None).is_some();
            let ovn_exit = has_ovn.then(|| StepKind::OvnExit.of(node));
            let members = self.remaining_control_planes().await;
            for step in ovn_exit.into_iter().chain([exit]) {
                let (names, steps) = (members.iter().map(|it| it.name.clone()).collect(), [step]);
                (self.watching_only(names, &members, self.ensure_all(&steps, &nodes))).await?;
            }
        }
        self.give_up_machines(std::slice::from_ref(node)).await
    }

    /// Those that may have joined, and whose machines still exist.
    async fn remaining_control_planes(&self) -> Vec<Node> {
        let (mut remaining, nodes) = (Vec::new(), self.cx().state().control_planes());
        for node in nodes {
            let has_joined = self.cx().state().may_have_joined(&node.name);
            if let Some(claim) = self.claim(&node.name).filter(|_| has_joined)
                && self.engine.is_absent(&claim).await == Ok(false)
            {
                remaining.push(node);
            }
        }
        remaining
    }

    /// Gives the others the time that a reboot takes.
    async fn await_dispensable(&self, node: &NodeName) -> Result<()> {
        self.rouse_control_planes(|other| other != node).await?;
        let check = async || match self.engine.check_dispensable(node).await {
            Err(Error::NoQuorum { cause, .. }) => Err(PortError::Unavailable(cause)),
            _ => Ok(()),
        };
        let outcome = retry::within(self.cx().spec.timeouts.silence.0, check).await;
        outcome.map_err(|error| Error::NoQuorum {
            node: node.clone(),
            cause: error.to_string(),
        })
    }

    /// Switches on those that still exist, and finds their addresses.
    async fn rouse_control_planes(&self, is_chosen: impl Fn(&NodeName) -> bool) -> Result<()> {
        let rouse = async |node: NodeName| {
            let Some(claim) = self
                .claim(&node)
                .filter(|_| self.cx().state().may_have_joined(&node))
            else {
                return Ok(());
            };
            let observe = async || self.cx().ports.provider.observe(&claim).await;
            if let MachineStatus::On | MachineStatus::Off = retry::within(TIMEOUT, observe).await? {
                for kind in [StepKind::Machine, StepKind::Address] {
                    Task::needed(&kind.of(&node), &[])?.ensure(self).await?;
                }
            }
            Ok::<_, Error>(())
        };
        let names = self
            .cx()
            .state()
            .control_planes()
            .into_iter()
            .map(|it| it.name);
        try_join_all(names.filter(is_chosen).map(rouse))
            .await
            .map(drop)
    }

    async fn is_at_work(&self, name: &NodeName) -> bool {
        let node = self
            .claim(name)
            .and_then(|claim| self.cx().state().node(&claim));
        let Some(node) = node.filter(|_| self.cx().state().has_joined(name)) else {
            return false;
        };
        matches!(
            self.cx().status(&node).await,
            Ok(NodeStatus::Ours { .. }) | Err(_)
        )
    }

    async fn has_api(&self) -> bool {
        let Ok(api) = Task::needed(&StepKind::Api.id(), &self.configured_nodes()) else {
            return false;
        };
        api.inspect(self.cx()).await.is_ok_and(|it| it.holds())
    }

    pub(super) fn claim(&self, node: &NodeName) -> Option<Claim> {
        Some(
            self.cx()
                .state()
                .intent::<kind::Machine>(Some(node))?
                .claim
                .clone(),
        )
    }
}
