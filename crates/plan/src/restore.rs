//! Founds etcd anew from a snapshot: a rollback that spares the workers, and then the way up.

use std::cmp::Ordering;

use butler_model::{Event, NodeName, Phase, StepKind};
use butler_ports::SavedSnapshot;

use super::{Action, Blocker, Planner, Query, Rule};

impl Planner<'_> {
    pub(super) fn restore(self, SavedSnapshot { file, digest, .. }: &SavedSnapshot) -> Rule {
        let etcd = self.state.key(&StepKind::Etcd.id()).incarnation;
        let request = self.state.restore().filter(|it| it.digest == *digest);
        match request.map(|it| it.incarnation.cmp(&etcd)) {
            // Before the present etcd is saved, which makes that the newest snapshot.
            None | Some(Ordering::Less) => {
                let (file, digest) = (file.clone(), *digest);
                Action::Record(Event::RestoreRequested { file, digest }.into()).into()
            }
            Some(Ordering::Equal) if !self.progress.is_backed_up => Ok(()),
            Some(Ordering::Equal) => self.go_back(Phase::TalosConfigured),
            Some(Ordering::Greater) => {
                self.wait_before_descent()?;
                self.finish_removals(false)?;
                self.power_on_machines(Phase::TalosConfigured)?;
                let dead = self.dead_control_planes()?;
                self.snapshot()?;
                for node in &dead {
                    self.warn(format!("{node} does not answer; replacing its machine"))?;
                }
                self.undo(dead.iter().map(|node| StepKind::Machine.of(node)))?;
                self.go_back(Phase::TalosConfigured)
            }
        }
    }

    /// One that cannot be wiped could come back with the old etcd.
    fn dead_control_planes(self) -> Rule<Vec<NodeName>> {
        let nodes = Vec::from_iter(self.state.control_planes().into_iter().map(|it| it.name));
        self.facts.need(nodes.iter().cloned().map(Query::Silence))?;
        let mut dead = Vec::new();
        for node in nodes {
            if self.facts.silence(&node)?.known() != Some(&true) {
                continue;
            }
            if let Some(doubt) = self.objection_to_replacing(&node)? {
                let cause = format!("it does not answer, and {doubt}");
                let hint = "get it to answer, or delete its machine yourself. Then run the same command again";
                return Blocker::at(StepKind::Machine.of(node), cause, hint).into();
            }
            dead.push(node);
        }
        Ok(dead)
    }

    /// A silent control plane may be alive, and merely out of this computer's reach.
    fn objection_to_replacing(self, node: &NodeName) -> Rule<Option<String>> {
        if let Some(loss) = self.loss_beyond_a_wipe(node)? {
            return Ok(Some(format!(
                "butler cannot simply replace it: that would lose {loss}"
            )));
        }
        if self.facts.api(node)?.known() == Some(&true) {
            return Ok(Some("yet its Kubernetes API does".to_owned()));
        }
        let health = self.facts.health()?.known();
        let is_any_heard = health.is_some_and(|it| it.nodes.iter().any(|node| node.answers));
        let doubt = "neither does any other node, so the fault may be in this computer's network";
        Ok((!is_any_heard).then(|| doubt.to_owned()))
    }
}
