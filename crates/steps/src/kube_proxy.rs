//! kube-proxy runs the image that the control planes' config names. Talos creates it, and never
//! changes an object that exists.

use std::time::Duration;

use serde_json::json;

use super::kubernetes::{DAEMON_SET, Object, Server};
use super::{Context, Gap, Observation, Past, Result, Step};
use butler_manifests::config_view::ConfigView;
use butler_manifests::release_of;
use butler_model::{Consequence, Impact, Node, StepKind, Version, kind};
use butler_ports::ObjectRef;
use butler_spec::Timeouts;

pub struct KubeProxy(pub Vec<Node>);

const IMAGE: &str = "/spec/template/spec/containers/0/image";

pub fn daemon_set() -> ObjectRef {
    DAEMON_SET.within("kube-system", "kube-proxy")
}

impl KubeProxy {
    /// The DaemonSet and its due image, unless the cluster does without.
    async fn find<'a>(&self, cx: &'a Context) -> Result<Option<(Server<'a>, Object, String)>> {
        let server = Server::among(cx, &self.0).await?;
        let object = server.get(daemon_set()).await?;
        let stays = |node: &&Node| !cx.spec.removes(&cx.state(), &node.name);
        let (Some(object), Some(node)) = (object, self.0.iter().find(stays)) else {
            return Ok(None);
        };
        // A restore leaves the control planes on their releases, whoever gave them those.
        let is_restoring = cx.state().restore().is_some();
        let settings = match is_restoring {
            true => ConfigView::parse(&cx.ports.talos.live_config(node.into()).await?),
            false => cx.settings(&node.name).await?,
        };
        Ok((settings.kube_proxy_image()).map(|image| (server, object, image.to_owned())))
    }
}

impl Step for KubeProxy {
    type Kind = kind::KubeProxy;
    const RECONCILING: &str = "upgrading";
    const ADVICE: &str = "see `kubectl get pods -n kube-system -l k8s-app=kube-proxy`";

    fn deadline(timeouts: &Timeouts) -> Duration {
        timeouts.kubernetes.0
    }

    async fn intend(&self, cx: &Context, _: Option<&Version>) -> Result<Version> {
        Ok(cx.spec.kubernetes.version)
    }

    async fn observe(&self, cx: &Context, _: &Version, _: Past<'_, ()>) -> Result<Observation<()>> {
        let Some((_, object, image)) = self.find(cx).await? else {
            return Ok(Observation::Done(()));
        };
        Ok(match object.text(IMAGE) {
            Some(running) if running != image => Observation::drifted(format!("it runs {running}")),
            _ => object
                .rollout_gap()
                .map_or(Observation::Done(()), Observation::Pending),
        })
    }

    async fn impact(&self, cx: &Context, _: &Version, _: &Gap) -> Result<Impact> {
        let lowered = self.find(cx).await?.and_then(|(_, object, image)| {
            let (from, to) = (release_of(object.text(IMAGE)?)?, release_of(&image)?);
            let step = StepKind::KubeProxy.id();
            (to < from).then(|| Consequence::downgrades(&step, "kube-proxy", from, to))
        });
        // The one that a snapshot brings back was not running before.
        Ok(lowered
            .into_iter()
            .filter(|_| cx.state().restore().is_none())
            .collect())
    }

    async fn apply(&self, cx: &Context, _: &Version, _: &Gap) -> Result<()> {
        let Some((server, mut object, image)) = self.find(cx).await? else {
            return Ok(());
        };
        if let Some(running) = object.body.pointer_mut(IMAGE) {
            *running = image.into();
        }
        // A merge patch replaces a list whole.
        let containers = object.body.pointer("/spec/template/spec/containers");
        let patch = json!({"spec": {"template": {"spec": {"containers": containers}}}});
        server.patch(&object.id, patch).await
    }
}
