//! What has to be known before a run may change anything. All of it only looks.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;

use super::advice::{SERVICE_RANGES_HINT, SERVICE_RANGES_RISK};
use super::task::{ObservedStatus, Task};
use super::{Engine, Error, Result, retry};
use butler_manifests::node_addresses;
use butler_model::{Claim, Identity, Import, NodeName, Phase, StepKind, kind};
use butler_plan as plan;
use butler_ports::{self as ports, MachineStatus};
use butler_spec::{Endpoint, Outgoing, Provider, Spec};
use butler_steps::{Gap, published_head, some_of};

/// How long a survey waits for a provider that does not answer. Nothing has begun yet, so it is
/// kinder to say so soon.
pub const TIMEOUT: Duration = Duration::from_secs(10);

/// What `up` has to do before it can go forward.
#[derive(Debug, Default)]
pub struct Survey {
    /// Machines that the file no longer asks for as they are. The caller gets consent for these.
    pub removals: Vec<Outgoing>,
    /// And the same for add-ons.
    pub dropped_addons: Vec<String>,
    /// Nodes whose configs came with an import, and are going to be replaced. These need it too.
    pub inherited: Vec<NodeName>,
    /// False if there are only machines that were requested and never seen, and so hold no data.
    pub erases_data: bool,
    /// Every machine has been deleted behind butler's back.
    pub(super) vanished: bool,
    /// Machines of ours that the journal does not know, to be taken in.
    pub(super) orphans: Vec<Claim>,
    pub(super) catch_up: bool,
}

/// The machines that carry this cluster's name.
#[derive(Default)]
pub struct OwnedMachines {
    pub known: usize,
    /// Ours, and not in the journal.
    pub orphans: Vec<Claim>,
    /// Of another cluster with the same name.
    pub name_conflicts: Vec<Claim>,
}

impl Engine {
    /// `recorded` is the spec that `up` last worked towards. With `catch_up`, a journal that is
    /// older than the cluster is brought up to date instead of refused.
    pub async fn survey(&self, recorded: Option<&Spec>, catch_up: bool) -> Result<Survey> {
        self.check_secrets().await?;
        self.check_supplied_secrets()?;
        self.cx.reads_edits.set(true);
        let list_owned = self.list_owned().await?;
        list_owned.refuse_name_conflicts(&self.cx.identity)?;
        if !catch_up {
            list_owned.refuse_orphans()?;
            self.check_published_head().await?;
        }
        if let Some(recorded) = recorded {
            self.check_provider(&recorded.provider, &list_owned)?;
        }
        let vanished =
            list_owned.known == 0 && list_owned.orphans.is_empty() && self.has_vanished().await?;
        let (spec, state) = (&self.cx.spec, self.cx.state());
        let (refusals, removals) = match recorded.filter(|_| !vanished) {
            Some(recorded) => (
                plan::refusals(recorded, spec, &state),
                spec.node_diff(&state).outgoing,
            ),
            None => Default::default(),
        };
        if !refusals.is_empty() {
            return Err(Error::Impossible(refusals));
        }
        // A cluster that has run without them goes on, with a warning.
        let lacks_ranges = |spec| node_addresses::needs_service_ranges(spec, &state);
        if lacks_ranges(spec) && !recorded.is_some_and(lacks_ranges) {
            return Err(Error::Refused {
                step: StepKind::KubeVip.id(),
                cause: SERVICE_RANGES_RISK.to_owned(),
                hint: SERVICE_RANGES_HINT.to_owned(),
            });
        }
        let existed = |it: &Outgoing| state.evidence::<kind::Machine>(Some(&it.node)).is_some();
        let installed = state.addons().map(|(name, _)| name.to_owned());
        let dropped_addons =
            Vec::from_iter(installed.filter(|it| !vanished && spec.addon(it).is_none()));
        let mut inherited = Vec::from_iter(state.machines().map(|it| it.claim.node.clone()));
        inherited.retain(|it| {
            state
                .intent::<kind::Config>(Some(it))
                .is_some_and(|it| it.inherited)
        });
        Ok(Survey {
            inherited,
            erases_data: removals.iter().any(existed) || !dropped_addons.is_empty(),
            dropped_addons,
            removals,
            vanished,
            orphans: list_owned.orphans,
            catch_up,
        })
    }

    /// The checks of a survey, for a command that works from the recorded spec.
    pub async fn survey_for_mending(&self, recorded: &Provider) -> Result<()> {
        self.check_secrets().await?;
        let list_owned = self.list_owned().await?;
        list_owned.refuse_orphans()?;
        self.check_provider(recorded, &list_owned)?;
        self.check_published_head().await
    }

