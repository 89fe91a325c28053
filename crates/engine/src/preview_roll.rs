//! What a preview adds for a cluster that is at work: upgrades, reboots and unfinished moves.

use futures::future::join_all;

use super::{Change, Effect, Engine};
use butler_model::{Node, Status, StepKind, kind};
use butler_plan as plan;
use butler_steps::Talos;

impl Engine {
    pub(super) fn unfinished_upkeep(&self) -> Vec<Change> {
        let state = self.cx.state();
        let retired =
            (state.machines().map(|it| &it.claim.node)).filter(|node| state.is_retired(node));
        let removal = |node| {
            Effect::Remove
                .on(&StepKind::Machine.of(node))
                .because("its removal was interrupted")
        };
        let cordoned = state
            .live_of(StepKind::Drain)
            .filter(|(id, _)| id.node().is_some_and(|it| !state.is_retired(&it)));
        let ungated = state
            .live_of(StepKind::Update)
            .filter(|(_, it)| it.status != Status::Done);
        (retired.map(removal))
            .chain(
                cordoned
                    .map(|(id, _)| Effect::Change.on(id).because("butler has left it cordoned")),
            )
            .chain(ungated.map(|(id, _)| {
                Effect::Change
                    .on(id)
                    .because("it has yet to be seen healthy")
            }))
            .collect()
    }

    pub(super) async fn add_roll(&self, changes: &mut Vec<Change>) {
        let (spec, nodes) = (&self.cx.spec, self.cx.state().nodes());
        let kept = spec.node_diff(&self.cx.state()).kept;
        let at_work = |it: &butler_spec::Node<'_>| {
            nodes
                .iter()
                .find(|node| node.name == it.name && self.cx.state().has_joined(&it.name))
        };
        let nodes: Vec<_> = kept.iter().filter_map(at_work).collect();
        let upgrades = join_all(nodes.iter().map(|node| self.upgrade_of(node))).await;

        let is_config =
            |it: &&mut Change| (it.step.kind, it.action) == (StepKind::Config, Effect::Change);
        let mark = async |change: &mut Change| {
            if let Some(node) = nodes
                .iter()
                .find(|it| change.step.node().as_ref() == Some(&it.name))
            {
                change.reboot = self.needs_reboot(node).await.unwrap_or(false);
            }
        };
        join_all(changes.iter_mut().filter(is_config).map(mark)).await;
        self.add_later_kubelets(changes, &nodes);
        changes.extend(upgrades.into_iter().flatten());

        let wanted = spec.kubernetes.version;
        let is_upgrade = kept
            .iter()
            .any(|it| plan::lacks_kubernetes(spec, &self.cx.state(), it));
        if is_upgrade || plan::lags_kube_proxy(&self.cx.state(), wanted) {
            changes.push(
                Effect::Change
                    .on(&StepKind::KubeProxy.id())
                    .because(format!("to {wanted}")),
            );
        }
    }

    /// A kubelet's new release enters its config only once the control planes have theirs.
    fn add_later_kubelets(&self, changes: &mut Vec<Change>, nodes: &[&Node]) {
        let (state, wanted) = (self.cx.state(), self.cx.spec.kubernetes.version);
        for node in nodes {
            let id = StepKind::Config.of(&node.name);
            let given = state
                .intent::<kind::Config>(Some(&node.name))
                .and_then(|it| it.releases);
            if given.is_some_and(|it| it.kubelet != wanted)
                && !changes.iter().any(|it| it.step == id)
            {
                changes.push(
                    Effect::Change
                        .on(&id)
                        .because(format!("its kubelet follows to {wanted}")),
                );
            }
        }
    }

    async fn upgrade_of(&self, node: &Node) -> Option<Change> {
        let Talos::Upgradable { from, .. } = self.talos_on(node).await.ok()? else {
            return None;
        };
        let to = self.cx.spec.talos.version;
        let change = Effect::Change.on(&StepKind::Upgrade.of(&node.name));
        Some(Change {
            reboot: true,
            ..change.because(format!("from Talos v{from} to v{to}"))
        })
    }
}
