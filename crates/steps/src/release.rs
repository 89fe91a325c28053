//! A Helm release. Helm does not wait and butler does, so that a kill rarely leaves the release
//! pending; when one has, the abandoned revision is removed and the install repeated.

use std::collections::BTreeMap;

use super::kubernetes::{
    CLUSTER_ROLE, CLUSTER_ROLE_BINDING, CONFIG_MAP, CRD, DAEMON_SET, DEPLOYMENT, JOB, Object, ROLE,
    ROLE_BINDING, SECRET, SERVICE, SERVICE_ACCOUNT, STATEFUL_SET, Server,
};
use super::teardown::Teardown;
use super::{Context, Observation, Remains, Result, rollout};
use butler_model::{Digest, Rollout};
use butler_ports::{self as ports, Kind};

pub const CLUSTER_LABEL: &str = "butler-cluster";
const INPUTS_LABEL: &str = "butler-inputs";
const HELM_RELEASE: Kind = Kind::new("helm.toolkit.fluxcd.io/v2", "HelmRelease", "helmreleases");
const USUAL_KINDS: [Kind; 11] = [
    DAEMON_SET,
    DEPLOYMENT,
    STATEFUL_SET,
    SERVICE,
    CONFIG_MAP,
    SERVICE_ACCOUNT,
    ROLE_BINDING,
    ROLE,
    CLUSTER_ROLE_BINDING,
    CLUSTER_ROLE,
    CRD,
];

#[derive(Clone, Copy)]
pub struct Release<'a> {
    pub server: Server<'a>,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// For a revision that is made from these inputs.
pub fn labels(cx: &Context, inputs: Digest) -> BTreeMap<String, String> {
    BTreeMap::from([
        (CLUSTER_LABEL.to_owned(), cx.identity.id.to_string()),
        (INPUTS_LABEL.to_owned(), inputs.short()),
    ])
}

