//! Flux follows the repository, and has applied what was pushed.
//!
//! Undoing it removes nothing: the Kustomization must outlive the controllers, so the sync objects
//! go with them.

use std::time::Duration;

use secrecy::ExposeSecret;
use serde_json::Value;

use super::flux_layout::Layout;
use super::flux_prune::{Following, applied_commit};
use super::flux_source::Source;
use super::kubernetes::{Object, SECRET, Server};
use super::{Context, Gap, Observation, Past, Result, Step, StepError};
use butler_manifests::covers;
use butler_manifests::flux::{self, AGE_SECRET, GIT_SECRET, MANAGER, MARK};
use butler_model::{FluxTarget, Impact, Node, Quoted, StepKind, kind};
use butler_ports::{GitAccess, Kind, SecretFile};
use butler_spec::Timeouts;

pub const GIT_REPOSITORY: Kind = Kind::new(
    "source.toolkit.fluxcd.io/v1",
    "GitRepository",
    "gitrepositories",
);
pub const KUSTOMIZATION: Kind = Kind::new(
    "kustomize.toolkit.fluxcd.io/v1",
    "Kustomization",
    "kustomizations",
);

pub struct FluxSync(pub Vec<Node>);

impl Step for FluxSync {
    type Kind = kind::FluxSync;
    const ACTION: &str = "pointing Flux at the repository";
    const ADVICE: &str = "see `flux get all`: the cluster itself must reach the repository";

    fn deadline(timeouts: &Timeouts) -> Duration {
        timeouts.kubernetes.0
    }

    async fn intend(&self, cx: &Context, _: Option<&FluxTarget>) -> Result<FluxTarget> {
        Ok(cx.git()?.1)
    }

    async fn observe(
        &self,
        cx: &Context,
        target: &FluxTarget,
        past: Past<'_, String>,
    ) -> Result<Observation<String>> {
        let (git, _) = cx.git()?;
        let server = Server::among(cx, &self.0).await?;
        let [source, sync] = match sync_objects(cx, server, target).await? {
            Ok(objects) => objects,
            Err(gap) => return Ok(Observation::Missing(gap)),
        };
        // Until Flux has seen a change of butler's, its status is about where it pointed before.
        let is_settled = past.proof.is_some() && !past.open;
        let has_noticed = |it: &Object| {
            it.body["status"]["observedGeneration"] == it.body["metadata"]["generation"]
        };
        let pushed = cx.state().evidence::<kind::FluxManifests>(None).cloned();
        if let (Some((branch, applied)), Some(pushed)) = (applied_commit(&sync), pushed)
            && branch == target.branch
            && (is_settled || (has_noticed(&source) && has_noticed(&sync)))
            && (applied == pushed || git.descends_from(applied, &pushed).await?)
        {
            return Ok(Observation::Done(applied.to_owned()));
        }
        let complaint = [&source, &sync]
            .into_iter()
            .find_map(|object| Some(format!("{}: {}", object.id, Quoted(object.unmet("Ready")?))));
        Ok(Observation::Pending(complaint.unwrap_or_else(|| {
            "Flux has not applied the pushed commit yet".to_owned()
        })))
    }

    async fn impact(&self, cx: &Context, target: &FluxTarget, _: &Gap) -> Result<Impact> {
        let Some(flux) = Following::read(cx, &self.0).await? else {
            return Ok(Impact::default());
        };
        let server = Server::among(cx, &self.0).await?;
        if sync_objects(cx, server, target).await?.is_ok() {
            return Ok(Impact::default());
        }
        let source = Source::read(cx).await?;
        if flux.path().as_ref() != Some(&target.path) {
            source.check_not_nested().await?;
        }
        let cost = flux
            .cost(&StepKind::FluxSync.id(), &source, &target.path)
            .await?;
        Ok(Impact::from_iter(cost))
    }

    async fn apply(&self, cx: &Context, _: &FluxTarget, _: &Gap) -> Result<()> {
        let server = Server::among(cx, &self.0).await?;
        let secret =
            git_secret(cx)?.ok_or_else(|| StepError::Drift("the deploy key is missing".into()))?;
        let sync_objects = Layout::recent(cx).await?.sync_objects().await?;
        let mut manifests = Vec::new();
        for source in sync_objects
            .iter()
            .filter(|it| it["kind"] == *GIT_REPOSITORY.name)
        {
            manifests.extend(copy_to_apply(server, &secret, source).await?);
        }
        manifests.push(secret);
        manifests.extend(age_secret_to_apply(cx, server).await?);
        manifests.extend(sync_objects);
        for manifest in manifests {
            server.apply(MANAGER, &manifest).await?;
        }
        Ok(())
    }
}

