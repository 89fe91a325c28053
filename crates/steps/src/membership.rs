//! Who is in etcd, who of them is running, and whether it can do without one.

use std::collections::BTreeSet;

use futures::future::join_all;

use super::{Context, Result, StepError, some_of};
use butler_model::{Node, NodeName};
use butler_ports::{EtcdMember, NodeRef};

pub struct Membership {
    pub members: Vec<EtcdMember>,
    /// The control planes whose own etcd has a leader.
    running: Vec<Node>,
}

impl Membership {
    /// Unknown while etcd has no quorum.
    pub async fn observe(cx: &Context) -> Result<Self> {
        let mut nodes = cx.state().control_planes();
        nodes.retain(|node| cx.state().may_have_joined(&node.name));
        let views = join_all(
            nodes
                .iter()
                .map(|it| cx.ports.talos.etcd_members(it.into())),
        )
        .await;
        let mut membership = Self {
            members: Vec::new(),
            running: Vec::new(),
        };
        for (node, view) in nodes.iter().zip(views) {
            if let Ok(members) = view {
                // Of views that differ, one from before a removal or after a join is the safer.
                if members.len() > membership.members.len() {
                    membership.members = members;
                }
                membership.running.push(node.clone());
            }
        }
        if membership.members.is_empty() {
            return Err(StepError::unavailable(
                "no member of etcd answers with a leader",
            ));
        }
        // A learner that never started has no name, and would block every later one.
        for member in membership
            .members
            .iter_mut()
            .filter(|it| it.hostname.is_empty())
        {
            if let Some(node) = nodes
                .iter()
                .find(|it| Some(it.internal_address) == member.peer)
            {
                member.hostname = node.name.to_string();
            }
        }
        Ok(membership)
    }

    pub fn is_running(&self, node: &NodeName) -> bool {
        self.running.iter().any(|it| it.name == *node)
    }

    pub fn member(&self, node: &NodeName) -> Option<&EtcdMember> {
        self.members.iter().find(|it| it.hostname == node.as_str())
    }

    /// A running voter other than `node`.
    pub fn peer_of(&self, node: &NodeName) -> Option<NodeRef> {
        let votes = |it: &&Node| self.member(&it.name).is_some_and(|member| !member.learner);
        self.running
            .iter()
            .filter(votes)
            .find(|it| it.name != *node)
            .map(Into::into)
    }

    /// Why the node cannot leave, if it cannot.
    pub fn objection_to_removing(&self, node: &NodeName) -> Option<String> {
        self.member(node).filter(|member| !member.learner)?;
        let (others, down) = self.voters_besides(node);
        match others {
            0 => Some(format!("{node} is etcd's only voter")),
            _ if down.len() * 2 < others => None,
            _ => Some(format!(
                "without {node} etcd would have no quorum, as these are down: {}",
                some_of(down)
            )),
        }
    }

    /// Why the node has to wait before it reboots, if it has to.
    pub fn objection_to_rebooting(&self, node: &NodeName) -> Option<String> {
        let (_, down) = self.voters_besides(node);
        (!down.is_empty())
            .then(|| format!("it waits to reboot, as etcd is down on {}", some_of(down)))
    }

    /// How many there are, and which of them are down.
    fn voters_besides(&self, node: &NodeName) -> (usize, Vec<&str>) {
        let running = BTreeSet::from_iter(self.running.iter().map(|it| it.name.as_str()));
        let voters = self.members.iter().filter(|it| !it.learner);
        let others = voters
            .map(|it| it.hostname.as_str())
            .filter(|it| *it != node.as_str());
        (
            others.clone().count(),
            others.filter(|it| !running.contains(it)).collect(),
        )
    }
}
