//! What a kubelet writes to the Pods that are bound to it.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::workload::{self, Network, Outcome};
use super::{Write, static_pod};
use crate::kubernetes::Member;
use crate::kubernetes::objects::{Container, Pod, Waiting, now, readiness, truth};
use crate::kubernetes::world::Members;
use crate::moment;

/// The addresses that no Pod has, leaving the first for the gateway.
pub fn free_addresses<'a>(
    range: Ipv4Net,
    pods: impl Iterator<Item = &'a Pod>,
) -> impl Iterator<Item = IpAddr> {
    let taken: HashSet<_> = pods.filter_map(|pod| pod.status.pod_ip).collect();
    let addresses = range.hosts().skip(1).map(IpAddr::V4);
    addresses.filter(move |address| !taken.contains(address))
}

/// The write that is due for `pod`, if any.
pub fn sync(
    pod: &Pod,
    members: &Members,
    network: &Network,
    free_addresses: &mut impl Iterator<Item = IpAddr>,
) -> Option<Write> {
    let Some(host) = members.reporting(&pod.spec.node_name) else {
        return mark_lost(pod);
    };
    if let Some(grace) = pod.metadata.deletion_grace_period_seconds {
        // With no grace left, only finalizers hold the Pod.
        return (grace > 0).then(|| {
            moment::note("pod-stopped", &host.name);
            Write::Reap(pod.path(), pod.metadata.uid.clone())
        });
    }
    if matches!(pod.status.phase.as_str(), "Succeeded" | "Failed") {
        return None;
    }
    let outcome = workload::outcome(pod, host, network);
    if reports(pod, host, &outcome) {
        return None;
    }
    if outcome.is_ready() && static_pod::is_mirror(pod) {
        moment::note("static-pod-ready", &host.name);
    }
    let address = match outcome {
        _ if pod.spec.host_network => Some(host.address.into()),
        Outcome::Blocked(_) => None,
        _ => pod.status.pod_ip.or_else(|| free_addresses.next()),
    };
    Some(write_status(pod, &status(pod, host, address, &outcome)))
}

/// Removes a Pod whose Node has been deleted, as the controller manager would after a minute.
pub fn collect(pod: &Pod) -> Option<Write> {
    let is_only_held = pod.metadata.deletion_grace_period_seconds == Some(0);
    (!is_only_held).then(|| Write::Reap(pod.path(), pod.metadata.uid.clone()))
}

/// The node controller's part: Pods on a lost node stop being ready, and nothing ends them.
fn mark_lost(pod: &Pod) -> Option<Write> {
    let ready = readiness(&pod.status.conditions) == Some("True");
    ready.then(|| write_status(pod, &json!({"conditions": conditions(false)})))
}

fn write_status(pod: &Pod, status: &Value) -> Write {
    // The UID keeps the status from landing on a successor of the same name.
    let patch = json!({"metadata": {"uid": pod.metadata.uid}, "status": status});
    Write::Patch(pod.path() + "/status", patch)
}

fn reports(pod: &Pod, host: &Member, outcome: &Outcome) -> bool {
    let status = &pod.status;
    let first = status.container_statuses.first();
    status.is_on(host.address)
        && status.phase == outcome.phase()
        && readiness(&status.conditions) == Some(truth(outcome.is_ready()))
        && first.is_some_and(|first| {
            first.state.waiting.as_ref() == outcome.waiting()
                && first.id_in(&host.system.boot_id).is_some()
        })
}

fn status(pod: &Pod, host: &Member, address: Option<IpAddr>, outcome: &Outcome) -> Value {
    let report = |containers: &[Container], outcome| -> Vec<Value> {
        let prefix = format!("{}-{}", host.system.boot_id, pod.metadata.uid);
        let report = |container| container_status(&prefix, container, outcome);
        containers.iter().map(report).collect()
    };
    let initializers = match outcome {
        Outcome::Blocked(_) => outcome,
        _ => &Outcome::Succeeded,
    };
    json!({
        "phase": outcome.phase(),
        "hostIP": host.address,
        "hostIPs": [{"ip": host.address}],
        "podIP": address,
        "podIPs": address.map(|address| [json!({"ip": address})]),
        "startTime": pod.status.start_time.clone().unwrap_or_else(now),
        "conditions": conditions(outcome.is_ready()),
        "initContainerStatuses": report(&pod.spec.init_containers, initializers),
        "containerStatuses": report(&pod.spec.containers, outcome),
    })
}

