//! An add-on: its namespaces and definitions, then its manifests or its Helm release.

mod inventory;
mod objects;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;

use super::kubernetes::{Object, Server};
use super::release::{self, Release};
use super::teardown::Teardown;
use super::{Context, Gap, Observation, Past, Remains, Result, Step, StepError};
use butler_manifests::addon;
use butler_model::{AddonIntent, Digest, Import, Installed, Node, StepId, StepKind, Typed, kind};
use butler_ports::{self as ports, Package};
use butler_spec::{self as spec, Source, Timeouts};
use inventory::Inventory;
use objects::{Objects, Stage};

pub struct Addon {
    name: Arc<str>,
    control_planes: Vec<Node>,
    loaded: RefCell<Option<Rc<Loaded>>>,
}

/// What an intent comes to.
struct Loaded {
    intent: AddonIntent,
    content: Bytes,
    objects: Objects,
    release: Option<ports::Release>,
}

/// Fetches and reads an add-on as a run would. Changes nothing.
pub async fn check_addon(cx: &Context, name: &str) -> Result<()> {
    let step = Addon::new(name.into(), Vec::new());
    let recorded =
        (cx.state().addons()).find_map(|(it, intent)| (it == name).then(|| intent.clone()));
    let intent = step.intend(cx, recorded.as_ref()).await?;
    step.load(cx, &intent).await.map(drop)
}

impl Addon {
    pub fn new(name: Arc<str>, control_planes: Vec<Node>) -> Self {
        Self {
            name,
            control_planes,
            loaded: RefCell::default(),
        }
    }

    fn id(&self) -> StepId {
        StepKind::Addon.of(&self.name)
    }

    fn installed(&self, cx: &Context) -> Option<Installed> {
        kind::Addon::evidence(cx.state().live(&self.id())?.evidence.as_ref()?).copied()
    }

    fn wanted<'a>(&self, cx: &'a Context) -> Result<&'a spec::Addon> {
        let gone = || StepError::Drift(format!("the add-on {} is not in the file", self.name));
        cx.spec.addon(&self.name).ok_or_else(gone)
    }

    async fn load(&self, cx: &Context, intent: &AddonIntent) -> Result<Rc<Loaded>> {
        if let Some(loaded) = self
            .loaded
            .borrow()
            .clone()
            .filter(|it| it.intent == *intent)
        {
            return Ok(loaded);
        }
        let wanted = self.wanted(cx)?;
        let content = content(cx, wanted, intent.content).await?;
        let release = match (&wanted.source, &intent.release) {
            (Source::Chart(helm), Some(namespace)) => Some(ports::Release {
                name: wanted.name.clone(),
                namespace: namespace.clone(),
                package: Package::Archive(content.clone()),
                values: Value::Object(helm.values.clone()),
                labels: release::labels(cx, inputs(intent)),
            }),
            _ => None,
        };
        let yaml = match &release {
            Some(release) => cx
                .ports
                .helm
                .definitions(release, cx.spec.kubernetes.version)
                .await?
                .into(),
            None => content.clone(),
        };
        let manifests = addon::objects(wanted, &yaml).map_err(|problem| {
            StepError::refused(
                format!("cannot read its manifests: {problem}"),
                "mend them, or name others",
            )
        })?;
        // For an import, all the rest being there is the only sign that an expired Job has run.
        let was_complete = cx.state().import() == Some(Import::Unfinished)
            || (cx.state().live(&self.id()))
                .is_some_and(|it| it.proven && kind::Addon::intent(&it.intent) == Some(intent));
        let loaded = Rc::new(Loaded {
            intent: intent.clone(),
            content,
            objects: Objects::new(wanted, manifests, was_complete),
            release,
        });
        self.loaded.replace(Some(Rc::clone(&loaded)));
        Ok(loaded)
    }

    async fn site<'a>(&'a self, cx: &'a Context, intent: &'a AddonIntent) -> Result<Site<'a>> {
        let (server, name) = (Server::among(cx, &self.control_planes).await?, &*self.name);
        let release = (intent.release.as_deref()).map(|namespace| Release {
            server,
            namespace,
            name,
        });
        let inventory = Inventory::read(server, name).await?;
        let mut is_taken_over =
            self.installed(cx) == Some(Installed::TakenOver) || inventory.is_flux_managed();
        if let Some(release) = release {
            is_taken_over |= release.is_flux_managed().await?;
        }
        Ok(Site {
            server,
            inventory,
            release,
            is_taken_over,
        })
    }
}

