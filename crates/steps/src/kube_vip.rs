//! kube-vip, and the proof that the VIP works: its Pods have no probes, so Ready says nothing.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};

use super::kubernetes::{DAEMON_SET, LEASE, Object, POD, Server};
use super::teardown::Teardown;
use super::{Context, Gap, Observation, Past, Remains, Result, Step, StepError, some_of};
use butler_manifests::kube_vip::{self, MANAGED_BY, NAMESPACE, POD_SELECTOR};
use butler_manifests::{covers, release_of};
use butler_model::{
    Consequence, ConsequenceKind, Digest, Impact, Node, NodeName, StepKind, VipIntent, kind,
};
use butler_ports::ObjectRef;
use butler_spec::{Timeouts, Version};

pub struct KubeVip(pub Vec<Node>);

impl KubeVip {
    /// The lease names a node, that node and no other has the address, and the API answers there.
    async fn holder(
        &self,
        cx: &Context,
        server: Server<'_>,
        vip: &VipIntent,
    ) -> Result<Observation<NodeName>> {
        let address = vip.address;
        let lease = server.get(LEASE.within(NAMESPACE, kube_vip::LEASE)).await?;
        let Some(leader) = (lease.as_ref())
            .and_then(|lease| lease.text("/spec/holderIdentity"))
            .filter(|leader| !leader.is_empty())
        else {
            return Ok(Observation::pending("kube-vip has elected no leader yet"));
        };
        let has_it = async |node: &Node| {
            let addresses = cx.ports.talos.addresses(node.into()).await.ok()?;
            addresses.contains(&address).then(|| node.name.clone())
        };
        let holders = join_all(self.0.iter().map(has_it)).await;
        let holders: Vec<_> = holders.into_iter().flatten().collect();
        Ok(match holders.as_slice() {
            [holder] if holder.as_str() == leader => {
                cx.ports.kube.ready(address).await?;
                Observation::Done(holder.clone())
            }
            [] => Observation::Pending(format!("{leader} leads, but has not raised {address}")),
            _ => Observation::Pending(format!(
                "{leader} leads, but {address} is up on {}",
                some_of(holders)
            )),
        })
    }

    async fn teardown(cx: &Context, server: Server<'_>) -> Result<Option<Teardown>> {
        let found = installed(cx, server).await?.into_iter();
        let (daemon_sets, mut rest): (Vec<_>, Vec<_>) = found
            .filter_map(|(_, live)| live.filter(is_ours))
            .partition(|object| object.id.kind == DAEMON_SET);
        if daemon_sets.is_empty() && rest.is_empty() {
            return Ok(None);
        }
        if let Some(stage) = Teardown::delete(daemon_sets) {
            return Ok(Some(stage));
        }
        // A Pod that still runs would make the lease again.
        let pods = server.list(&[POD], Some(NAMESPACE), POD_SELECTOR).await?;
        if let Some(stage) = Teardown::wait_for(pods) {
            return Ok(Some(stage));
        }
        for lease in [kube_vip::LEASE, kube_vip::SERVICES_LEASE] {
            rest.splice(..0, server.get(LEASE.within(NAMESPACE, lease)).await?);
        }
        Ok(Teardown::delete(rest))
    }
}

impl Step for KubeVip {
    type Kind = kind::KubeVip;
    const ADVICE: &str = "see the logs of the kube-vip-ds Pods, with kubectl's `--server` set to a \
                          control plane. The VIP must be unused, in the control planes' subnet, and \
                          reachable from this computer";
    const IMPLIES_HISTORY: bool = true;

    fn deadline(timeouts: &Timeouts) -> Duration {
        timeouts.kubernetes.0
    }

    async fn intend(&self, cx: &Context, _: Option<&VipIntent>) -> Result<VipIntent> {
        let network = &cx.spec.network;
        Ok(VipIntent {
            address: (network.endpoint.vip())
                .ok_or_else(|| StepError::Drift("there is no VIP".into()))?,
            manifests: Digest::of(json!(kube_vip::objects(&cx.spec)).to_string()),
        })
    }

    async fn observe(
        &self,
        cx: &Context,
        vip: &VipIntent,
        past: Past<'_, NodeName>,
    ) -> Result<Observation<NodeName>> {
        let server = Server::among(cx, &self.0).await?;
        let objects = installed(cx, server).await?;
        let mut live = objects.iter().filter_map(|(_, live)| live.as_ref());
        if live.clone().next().is_none() {
            return Ok(Observation::ABSENT);
        }
        if let Some(theirs) = live.find(|object| !is_ours(object)) {
            let id = &theirs.id;
            return Ok(Observation::Foreign(format!("{id} was not made by butler")));
        }
        for (wanted, live) in &objects {
            let kind = wanted["kind"].as_str().unwrap_or_default();
            match live {
                Some(live) if covers(&live.body, wanted) => {}
                Some(_) => return Ok(Observation::drifted(format!("its {kind} differs"))),
                None => return Ok(Observation::drifted(format!("its {kind} is missing"))),
            }
        }
        // A setting that was taken out of the file shows in no comparison.
        if past.proof.is_none() && !past.accepted {
            return Ok(Observation::drifted("its settings may be older ones"));
        }
        self.holder(cx, server, vip).await
    }

    async fn impact(&self, cx: &Context, _: &VipIntent, _: &Gap) -> Result<Impact> {
        let Some(server) = Server::if_bootstrapped(cx, &self.0).await? else {
            return Ok(Impact::default());
        };
        let (step, mut cost) = (StepKind::KubeVip.id(), Vec::new());
        for (wanted, live) in installed(cx, server).await? {
            let Some(live) = live else { continue };
            if let Some((from, to)) = version(&live.body).zip(version(&wanted))
                && to < from
            {
                cost.push(Consequence::downgrades(&step, "kube-vip", from, to));
            }
            if live.is_flux_managed() && !covers(&live.body, &wanted) {
                let what = format!("{} from Flux", live.id);
                cost.push(Consequence::new(
                    &step,
                    ConsequenceKind::TakesOver,
                    live.uid(),
                    what,
                ));
            }
        }
        Ok(Impact::from_iter(cost))
    }

    async fn apply(&self, cx: &Context, _: &VipIntent, _: &Gap) -> Result<()> {
        let server = Server::among(cx, &self.0).await?;
        for manifest in kube_vip::objects(&cx.spec) {
            server.apply("butler", &manifest).await?;
        }
        Ok(())
    }

    async fn remains(&self, cx: &Context, _: &VipIntent) -> Result<Remains> {
        let server = Server::among(cx, &self.0).await?;
        Ok(Teardown::describe(Self::teardown(cx, server).await?))
    }

    async fn undo(&self, cx: &Context, _: &VipIntent) -> Result<()> {
        let server = Server::among(cx, &self.0).await?;
        Teardown::carry_out(Self::teardown(cx, server).await?, server).await
    }
}

/// Each manifest, with the object of its name if there is one.
async fn installed(cx: &Context, server: Server<'_>) -> Result<Vec<(Value, Option<Object>)>> {
    let mut objects = Vec::new();
    for manifest in kube_vip::objects(&cx.spec) {
        if let Some(id) = ObjectRef::of(&manifest) {
            objects.push((manifest, server.get(id).await?));
        }
    }
    Ok(objects)
}

fn version(daemon_set: &Value) -> Option<Version> {
    release_of(daemon_set["spec"]["template"]["spec"]["containers"][0]["image"].as_str()?)
}

fn is_ours(object: &Object) -> bool {
    object.label(MANAGED_BY.0) == Some(MANAGED_BY.1)
}