    /// Fails if another copy of the state folder has changed the cluster since. A cluster that does
    /// not answer cannot say.
    pub(super) async fn check_published_head(&self) -> Result<()> {
        if self.cx.state().phase() < Phase::Bootstrapped || self.cx.state().restore().is_some() {
            return Ok(());
        }
        match tokio::time::timeout(TIMEOUT, published_head(&self.cx)).await {
            Ok(Ok(Some(head))) if !self.cx.state().has_published(head) => {
                Err(Error::StaleState(format!(
                    "the event {}, which the ConfigMap butler-info names",
                    head.short()
                )))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn list_owned(&self) -> Result<OwnedMachines> {
        if self.cx.state().import() == Some(Import::Unfinished) {
            return Err(Error::Importing);
        }
        let (provider, identity) = (&self.cx.ports.provider, &self.cx.identity);
        let marked = retry::within(TIMEOUT, async || provider.marked(&identity.name).await).await?;
        let known: BTreeSet<_> = (self.cx.state().machines())
            .map(|machine| machine.claim.uuid)
            .collect();
        let mut list_owned = OwnedMachines::default();
        for claim in marked {
            if claim.cluster.id != identity.id {
                list_owned.name_conflicts.push(claim);
            } else if known.contains(&claim.uuid) {
                list_owned.known += 1;
            } else {
                list_owned.orphans.push(claim);
            }
        }
        Ok(list_owned)
    }

    /// Fails if the cluster has had secrets and they are missing or different now.
    pub(super) async fn check_secrets(&self) -> Result<()> {
        let secrets = Task::needed(&StepKind::Secrets.id(), &[])?;
        secrets.inspect(&self.cx).await.map(drop)
    }

    /// At the wrong provider every machine looks deleted, and would be made again or written off.
    pub(super) fn check_provider(
        &self,
        recorded: &Provider,
        list_owned: &OwnedMachines,
    ) -> Result<()> {
        let place = |provider: &Provider| match provider.endpoint() {
            Some(endpoint) => format!("{} at {endpoint}", provider.name()),
            None => provider.name().to_owned(),
        };
        let (was, now) = (place(recorded), place(&self.cx.spec.provider));
        if was != now && list_owned.known == 0 && !self.confirmed_machines().is_empty() {
            return Err(Error::OtherProvider(format!(
                "provider was {was}, and is now {now}"
            )));
        }
        Ok(())
    }

    /// Fails if something is there that only a later run of butler can have made.
    pub(super) async fn check_not_stale(&self, above: Phase) -> Result<()> {
        let nodes = self.cx.state().nodes();
        let configs = nodes.iter().map(|node| StepKind::Config.of(&node.name));
        let network = &self.cx.spec.network;
        let telling = [
            Some(StepKind::Etcd),
            matches!(network.endpoint, Endpoint::KubeVip { .. }).then_some(StepKind::KubeVip),
            network.cni.helm.as_ref().map(|_| StepKind::Cni),
        ];
        let telling = telling.into_iter().flatten().map(StepKind::id);
        for id in configs.chain(telling) {
            let next = {
                let state = self.cx.state();
                let phase = id.kind.phase();
                !state.may_predate_record(id.kind)
                    && state.live(&id).is_none()
                    && phase > above
                    && phase.previous() <= state.phase()
            };
            if next
                && let Ok(ObservedStatus::Unrecorded | ObservedStatus::Missing(Gap::Drifted(_))) =
                    Task::needed(&id, &nodes)?.inspect(&self.cx).await
            {
                return Err(Error::StaleState(id.to_string()));
            }
        }
        Ok(())
    }

    pub(super) async fn is_absent(&self, claim: &Claim) -> ports::Result<bool> {
        let observe = async || self.cx.ports.provider.observe(claim).await;
        if retry::within(TIMEOUT, observe).await? != MachineStatus::Absent {
            return Ok(false);
        }
        self.cx.check_gone(claim).await.map(|()| true)
    }

    /// Fails if `destroy` would write off a machine that still runs.
    pub(super) async fn check_none_is_hidden(
        &self,
        list_owned: &OwnedMachines,
    ) -> ports::Result<()> {
        let mut machines = self.confirmed_machines();
        machines.retain(|it| self.cx.state().inventory_host(&it.node).is_none());
        if list_owned.known >= machines.len() {
            return Ok(());
        }
        let check = async |claim| match self.cx.ports.provider.observe(claim).await {
            Ok(MachineStatus::Absent) => self.cx.check_gone(claim).await,
            _ => Ok(()),
        };
        try_join_all(machines.iter().map(check)).await.map(drop)
    }

    /// The machines that have been seen to exist.
    pub(super) fn confirmed_machines(&self) -> Vec<Claim> {
        let state = self.cx.state();
        (state.machines().map(|machine| &machine.claim))
            .filter(|claim| state.evidence::<kind::Machine>(Some(&claim.node)).is_some())
            .cloned()
            .collect()
    }

    async fn has_vanished(&self) -> Result<bool> {
        let machines = self.confirmed_machines();
        let absent = try_join_all(machines.iter().map(|claim| self.is_absent(claim))).await?;
        Ok(!machines.is_empty() && !absent.contains(&false))
    }
}

impl OwnedMachines {
    pub fn refuse_name_conflicts(&self, cluster: &Identity) -> Result<()> {
        match self.name_conflicts.is_empty() {
            true => Ok(()),
            false => Err(Error::OtherCluster {
                name: cluster.name.clone(),
                machines: names(&self.name_conflicts),
            }),
        }
    }

    pub fn refuse_orphans(&self) -> Result<()> {
        if self.orphans.is_empty() {
            return Ok(());
        }
        let machines = names(&self.orphans);
        Err(Error::StaleState(format!("the machines {machines}")))
    }
}

pub fn names(claims: &[Claim]) -> String {
    let name = |claim: &Claim| format!("{} (id {})", claim.node, claim.placement.id);
    some_of(claims.iter().map(name))
}