/// The add-on as the cluster has it now.
struct Site<'a> {
    server: Server<'a>,
    inventory: Inventory<'a>,
    release: Option<Release<'a>>,
    is_taken_over: bool,
}

enum Removal<'a> {
    Objects(Option<Teardown>),
    Release(Release<'a>, Remains),
}

impl<'a> Site<'a> {
    /// The release goes first: it may hold objects of the kinds that the inventory defines.
    async fn removal(self, cx: &Context) -> Result<Removal<'a>> {
        if self.is_taken_over {
            return Ok(Removal::Objects(self.inventory.forget()));
        }
        if let Some(release) = self.release {
            match release.remains(cx).await? {
                Remains::Gone => {}
                Remains::Foreign(_) => return Ok(Removal::Objects(self.inventory.forget())),
                remains => {
                    // A rollback has removed the HelmReleases by now. Their labels are left.
                    let mut objects = release.objects().await?;
                    if objects.iter().any(Object::is_flux_managed) {
                        return Ok(Removal::Objects(self.inventory.forget()));
                    }
                    // Helm would not wait for these, and their operator may be the next to go.
                    objects.retain(|it| it.id.kind.is_custom() && !it.is_kept());
                    return Ok(match Teardown::delete(objects) {
                        None => Removal::Release(release, remains),
                        stage => Removal::Objects(stage),
                    });
                }
            }
        }
        self.inventory.teardown().await.map(Removal::Objects)
    }
}

/// The very bytes that were journaled: from the state folder, or else from their source.
async fn content(cx: &Context, addon: &spec::Addon, digest: Digest) -> Result<Bytes> {
    if let Some(kept) = cx.ports.secret_store.kept(digest)? {
        return Ok(kept);
    }
    let content = cx.fetch(addon).await?;
    match Digest::of(&content) {
        found if found == digest => Ok(content),
        found => Err(StepError::refused(
            format!("its content has the SHA-256 {found}, and was begun with {digest}"),
            "if you trust the new content, put its digest in `sha256` and run `butler up`",
        )),
    }
}

fn inputs(intent: &AddonIntent) -> Digest {
    Digest::of(format!("{} {}", intent.content, intent.settings))
}

impl Step for Addon {
    type Kind = kind::Addon;
    const ACTION: &str = "installing";
    const RECONCILING: &str = "applying";
    const ADVICE: &str = "see `kubectl get pods` and `kubectl events` in its namespace. If it needs \
                          another add-on, name that in `after`";

    fn deadline(timeouts: &Timeouts) -> Duration {
        timeouts.kubernetes.0
    }

    fn fears_late_calls(&self, _: bool) -> bool {
        true
    }

    async fn intend(&self, cx: &Context, recorded: Option<&AddonIntent>) -> Result<AddonIntent> {
        let wanted = self.wanted(cx)?;
        if let Some(&content) = cx.purpose.contents.get(&wanted.name) {
            return Ok(addon::intent(&cx.spec, wanted, content));
        }
        // A restore writes the add-ons off with etcd, and has to bring back the same bytes.
        let before_restore = {
            let state = cx.state();
            let last = state.restore().and(state.last_intent(&self.id()));
            last.and_then(kind::Addon::intent).cloned()
        };
        let recorded = recorded.or(before_restore.as_ref());
        let as_before = recorded.map(|it| (it, addon::intent(&cx.spec, wanted, it.content)));
        let may_be_edited = cx.purpose.reads_edits && wanted.source.is_local();
        Ok(match as_before {
            Some((was, now)) if was.source == now.source && !may_be_edited => now,
            _ => addon::intent(&cx.spec, wanted, Digest::of(cx.fetch(wanted).await?)),
        })
    }

