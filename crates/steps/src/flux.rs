//! Flux's controllers, installed from the manifests in Git. From then on Flux manages itself.

use std::time::Duration;

use serde_json::Value;
use tokio::sync::OnceCell;

use super::cascade::{Cascade, erasure, is_data};
use super::flux_layout::Layout;
use super::flux_prune::Following;
use super::flux_source::Source;
use super::kubernetes::{
    CLUSTER_ROLE, CLUSTER_ROLE_BINDING, CRD, DEPLOYMENT, NAMESPACE, NETWORK_POLICY, Object, POD,
    RESOURCE_QUOTA, SECRET, SERVICE, SERVICE_ACCOUNT, Server,
};
use super::teardown::Teardown;
use super::{Context, Gap, Observation, Past, Remains, Result, Step, all_at_once};
use butler_manifests::flux::{AGE_SECRET, MANAGER, MARK, NAME, SELECTOR, is_sync_object};
use butler_model::{Consequence, Impact, Node, StepKind, kind};
use butler_spec::Timeouts;

/// The controllers without which nothing else could be put back from Git.
const ESSENTIAL: [&str; 2] = ["source-controller", "kustomize-controller"];

pub struct Flux {
    control_planes: Vec<Node>,
    manifests: OnceCell<Vec<Value>>,
}

impl Flux {
    pub fn new(control_planes: Vec<Node>) -> Self {
        Self {
            control_planes,
            manifests: OnceCell::new(),
        }
    }

    async fn manifests(&self, cx: &Context) -> Result<&Vec<Value>> {
        let load = || async {
            let mut manifests = Layout::recent(cx).await?.components().await?;
            manifests.sort_by_key(tier);
            Ok(manifests)
        };
        self.manifests.get_or_try_init(load).await
    }
}

impl Step for Flux {
    type Kind = kind::Flux;
    const ACTION: &str = "installing the controllers";
    const ADVICE: &str = "see `kubectl get pods -n flux-system`";

    fn deadline(timeouts: &Timeouts) -> Duration {
        timeouts.kubernetes.0
    }

    async fn intend(&self, _: &Context, _: Option<&()>) -> Result<()> {
        Ok(())
    }

    async fn observe(
        &self,
        cx: &Context,
        _: &(),
        past: Past<'_, Vec<String>>,
    ) -> Result<Observation<Vec<String>>> {
        let server = Server::among(cx, &self.control_planes).await?;
        let controllers = server.list(&[DEPLOYMENT], Some(NAME), SELECTOR).await?;
        match Teardown::describe(wreckage(server, &controllers).await?) {
            Remains::Present(action) => {
                return Ok(Observation::drifted(format!("it was deleted; {action}")));
            }
            Remains::Going(awaited) => return Ok(Observation::Pending(awaited)),
            Remains::Gone | Remains::Foreign(_) => {}
        }
        let names: Vec<_> = controllers.iter().map(|it| it.id.name.clone()).collect();
        if names.is_empty() {
            return Ok(Observation::ABSENT);
        }
        let mut required = ESSENTIAL.to_vec();
        let mut extras = cx.spec.gitops.iter().flat_map(|it| &it.extra_components);
        let lacks_extra = extras.any(|extra| !names.contains(extra));
        if past.proof.is_none() || past.open || lacks_extra {
            let listed = self.manifests(cx).await?.iter();
            let deployments = listed.filter(|manifest| manifest["kind"] == "Deployment");
            required.extend(deployments.filter_map(|it| it["metadata"]["name"].as_str()));
        }
        if let Some(missing) = (required.iter()).find(|it| !names.iter().any(|name| name == *it)) {
            return Ok(Observation::drifted(format!("{missing} is missing")));
        }
        let gap = controllers.iter().find_map(Object::rollout_gap);
        Ok(gap.map_or(Observation::Done(names), Observation::Pending))
    }

    /// Controllers that come back act on all that has happened in Git since they went.
    async fn impact(&self, cx: &Context, _: &(), _: &Gap) -> Result<Impact> {
        let flux = Following::read(cx, &self.control_planes).await?;
        let Some((path, flux)) = flux.as_ref().and_then(Following::path).zip(flux) else {
            return Ok(Impact::default());
        };
        let server = Server::among(cx, &self.control_planes).await?;
        let controllers = server.list(&[DEPLOYMENT], Some(NAME), SELECTOR).await?;
        if has_essentials(&controllers) {
            return Ok(Impact::default());
        }
        let source = Source::read(cx).await?;
        Ok(match flux.reads(&source).await? {
            true => Impact::from_iter(flux.cost(&StepKind::Flux.id(), &source, &path).await?),
            false => Impact::default(),
        })
    }

    async fn apply(&self, cx: &Context, _: &(), _: &Gap) -> Result<()> {
        let server = Server::among(cx, &self.control_planes).await?;
        let controllers = server.list(&[DEPLOYMENT], Some(NAME), SELECTOR).await?;
        if let Some(stage) = wreckage(server, &controllers).await? {
            return Teardown::carry_out(Some(stage), server).await;
        }
        let apply = |manifest| server.kube.apply(server.address, MANAGER, manifest);
        for manifests in (self.manifests(cx).await?).chunk_by(|a, b| tier(a) == tier(b)) {
            all_at_once(manifests.iter().map(apply)).await?;
        }
        Ok(())
    }

