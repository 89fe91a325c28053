//! Stands in for kube-vip: elects a holder among its Pods and keeps their Lease.

mod candidate;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::api::{self, Api, if_found, segment};
use super::config::Vip;
use super::objects::{Object, Unread, now_micro};
use super::world::{World, publish};
use candidate::Candidate;

/// kube-vip's own pace is two seconds. A quicker one shortens the wait for proof that it lives.
const RENEW_EVERY: Duration = Duration::from_secs(1);
const RETRY_EVERY: Duration = Duration::from_millis(250);

pub async fn run(mut world: World, vip: watch::Sender<Option<Vip>>) {
    let mut holder: Option<Candidate> = None;
    let mut reported = BTreeSet::new();
    let mut due = Instant::now();
    loop {
        let members = world.members();
        let (mut candidates, mut flaws) = (Vec::new(), BTreeSet::new());
        for judged in candidate::survey(&members, world.pods.read().iter()) {
            match judged {
                Ok(candidate) => candidates.push(candidate),
                Err(flaw) => _ = flaws.insert(flaw),
            }
        }
        for flaw in flaws.difference(&reported) {
            tracing::warn!("a kube-vip Pod cannot raise its address: {flaw}");
        }
        reported = flaws;

        if let Some(gone) = holder.take_if(|holder| !candidates.contains(holder)) {
            publish(&vip, None);
            due = Instant::now();
            // A Pod that is stopped gives up the Lease. One that loses its node or its API cannot.
            if members.get(&gone.node).is_some_and(|host| host.serves_api) {
                release(&world.api, &gone).await;
            }
        }
        if due <= Instant::now() {
            holder = elect(&world.api, holder.iter().chain(&candidates)).await;
            publish(&vip, holder.as_ref().map(Candidate::vip));
            due = Instant::now() + holder.as_ref().map_or(RETRY_EVERY, |_| RENEW_EVERY);
        }
        tokio::select! {
            () = world.changed() => {}
            () = sleep_until(due), if !candidates.is_empty() => {}
        }
    }
}

/// The first candidate that gets the Lease. A lost holder's Lease is taken over before it expires.
async fn elect(api: &Api, candidates: impl Iterator<Item = &Candidate>) -> Option<Candidate> {
    for candidate in candidates {
        match hold(api, candidate).await {
            Ok(true) => return Some(candidate.clone()),
            Ok(false) => tracing::debug!(candidate.user, "kube-vip may not use its Lease"),
            Err(error) => tracing::debug!(%error, "kube-vip cannot write its Lease"),
        }
    }
    None
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaseSpec {
    holder_identity: String,
    lease_transitions: u32,
}

/// Acquires or renews the Lease, if the candidate's service account is allowed to.
async fn hold(api: &Api, candidate: &Candidate) -> api::Result<bool> {
    if !(may(api, candidate, "get").await? && may(api, candidate, "update").await?) {
        return Ok(false);
    }
    let path = candidate.lease_path();
    let Some(lease) = if_found(api.get::<Object<LeaseSpec>>(&path).await)? else {
        return create(api, candidate).await;
    };
    let spec = if lease.spec.holder_identity == candidate.node {
        json!({"renewTime": now_micro()})
    } else {
        candidate.acquisition(lease.spec.lease_transitions.saturating_add(1))
    };
    api.patch(&path, &json!({"spec": spec})).await?;
    Ok(true)
}

async fn create(api: &Api, candidate: &Candidate) -> api::Result<bool> {
    if !may(api, candidate, "create").await? {
        return Ok(false);
    }
    // The mirror may lag, and a Pod that is gone must not bring back a deleted Lease.
    api.get::<Object>(&candidate.pod_path).await?;
    let name = &candidate.lease_name;
    let lease = json!({"metadata": {"name": name}, "spec": candidate.acquisition(0)});
    api.post::<Object>(&candidate.leases(), &lease).await?;
    Ok(true)
}

async fn release(api: &Api, holder: &Candidate) {
    let patch = json!({"spec": {"holderIdentity": "", "leaseDurationSeconds": 1}});
    if let Err(error) = api.patch(&holder.lease_path(), &patch).await {
        tracing::debug!(%error, "kube-vip cannot release its Lease");
    }
}

/// Asks the real authorizer.
async fn may(api: &Api, candidate: &Candidate, verb: &str) -> api::Result<bool> {
    #[derive(Default, Deserialize)]
    struct Verdict {
        allowed: bool,
    }

    let review = json!({"spec": {
        "user": candidate.user,
        "groups": ["system:authenticated", "system:serviceaccounts"],
        "resourceAttributes": {
            "verb": verb,
            "group": "coordination.k8s.io",
            "resource": "leases",
            "namespace": candidate.lease_namespace,
            "name": (verb != "create").then_some(&candidate.lease_name),
        },
    }});
    let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
    let review: Object<Unread, Verdict> = api.post(path, &review).await?;
    Ok(review.status.allowed)
}

impl Candidate {
    fn vip(&self) -> Vip {
        Vip {
            address: self.address,
            holder: self.node.clone(),
        }
    }

    fn leases(&self) -> String {
        let namespace = segment(&self.lease_namespace);
        format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
    }

    fn lease_path(&self) -> String {
        format!("{}/{}", self.leases(), segment(&self.lease_name))
    }

    fn acquisition(&self, transitions: u32) -> Value {
        json!({
            "holderIdentity": self.node,
            "leaseDurationSeconds": self.lease_seconds,
            "leaseTransitions": transitions,
            "acquireTime": now_micro(),
            "renewTime": now_micro(),
        })
    }
}