    async fn observe(
        &self,
        cx: &Context,
        intent: &AddonIntent,
        past: Past<'_, Installed>,
    ) -> Result<Observation<Installed>> {
        let site = self.site(cx, intent).await?;
        if site.is_taken_over {
            return Ok(Observation::Done(Installed::TakenOver));
        }
        let record = (cx.state().live(&self.id())).map(|it| it.evidence.is_some());
        // Each stage has a gap of its own, so that the engine sees progress.
        let missing =
            |how: String| record.map_or(Observation::ABSENT, |_| Observation::drifted(how));
        let stage = self
            .load(cx, intent)
            .await?
            .objects
            .next(cx, site.server, &site.inventory)
            .await?;
        Ok(match (stage, site.release) {
            (Stage::TakenOver, _) => Observation::Done(Installed::TakenOver),
            (Stage::Foreign(what), _) => Observation::Foreign(what),
            (Stage::Await(what), _) => Observation::Pending(what),
            (Stage::Apply(_, how) | Stage::Prune(_, how), _) => missing(how),
            (Stage::Done, None) => Observation::Done(Installed::Applied),
            (Stage::Done, Some(release)) => {
                let proof = match past.proof {
                    Some(Installed::Released(rollout)) => Some(rollout),
                    _ => None,
                };
                match release
                    .observe(
                        cx,
                        inputs(intent),
                        proof,
                        record == Some(true) && !past.open,
                    )
                    .await?
                {
                    Observation::Missing(Gap::Absent) => missing("its release is missing".into()),
                    seen => seen.map(Installed::Released),
                }
            }
        })
    }

    async fn apply(&self, cx: &Context, intent: &AddonIntent, _: &Gap) -> Result<()> {
        let loaded = self.load(cx, intent).await?;
        if cx.ports.secret_store.kept(intent.content)?.is_none() {
            cx.ports.secret_store.keep(&loaded.content)?;
        }
        let Site {
            server,
            inventory,
            release,
            is_taken_over: false,
        } = self.site(cx, intent).await?
        else {
            return Ok(());
        };
        match (
            loaded.objects.next(cx, server, &inventory).await?,
            release.zip(loaded.release.as_ref()),
        ) {
            (Stage::Apply(due, _), _) => loaded.objects.apply(server, &inventory, due).await,
            (Stage::Prune(surplus, _), _) => {
                Teardown::carry_out(Teardown::delete(surplus), server).await
            }
            (Stage::Done, Some((release, wanted))) => release.install(cx, wanted).await,
            _ => Ok(()),
        }
    }

    async fn remains(&self, cx: &Context, intent: &AddonIntent) -> Result<Remains> {
        Ok(match self.site(cx, intent).await?.removal(cx).await? {
            Removal::Objects(stage) => Teardown::describe(stage),
            Removal::Release(_, remains) => remains,
        })
    }

    async fn undo(&self, cx: &Context, intent: &AddonIntent) -> Result<()> {
        let site = self.site(cx, intent).await?;
        let server = site.server;
        match site.removal(cx).await? {
            Removal::Objects(stage) => Teardown::carry_out(stage, server).await,
            Removal::Release(release, _) => release.undo(cx).await,
        }
    }

    /// Whoever puts it back in the file wants to keep what is left, and applying mends the rest.
    async fn survived(&self, cx: &Context, intent: &AddonIntent) -> Result<bool> {
        Ok((cx.spec.addon(&self.name)).is_some_and(|it| it.release() == intent.release.as_ref()))
    }
}
