//! Makes the next move in a cluster that has just been seen healthy. An update only lets nodes
//! change: the climb that follows upgrades and configures them, and is the gate before the next.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use futures::stream::{self, StreamExt, TryStreamExt};

use super::task::Task;
use super::{Engine, Error, Progress, Result, Run, retry};
use butler_model::{Direction, Node, NodeName, Role, StepKind};
use butler_plan::{self as plan, Move, Scope};
use butler_ports::{self as ports, PortError};
use butler_steps::{LOOKS_AT_ONCE, Talos, talos_on};

impl Engine {
    pub(super) async fn talos_on(&self, node: &Node) -> ports::Result<Talos> {
        let running = self.cx.ports.talos.system(node.into()).await?.version;
        Ok(talos_on(&self.cx, node, running).await?)
    }

    /// Whether the node would reboot to take the config that the file asks for.
    pub(super) async fn needs_reboot(&self, node: &Node) -> ports::Result<bool> {
        let config = (self.cx.machine_config(&self.cx.wanted(&node.name)?)).await?;
        (self.cx.ports.talos.needs_reboot(node.into(), &config)).await
    }
}

impl Run {
    /// Says whether the cluster has to be climbed again.
    pub(super) async fn make_a_move(&self) -> Result<bool> {
        let (cx, scope) = (self.cx(), self.scope.borrow().clone());
        let (upgradable, left) = match scope {
            Scope::Everything => self.compare_talos().await?,
            Scope::Mending { .. } => Default::default(),
        };
        let next = plan::next_move(&cx.spec, &cx.state(), &scope, &upgradable);
        let Some(next) = next else {
            left.iter()
                .for_each(|why| self.show(Progress::Warning(why)));
            return Ok(false);
        };
        // A request that lands late could take down a node that was seen to be up.
        if next != Move::Grow && self.wait_for_in_flight(Direction::Apply).await {
            return Ok(true);
        }
        match next {
            Move::Grow => {}
            Move::Remove(nodes) => {
                drop(try_join_all(nodes.iter().map(|it| self.drain_and_remove(it))).await?)
            }
            Move::Update(nodes) => self.begin_update(&nodes, &upgradable).await?,
            Move::UpdateKubeProxy => {
                self.ensure_all(&[StepKind::KubeProxy.id()], &self.configured_nodes())
                    .await?;
            }
        }
        Ok(true)
    }

    /// Comes before anything waits for Pods, some of which can run on no other node. A node whose
    /// drain was interrupted is drained anew if it is still due.
    pub(super) async fn uncordon(&self) -> Result<()> {
        let drains: Vec<_> = (self.cx().state().live_of(StepKind::Drain))
            .map(|(id, _)| id.clone())
            .collect();
        self.undo_all(&drains).await
    }

    /// A node whose gate failed has been uncordoned, and an edit since may reboot it once more.
    pub(super) async fn drain_again(&self, updating: &[NodeName]) -> Result<()> {
        let (nodes, mut drains) = (self.configured_nodes(), Vec::new());
        for node in nodes.iter().filter(|it| updating.contains(&it.name)) {
            let drain = StepKind::Drain.of(&node.name);
            let is_upgraded = async || {
                self.is_unrestricted()
                    && matches!(
                        self.engine.talos_on(node).await,
                        Ok(Talos::Upgradable { .. })
                    )
            };
            if !self.cx().state().is_done(&drain)
                && (is_upgraded().await || self.engine.needs_reboot(node).await == Ok(true))
            {
                drains.push(drain);
            }
        }
        if !drains.is_empty() {
            let health = self.engine.health().await;
            let working = health.nodes.iter().filter(|it| it.ready == Some(true));
            let working = Vec::from_iter(working.map(|it| StepKind::Drain.of(&it.name)));
            drains.retain(|it| working.contains(it));
        }
        self.ensure_all(&drains, &nodes).await
    }

    /// No gate passes while a node is broken, so one for which the file may have the cure cannot
    /// wait for its turn.
    pub(super) async fn update_broken_nodes(&self) -> Result<()> {
        let nodes = self.configured_nodes();
        for node in self.broken_and_due().await {
            let updating = BTreeSet::from_iter(self.cx().state().updating());
            let control_planes = || nodes.iter().filter(|it| it.role == Role::ControlPlane);
            let waits = control_planes().any(|it| it.name == node)
                && control_planes().any(|it| updating.contains(&it.name));
            if !(waits || updating.contains(&node)) {
                let update = Task::needed(&StepKind::Update.of(&node), &nodes)?;
                update.open(self).await?;
            }
        }
        Ok(())
    }

