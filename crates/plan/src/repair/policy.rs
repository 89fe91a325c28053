//! What an unattended repair may do about the nodes that are down. When in doubt, nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use butler_model::{NodeName, Role};

/// The time over which a budget is counted.
const BUDGET_PERIOD: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How long a node may be down before it is replaced.
    pub grace: Duration,
    /// How many nodes may be replaced within an hour.
    pub budget: usize,
}

/// How the cluster was found.
#[derive(Clone, Debug)]
pub struct Examination {
    pub now: Timestamp,
    pub nodes: usize,
    /// Whether etcd has a quorum, and Kubernetes answers.
    pub has_quorum: bool,
    pub ailing: Vec<Ailing>,
    /// When earlier repairs have replaced a node.
    pub repairs: Vec<Timestamp>,
}

/// A node that is not Ready, and whose machine is not merely switched off.
#[derive(Clone, Debug)]
pub struct Ailing {
    pub node: NodeName,
    pub role: Role,
    /// How long it is known to have been down. For ever, if its machine has been deleted.
    pub down_for: Duration,
    /// What would go with its machine, besides what a wipe costs.
    pub loses: Option<String>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Prescription {
    pub replace: BTreeSet<NodeName>,
    /// Why the other ailing nodes stay.
    pub reasons: Vec<String>,
}

pub fn prescribe(found: &Examination, policy: Policy) -> Prescription {
    let hold = |reason: String| Prescription {
        reasons: vec![reason],
        ..Prescription::default()
    };
    let age =
        |time: Timestamp| Duration::try_from(found.now.duration_since(time)).unwrap_or_default();
    if !found.has_quorum {
        return hold(
            "etcd has no quorum, or cannot be reached, so nothing is deleted. If its members are \
             gone for good, `butler etcd restore` brings back a snapshot"
                .to_owned(),
        );
    }
    if found.ailing.len() * 2 > found.nodes {
        return hold(format!(
            "{} of {} nodes are down at once, which points to a common cause, so nothing is deleted",
            found.ailing.len(),
            found.nodes
        ));
    }
    let spent = found.repairs.iter().filter(|it| age(**it) < BUDGET_PERIOD);
    let allowance = policy.budget.saturating_sub(spent.count());
    let mut ailing = Vec::from_iter(&found.ailing);
    ailing.sort_by_key(|it| (it.role, std::cmp::Reverse(it.down_for)));

    let mut prescription = Prescription::default();
    let mut takes_control_plane = true;
    for Ailing {
        node,
        role,
        down_for,
        loses,
    } in ailing
    {
        let reason = if *down_for < policy.grace {
            "is still within its grace period"
        } else if let Some(loss) = loses {
            &format!("would lose {loss}; `butler node replace` does it if you say so")
        } else if prescription.replace.len() >= allowance {
            "waits, as this hour's budget of replacements is spent"
        } else if *role == Role::ControlPlane && !std::mem::take(&mut takes_control_plane) {
            "waits for another control plane to be replaced"
        } else {
            prescription.replace.insert(node.clone());
            continue;
        };
        prescription
            .reasons
            .push(format!("{node} is down, and {reason}"));
    }
    prescription
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: Policy = Policy {
        grace: Duration::from_mins(10),
        budget: 2,
    };

    fn minute(minute: i64) -> Timestamp {
        Timestamp::from_second(minute * 60).unwrap()
    }

    /// Nine nodes at minute 100, of which these have been down since those minutes.
    fn found(ailing: &[(&str, Option<u64>)]) -> Examination {
        let ailing = ailing.iter().map(|&(name, since)| Ailing {
            node: name.into(),
            role: if name.starts_with("cp") {
                Role::ControlPlane
            } else {
                Role::Worker
            },
            down_for: since.map_or(Duration::MAX, |it| Duration::from_mins(100 - it)),
            loses: (name == "storage").then(|| "a disk".to_owned()),
        });
        Examination {
            now: minute(100),
            nodes: 9,
            has_quorum: true,
            ailing: ailing.collect(),
            repairs: Vec::new(),
        }
    }

    #[track_caller]
    fn assert_prescribes(found: &Examination, replace: &[&str], reason: &str) {
        let prescription = prescribe(found, POLICY);
        assert_eq!(
            Vec::from_iter(prescription.replace.iter().map(NodeName::as_str)),
            replace
        );
        assert!(
            prescription.reasons.concat().contains(reason),
            "{prescription:?}"
        );
    }

    #[test]
    fn a_node_gets_its_grace_period_unless_its_machine_is_gone() {
        let found = found(&[("a", Some(90)), ("b", Some(91)), ("c", None)]);
        assert_prescribes(&found, &["a", "c"], "b is down, and is still within");
    }

    #[test]
    fn one_control_plane_goes_at_a_time_and_before_any_worker() {
        let found = found(&[
            ("a", Some(1)),
            ("b", Some(2)),
            ("cp2", Some(9)),
            ("cp1", Some(5)),
        ]);
        assert_prescribes(&found, &["a", "cp1"], "cp2 is down, and waits for another");
    }

    #[test]
    fn the_budget_counts_the_last_hour() {
        let mut found = found(&[("a", Some(1)), ("b", Some(2))]);
        found.repairs = vec![minute(40), minute(41)];
        assert_prescribes(&found, &["a"], "budget");
    }

    #[test]
    fn a_machine_with_data_of_its_own_is_left_to_a_person() {
        assert_prescribes(&found(&[("storage", Some(1))]), &[], "butler node replace");
    }

    #[test]
    fn nothing_goes_without_quorum_or_when_most_nodes_are_down() {
        let mut lone = found(&[("a", None)]);
        lone.has_quorum = false;
        assert_prescribes(&lone, &[], "butler etcd restore");
        let most = found(&["a", "b", "c", "d", "e"].map(|name| (name, Some(1))));
        assert_prescribes(&most, &[], "5 of 9 nodes");
    }
}