    async fn remains(&self, cx: &Context, _: &()) -> Result<Remains> {
        let server = Server::among(cx, &self.control_planes).await?;
        Ok(Teardown::describe(teardown(server).await?))
    }

    async fn undo_impact(&self, cx: &Context, _: &()) -> Result<Impact> {
        let server = Server::among(cx, &self.control_planes).await?;
        let definitions = server.list(&[CRD], None, SELECTOR).await?;
        let cascade = Cascade::read(server, &definitions).await?.without_flux();
        let mut lost = cascade.of(&definitions);
        lost.retain(|it| is_data(it) && it.id.kind != CRD && !is_sync_object(&it.body));
        let step = StepKind::Flux.id();
        let flux = Consequence::erases(&step, NAME, "Flux and its Git credentials");
        let objects = lost.into_iter().map(|it| erasure(&step, it));
        Ok([flux].into_iter().chain(objects).collect())
    }

    async fn undo(&self, cx: &Context, _: &()) -> Result<()> {
        let server = Server::among(cx, &self.control_planes).await?;
        Teardown::carry_out(teardown(server).await?, server).await
    }
}

/// The controllers come last, so that their presence vouches for all the rest.
fn tier(manifest: &Value) -> u8 {
    match manifest["kind"].as_str() {
        Some("Namespace") => 0,
        Some("Deployment") => 2,
        _ => 1,
    }
}

fn has_essentials(controllers: &[Object]) -> bool {
    (ESSENTIAL.iter()).all(|name| controllers.iter().any(|it| it.id.name == *name))
}

/// Clears away a Flux that somebody has deleted. Its objects wait for controllers that are gone,
/// and a new one that found a Kustomization being deleted would prune all that it had applied.
async fn wreckage(server: Server<'_>, controllers: &[Object]) -> Result<Option<Teardown>> {
    let namespace = server.get(NAMESPACE.named(NAME)).await?;
    let mut going = Vec::from_iter(namespace.filter(Object::is_terminating));
    if going.is_empty() && has_essentials(controllers) {
        return Ok(None);
    }
    let mut definitions = server.list(&[CRD], None, SELECTOR).await?;
    definitions.retain(|it| it.unmet("Established").is_none());
    let kinds = Vec::from_iter(definitions.iter().filter_map(Object::defined_kind));
    let mut held = server.list(&kinds, None, "").await?;
    held.retain(|it| it.is_terminating() && it.text("/metadata/finalizers/0").is_some());
    if !held.is_empty() {
        return Ok(Some(Teardown::Release(held)));
    }
    going.extend(definitions.into_iter().filter(Object::is_terminating));
    Ok(Teardown::wait_for(going))
}

/// The order is what spares the workloads. A kustomize-controller that lives to see its
/// Kustomization deleted prunes everything that it ever applied.
async fn teardown(server: Server<'_>) -> Result<Option<Teardown>> {
    let controllers = server.list(&[DEPLOYMENT], Some(NAME), SELECTOR).await?;
    if let Some(stage) = Teardown::delete(controllers) {
        return Ok(Some(stage));
    }
    let mut pods = server.list(&[POD], Some(NAME), "").await?;
    pods.retain(is_controller);
    if let Some(stage) = Teardown::wait_for(pods) {
        return Ok(Some(stage));
    }
    // A controller's last act may have been to put the Deployments back.
    let revived = server.list(&[DEPLOYMENT], Some(NAME), SELECTOR).await?;
    if let Some(stage) = Teardown::delete(revived) {
        return Ok(Some(stage));
    }
    let definitions = server.list(&[CRD], None, SELECTOR).await?;
    if let Some(stage) = Teardown::definitions(server, definitions).await? {
        return Ok(Some(stage));
    }
    let kinds = [
        SERVICE,
        NETWORK_POLICY,
        RESOURCE_QUOTA,
        SERVICE_ACCOUNT,
        CLUSTER_ROLE_BINDING,
        CLUSTER_ROLE,
    ];
    let mut rest = server.list(&kinds, None, SELECTOR).await?;
    rest.extend(server.get(SECRET.within(NAME, NAME)).await?);
    let age_secret = server.get(SECRET.within(NAME, AGE_SECRET)).await?;
    rest.extend(age_secret.filter(|it| it.label(MARK.0) == Some(MARK.1)));
    if let Some(stage) = Teardown::delete(rest) {
        return Ok(Some(stage));
    }
    let Some(namespace) = server.get(NAMESPACE.named(NAME)).await? else {
        return Ok(None);
    };
    // Users keep things of their own here, such as decryption keys. Then the namespace stays.
    Teardown::namespace(server, namespace).await
}

fn is_controller(pod: &Object) -> bool {
    const CONTROLLERS: [&str; 3] = [
        "source-controller",
        "kustomize-controller",
        "helm-controller",
    ];
    pod.label("app.kubernetes.io/part-of") == Some("flux")
        || pod
            .label("app")
            .is_some_and(|app| CONTROLLERS.contains(&app))
}