    /// Runs `work`, unless such a node turns up first. During an update it is left alone, since the
    /// new config may be what has broken it.
    pub(super) async fn unless_a_node_breaks<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let first_broken = async {
            loop {
                tokio::time::sleep(self.watch_interval()).await;
                let is_idle = || self.cx().state().updating().next().is_none();
                if is_idle()
                    && let Some(node) = self.broken_and_due().await.first().filter(|_| is_idle())
                {
                    return format!("{node} is broken, and the file has another config for it");
                }
            }
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            detail = first_broken => Err(Error::Drift(detail)),
        }
    }

    async fn broken_and_due(&self) -> Vec<NodeName> {
        let cx = self.cx();
        let mut due = cx.spec.node_diff(&cx.state()).kept;
        due.retain(|it| self.is_unrestricted() && cx.state().has_joined(&it.name));
        due.retain(|it| plan::lacks_config(&cx.spec, &cx.state(), it));
        if due.is_empty() {
            return Vec::new();
        }
        let broken = self.engine.broken_nodes().await;
        let names = due.into_iter().map(|it| it.name);
        names.filter(|name| broken.contains(name)).collect()
    }

    async fn begin_update(
        &self,
        names: &[NodeName],
        upgradable: &BTreeSet<NodeName>,
    ) -> Result<()> {
        let (cx, nodes) = (self.cx(), self.configured_nodes());
        let begin = async |node: &Node| {
            let is_upgraded = upgradable.contains(&node.name);
            let is_new_release = is_upgraded
                || (cx.wanted(&node.name))
                    .is_ok_and(|it| plan::lacks_kubernetes(&cx.spec, &cx.state(), &it));
            if node.role == Role::ControlPlane && is_new_release && !self.is_backed_up.get() {
                self.back_up().await?;
                self.is_backed_up.set(true);
            }
            if is_upgraded
                || self
                    .ask(node, async || self.engine.needs_reboot(node).await)
                    .await?
            {
                self.ensure_all(&[StepKind::Drain.of(&node.name)], &nodes)
                    .await?;
            }
            Ok::<_, Error>(())
        };
        let batch = nodes.iter().filter(|node| names.contains(&node.name));
        try_join_all(batch.map(begin)).await?;
        for name in names {
            Task::needed(&StepKind::Update.of(name), &nodes)?
                .open(self)
                .await?;
        }
        Ok(())
    }

    /// The nodes that are to get the file's Talos, and why others that lack it are not.
    async fn compare_talos(&self) -> Result<(BTreeSet<NodeName>, Vec<String>)> {
        let kept = self.cx().spec.node_diff(&self.cx().state()).kept;
        let kept = BTreeSet::from_iter(kept.into_iter().map(|node| node.name));
        let nodes = self
            .configured_nodes()
            .into_iter()
            .filter(|it| kept.contains(&it.name));
        let compare = async |node: Node| {
            let talos = self
                .ask(&node, async || self.engine.talos_on(&node).await)
                .await?;
            Ok::<_, Error>((node.name, talos))
        };
        let mut findings = stream::iter(nodes).map(compare).buffered(LOOKS_AT_ONCE);
        let (mut upgradable, mut left) = (BTreeSet::new(), Vec::new());
        while let Some((name, talos)) = findings.try_next().await? {
            match talos {
                Talos::Current => {}
                Talos::Upgradable { .. } => _ = upgradable.insert(name),
                Talos::Left(why) => left.push(why),
            }
        }
        Ok((upgradable, left))
    }

    /// Asks a node that has just been seen up. If it has gone down since, the climb deals with that.
    async fn ask<T>(&self, node: &Node, question: impl AsyncFn() -> ports::Result<T>) -> Result<T> {
        let answer = retry::within(self.cx().spec.timeouts.settle.0, question).await;
        answer.map_err(|error| match error {
            PortError::Refused { cause, hint } => {
                let step = StepKind::Update.of(&node.name);
                Error::Refused { step, cause, hint }
            }
            silence => Error::Drift(format!("{}: {silence}", node.name)),
        })
    }
}