/// The GitRepository and the Kustomization, if they and their Secrets are as the file asks.
async fn sync_objects(
    cx: &Context,
    server: Server<'_>,
    target: &FluxTarget,
) -> Result<Result<[Object; 2], Gap>> {
    let drifted = |how: &str| Ok(Err(Gap::Drifted(how.into())));
    let namespace = flux::namespace(target);
    let source = server
        .get(GIT_REPOSITORY.within(namespace, namespace))
        .await?;
    let sync = server
        .get(KUSTOMIZATION.within(namespace, namespace))
        .await?;
    let (Some(source), Some(sync)) = (source, sync) else {
        return Ok(Err(Gap::Absent));
    };
    for (live, wanted) in [&source, &sync].iter().zip(flux::sync_essentials(target)) {
        if !covers(&live.body["spec"], &wanted["spec"]) {
            return drifted(&format!("{} differs", live.id));
        }
    }
    let secret = server.get(SECRET.within(namespace, GIT_SECRET)).await?;
    let is_current = match secret.zip(git_secret(cx)?) {
        Some((live, wanted)) if covers(&live.body["data"], &wanted["data"]) => {
            (copy_to_apply(server, &wanted, &source.body).await?).is_none()
        }
        _ => false,
    };
    if !is_current {
        return drifted("Flux has other Git credentials");
    }
    if age_secret_to_apply(cx, server).await?.is_some() {
        return drifted("Flux lacks the file's age key");
    }
    Ok(Ok([source, sync]))
}

/// `None` while the deploy key is yet to be made.
fn git_secret(cx: &Context) -> Result<Option<Value>> {
    let secret = |access: &GitAccess| flux::secret(access, &cx.flux_namespace());
    let Some(gitops) = cx.spec.gitops.as_ref().filter(|it| it.has_deploy_key()) else {
        return Ok(Some(secret(cx.git()?.0.access())));
    };
    let known_hosts = gitops.known_hosts();
    let key = cx.ports.secret_store.read(SecretFile::DeployKey)?;
    Ok(key.map(|key| secret(&GitAccess::Ssh { key, known_hosts })))
}

/// The credentials under the name that a GitRepository asks for, as after `flux bootstrap
/// --secret-name`. A Secret that the user has put there stays.
async fn copy_to_apply(
    server: Server<'_>,
    secret: &Value,
    source: &Value,
) -> Result<Option<Value>> {
    let name = source["spec"]["secretRef"]["name"].as_str();
    let Some(name) = name.filter(|it| *it != GIT_SECRET) else {
        return Ok(None);
    };
    let namespace = secret["metadata"]["namespace"].as_str().unwrap_or_default();
    let is_due = (server.get(SECRET.within(namespace, name)).await?).is_none_or(|live| {
        live.label(MARK.0) == Some(MARK.1) && !covers(&live.body["data"], &secret["data"])
    });
    let mut copy = flux::marked(secret.clone());
    copy["metadata"]["name"] = name.into();
    Ok(is_due.then_some(copy))
}

/// A Secret of the user's may hold the only copy of a key, so it is never written over.
async fn age_secret_to_apply(cx: &Context, server: Server<'_>) -> Result<Option<Value>> {
    let (git, target) = cx.git()?;
    let Some(wanted) = git.age_key().filter(|_| target.decrypts) else {
        return Ok(None);
    };
    let namespace = flux::namespace(&target);
    let wanted = flux::age_secret(wanted, namespace);
    let Some(live) = server.get(SECRET.within(namespace, AGE_SECRET)).await? else {
        return Ok(Some(wanted));
    };
    if live.label(MARK.0) == Some(MARK.1) {
        return Ok((!covers(&live.body["data"], &wanted["data"])).then_some(wanted));
    }
    let held = flux::age_identities(&live.body);
    let is_held = |key: &str| held.iter().any(|it| it.expose_secret() == key);
    if (flux::age_identities(&wanted).iter()).all(|key| is_held(key.expose_secret())) {
        return Ok(None);
    }
    Err(StepError::refused(
        format!("{} is not butler's, and has another key", live.id),
        "save and delete that Secret, or remove `gitops.sopsAgeKey`",
    ))
}