impl Release<'_> {
    /// `is_at_rest` if butler has seen it installed, and has no call unaccounted for.
    pub async fn observe(
        self,
        cx: &Context,
        inputs: Digest,
        proof: Option<&Rollout>,
        is_at_rest: bool,
    ) -> Result<Observation<Rollout>> {
        let Some(revision) = self.latest().await? else {
            return Ok(Observation::ABSENT);
        };
        let status = revision.status();
        if !revision.is_ours(cx) {
            return Ok(Observation::Foreign(self.not_ours()));
        }
        // It is somebody's helm at work right now.
        if revision.is_unfinished() && is_at_rest {
            return Ok(Observation::Pending(format!("the release is {status}")));
        }
        if status != "deployed" {
            return Ok(Observation::drifted(format!("the release is {status}")));
        }
        if revision.0.label(INPUTS_LABEL) != Some(&inputs.short()) {
            return Ok(Observation::drifted("its chart or values have changed"));
        }
        let workloads = self.workloads().await?;
        let rollout = Rollout {
            revision: revision.number(),
            workloads: workloads.len(),
        };
        let shrunk =
            |was: &Rollout| was.revision == rollout.revision && was.workloads > rollout.workloads;
        if proof.is_some_and(shrunk) {
            return Ok(Observation::drifted("one of its workloads is missing"));
        }
        let gap = rollout::gap(cx, self.server, &workloads).await?;
        Ok(gap.map_or(Observation::Done(rollout), Observation::Pending))
    }

    pub async fn install(self, cx: &Context, release: &ports::Release) -> Result<()> {
        // Helm refuses to go on beside such a revision. Removing its record keeps the workloads.
        let latest = self.latest().await?;
        if let Some(abandoned) = latest.filter(|it| it.is_ours(cx) && it.is_unfinished()) {
            self.server.delete(&abandoned.0).await?;
        }
        Ok(cx.ports.helm.install(self.server.address, release).await?)
    }

    pub async fn remains(self, cx: &Context) -> Result<Remains> {
        Ok(match self.latest().await? {
            Some(revision) if revision.is_ours(cx) => Remains::Present("uninstalling".into()),
            Some(_) => Remains::Foreign(self.not_ours()),
            None => Teardown::describe(self.leftovers().await?),
        })
    }

    pub async fn undo(self, cx: &Context) -> Result<()> {
        let Self {
            server,
            namespace,
            name,
        } = self;
        match self.latest().await? {
            Some(revision) if revision.is_ours(cx) => {
                // Helm 3 trips over the hook of an uninstall that was killed.
                Teardown::carry_out(Teardown::delete(self.hooks().await?), server).await?;
                Ok((cx.ports.helm.uninstall(server.address, namespace, name)).await?)
            }
            Some(_) => Ok(()),
            None => Teardown::carry_out(self.leftovers().await?, server).await,
        }
    }

    pub async fn workloads(self) -> Result<Vec<Object>> {
        self.owned(&[DAEMON_SET, DEPLOYMENT, STATEFUL_SET]).await
    }

    /// Those of the usual kinds, and of every kind that has a definition.
    pub async fn objects(self) -> Result<Vec<Object>> {
        let mut definitions = self.server.list(&[CRD], None, "").await?;
        definitions.retain(|it| it.unmet("Established").is_none());
        let custom = definitions.iter().filter_map(Object::defined_kind);
        self.owned(&Vec::from_iter(custom.chain(USUAL_KINDS))).await
    }

    /// Whether Flux manages it, or is about to.
    pub async fn is_flux_managed(self) -> Result<bool> {
        let claims = |claim: &Object| {
            let name = match (
                claim.text("/spec/releaseName"),
                claim.text("/spec/targetNamespace"),
            ) {
                (Some(name), _) => name.to_owned(),
                (None, Some(target)) => format!("{target}-{}", claim.id.name),
                (None, None) => claim.id.name.clone(),
            };
            let storage = claim
                .text("/spec/storageNamespace")
                .or(claim.id.namespace.as_deref());
            name == self.name && storage == Some(self.namespace)
        };
        Ok(
            (self.server.list(&[HELM_RELEASE], None, "").await?.iter()).any(claims)
                || self.workloads().await?.iter().any(Object::is_flux_managed),
        )
    }

    /// Only the highest counts: `helm rollback` leaves stale pending ones below it.
    async fn latest(self) -> Result<Option<Revision>> {
        let labels = format!("owner=helm,name={}", self.name);
        let secrets = self
            .server
            .list(&[SECRET], Some(self.namespace), &labels)
            .await?;
        Ok(secrets
            .into_iter()
            .map(Revision)
            .max_by_key(Revision::number))
    }

    fn not_ours(self) -> String {
        let Self {
            namespace, name, ..
        } = self;
        format!("the Helm release {namespace}/{name} was not installed by butler")
    }

    /// The objects of these kinds that Helm has marked as the release's.
    async fn owned(self, kinds: &[Kind]) -> Result<Vec<Object>> {
        let mut objects = (self
            .server
            .list(kinds, None, "app.kubernetes.io/managed-by=Helm"))
        .await?;
        objects.retain(|object| {
            object.release() == Some(self.name)
                && object.annotation("meta.helm.sh/release-namespace") == Some(self.namespace)
        });
        Ok(objects)
    }

    /// Helm does not mark them, so they are known by the conventions of charts.
    async fn hooks(self) -> Result<Vec<Object>> {
        let mut jobs = self.server.list(&[JOB], Some(self.namespace), "").await?;
        jobs.retain(|job| {
            job.annotation("helm.sh/hook").is_some()
                && job.id.name.starts_with(&format!("{}-", self.name))
                && job
                    .label("app.kubernetes.io/instance")
                    .is_none_or(|it| it == self.name)
        });
        Ok(jobs)
    }

    /// What outlives the release's record: after a failed hook, or a kill just after a repair.
    async fn leftovers(self) -> Result<Option<Teardown>> {
        let mut objects = self.owned(&USUAL_KINDS).await?;
        objects.retain(|object| !object.is_kept());
        objects.extend(self.hooks().await?);
        let (definitions, rest) = objects.into_iter().partition(|it| it.id.kind == CRD);
        match Teardown::delete(rest) {
            None => Teardown::definitions(self.server, definitions).await,
            stage => Ok(stage),
        }
    }
}

/// One of the Secrets in which Helm keeps a release.
struct Revision(Object);

impl Revision {
    fn number(&self) -> u32 {
        (self.0.label("version")).map_or(0, |number| number.parse().unwrap_or(0))
    }

    fn status(&self) -> &str {
        self.0.label("status").unwrap_or("unknown")
    }

    fn is_unfinished(&self) -> bool {
        self.status().starts_with("pending-") || self.status() == "uninstalling"
    }

    fn is_ours(&self, cx: &Context) -> bool {
        self.0.label(CLUSTER_LABEL) == Some(&cx.identity.id.to_string())
    }
}
