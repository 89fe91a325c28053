//! The CNI's Helm release.

use std::net::Ipv4Addr;
use std::time::Duration;

use serde_json::json;

use super::kubernetes::{DAEMON_SET, Object, Server};
use super::owner::{Deletion, Owner};
use super::release::{self, Release};
use super::{Context, Gap, LateCall, Observation, Past, Remains, Result, Step, StepError, cascade};
use butler_manifests::cni::{self, FLANNEL, NAMESPACE};
use butler_model::{Consequence, Digest, Impact, Node, Rollout, StepKind, kind};
use butler_ports::{self as ports, Package};
use butler_spec::{CniName, HelmChart, Timeouts};

pub struct Cni(pub Vec<Node>);

impl Cni {
    pub async fn workloads(server: Server<'_>, cni: CniName) -> Result<Vec<Object>> {
        match cni {
            CniName::KubeOvn | CniName::Cilium => release_of(server, cni).workloads().await,
            CniName::Flannel => Ok(Vec::from_iter(
                server.get(DAEMON_SET.within(NAMESPACE, FLANNEL)).await?,
            )),
            CniName::None => Ok(Vec::new()),
        }
    }

    /// The release for control planes at these addresses, and the step's intent for it. `None` for
    /// a CNI without a chart.
    pub fn release_for(cx: &Context, masters: &[Ipv4Addr]) -> Option<(ports::Release, Digest)> {
        let HelmChart { chart, version, .. } = cx.spec.network.cni.helm.as_ref()?;
        let values = cni::values(&cx.spec, masters)?;
        let inputs = Digest::of(json!([chart, version, values]).to_string());
        let release = ports::Release {
            name: cx.spec.network.cni.name.name().to_owned(),
            namespace: NAMESPACE.to_owned(),
            package: Package::At(chart.clone(), version.clone()),
            values,
            labels: release::labels(cx, inputs),
        };
        Some((release, inputs))
    }

    fn wanted(&self, cx: &Context) -> Result<(ports::Release, Digest)> {
        let masters: Vec<_> = self.0.iter().map(|node| node.internal_address).collect();
        Self::release_for(cx, &masters)
            .ok_or_else(|| StepError::Drift("the CNI has no chart".into()))
    }

    async fn release<'a>(&self, cx: &'a Context) -> Result<Release<'a>> {
        Ok(release_of(
            Server::among(cx, &self.0).await?,
            cx.spec.network.cni.name,
        ))
    }
}

fn release_of(server: Server<'_>, cni: CniName) -> Release<'_> {
    Release {
        server,
        namespace: NAMESPACE,
        name: cni.name(),
    }
}

impl Step for Cni {
    type Kind = kind::Cni;
    const ACTION: &str = "installing the chart";
    const ADVICE: &str = "see `helm list` and `kubectl get pods` in kube-system";
    const IMPLIES_HISTORY: bool = true;

    fn deadline(timeouts: &Timeouts) -> Duration {
        timeouts.kubernetes.0
    }

    async fn intend(&self, cx: &Context, _: Option<&Digest>) -> Result<Digest> {
        Ok(self.wanted(cx)?.1)
    }

    async fn observe(
        &self,
        cx: &Context,
        inputs: &Digest,
        past: Past<'_, Rollout>,
    ) -> Result<Observation<Rollout>> {
        let release = self.release(cx).await?;
        if release.owner(cx).await? == Some(Owner::Flux) {
            // A rollback leaves it, and forgets it. Its being there does not make the journal old.
            let is_known = {
                let state = cx.state();
                state.live(&StepKind::Cni.id()).is_some() || state.may_predate_record(StepKind::Cni)
            };
            return match is_known {
                true => release.rollout().await.map(Observation::Done),
                false => Ok(Observation::ABSENT),
            };
        }
        let is_at_rest = !past.open && cx.state().evidence::<kind::Cni>(None).is_some();
        release.observe(cx, *inputs, past.proof, is_at_rest).await
    }

    async fn impact(&self, cx: &Context, _: &Digest, _: &Gap) -> Result<Impact> {
        let Some(server) = Server::if_bootstrapped(cx, &self.0).await? else {
            return Ok(Impact::default());
        };
        let release = release_of(server, cx.spec.network.cni.name);
        if release.owner(cx).await? != Some(Owner::Butler) {
            return Ok(Impact::default());
        }
        let (step, (wanted, _)) = (StepKind::Cni.id(), self.wanted(cx)?);
        Ok(Impact::from_iter(
            release.upgrade_cost(cx, &step, &wanted).await?,
        ))
    }

    async fn apply(&self, cx: &Context, _: &Digest, _: &Gap) -> Result<()> {
        let release = self.release(cx).await?;
        match release.owner(cx).await? {
            None | Some(Owner::Butler) => release.install(cx, &self.wanted(cx)?.0).await,
            Some(Owner::Flux | Owner::Other) => Ok(()),
        }
    }

    async fn remains(&self, cx: &Context, _: &Digest) -> Result<Remains> {
        Ok(self.release(cx).await?.removal(cx).await?.describe())
    }

    async fn undo_impact(&self, cx: &Context, _: &Digest) -> Result<Impact> {
        let (release, step) = (self.release(cx).await?, StepKind::Cni.id());
        let Some(doomed) = release.doomed(cx).await? else {
            return Ok(Impact::default());
        };
        let Release { server, name, .. } = release;
        let deletion = Deletion::sort(server, doomed, name).await?;
        let network = Consequence::erases(&step, name, "the Pod network");
        let data = deletion.erasures(server, &step, name).await?;
        let unsettled = cascade::unsettled(cx, &step);
        Ok([network].into_iter().chain(data).chain(unsettled).collect())
    }

    async fn undo(&self, cx: &Context, _: &Digest) -> Result<()> {
        let release = self.release(cx).await?;
        release.carry_out(cx, release.removal(cx).await?).await
    }

    fn late_call(&self, _: &Digest) -> LateCall {
        LateCall::SpoilsIfAlone
    }
}
