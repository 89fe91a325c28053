//! The CNI's Helm release.

use std::net::Ipv4Addr;
use std::time::Duration;

use serde_json::json;

use super::kubernetes::{DAEMON_SET, Object, Server};
use super::release::{self, Release};
use super::{Context, Gap, Observation, Past, Remains, Result, Step, StepError};
use butler_manifests::cni::{self, FLANNEL, NAMESPACE};
use butler_model::{Digest, Node, Rollout, kind};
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
        let is_at_rest = !past.open && cx.state().evidence::<kind::Cni>(None).is_some();
        (self.release(cx).await?)
            .observe(cx, *inputs, past.proof, is_at_rest)
            .await
    }

    async fn apply(&self, cx: &Context, _: &Digest, _: &Gap) -> Result<()> {
        self.release(cx)
            .await?
            .install(cx, &self.wanted(cx)?.0)
            .await
    }

    async fn remains(&self, cx: &Context, _: &Digest) -> Result<Remains> {
        self.release(cx).await?.remains(cx).await
    }

    async fn undo(&self, cx: &Context, _: &Digest) -> Result<()> {
        self.release(cx).await?.undo(cx).await
    }

    /// Until then Helm is only called for a release that is not deployed as intended. If it is now,
    /// a late request finds its revision's number taken.
    fn fears_late_calls(&self, was_confirmed: bool) -> bool {
        was_confirmed
    }
}