fn conditions(ready: bool) -> [Value; 4] {
    [
        ("PodScheduled", true),
        ("Initialized", true),
        ("ContainersReady", ready),
        ("Ready", ready),
    ]
    .map(|(kind, holds)| json!({"type": kind, "status": truth(holds), "lastTransitionTime": now()}))
}

fn container_status(id_prefix: &str, container: &Container, outcome: &Outcome) -> Value {
    let state = match outcome {
        Outcome::Blocked(why) | Outcome::Crashing(why) => {
            json!({"waiting": {"reason": why.reason, "message": why.message}})
        }
        Outcome::Running => json!({"running": {"startedAt": now()}}),
        Outcome::Succeeded => json!({"terminated": {
            "exitCode": 0,
            "reason": "Completed",
            "startedAt": now(),
            "finishedAt": now(),
        }}),
    };
    json!({
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "containerID": format!("containerd://{id_prefix}-{}", container.name),
        "ready": outcome.is_ready(),
        "started": outcome.is_ready(),
        "restartCount": 0,
        "state": state,
    })
}

impl Outcome {
    fn phase(&self) -> &'static str {
        match self {
            Self::Blocked(_) => "Pending",
            Self::Crashing(_) | Self::Running => "Running",
            Self::Succeeded => "Succeeded",
        }
    }

    fn is_ready(&self) -> bool {
        *self == Self::Running
    }

    fn waiting(&self) -> Option<&Waiting> {
        match self {
            Self::Blocked(why) | Self::Crashing(why) => Some(why),
            Self::Running | Self::Succeeded => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::objects::Owner;
    use butler_model::Role;

    fn due(pod: &Pod) -> Option<Write> {
        let members = Members::from_iter([Member::example("up", 1, Role::Worker)]);
        sync(pod, &members, &Network::default(), &mut std::iter::empty())
    }

    /// The Pod after the one write that it needs.
    fn settled(mut pod: Pod) -> Pod {
        let Some(Write::Patch(_, patch)) = due(&pod) else {
            panic!("no status was due");
        };
        pod.status = serde_json::from_value(patch["status"].clone()).unwrap();
        assert_eq!(due(&pod), None);
        pod
    }

    fn web() -> Pod {
        Pod::example("up", json!({"name": "web"}))
    }

    #[test]
    fn a_pod_runs_waits_or_succeeds_in_one_write() {
        assert!(settled(web()).is_running());

        let mut unnetworked = web();
        unnetworked.spec.host_network = false;
        assert_eq!(settled(unnetworked).status.phase, "Pending");

        let mut job = web();
        job.metadata.owner_references = vec![Owner { kind: "Job".into() }];
        assert_eq!(settled(job).status.phase, "Succeeded");
    }

    #[test]
    fn only_a_live_kubelet_ends_a_deleted_pod() {
        let mut pod = web();
        pod.metadata.deletion_grace_period_seconds = Some(30);
        assert!(matches!(due(&pod), Some(Write::Reap(..))));
        pod.spec.node_name = "down".into();
        assert_eq!(due(&pod), None);
    }

    #[test]
    fn a_pod_on_a_lost_node_stops_being_ready() {
        let mut pod = settled(web());
        pod.spec.node_name = "down".into();
        assert_eq!(readiness(&settled(pod).status.conditions), Some("False"));
    }

    #[test]
    fn no_address_is_given_twice() {
        let mut pod = web();
        pod.status.pod_ip = Some([10, 16, 0, 2].into());
        let mut free = free_addresses("10.16.0.0/16".parse().unwrap(), [&pod].into_iter());
        assert_eq!(free.next(), Some([10, 16, 0, 3].into()));
    }
}
