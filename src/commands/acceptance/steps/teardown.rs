//! A rollback, `destroy`, and what has to survive them.

use serde_json::Value as Json;

use super::{
    Result, Runner, View, eventually, is_about, not_run, passed, require, too_late, whole,
};
use crate::commands::acceptance::workspace::assets;
use crate::terminal::failure::Failure;
use butler_model::{Claim, Event, Phase, StepKind};
use butler_ports::MachineStatus;
use butler_steps::NAMESPACE;

impl Runner<'_> {
    pub(super) async fn rollback(&self) -> Result {
        let before = cluster_uid(&self.cluster.view().await?).await?;
        self.cluster.run("rollback --to healthy --yes").await?;
        let history = self.cluster.cluster.history()?;
        let saved = history.iter().rev().find_map(|it| match &it.entry.event {
            Event::SnapshotSaved { bytes, .. } => Some(*bytes),
            _ => None,
        });
        let bytes = saved.ok_or_else(|| Failure::new("no snapshot was saved"))?;

        let view = self.up().await?;
        require(view.claims() == self.claims, "a machine was replaced")?;
        let seen = whole(&view).await?;
        require(
            cluster_uid(&view).await? != before,
            "the old etcd has survived",
        )?;
        passed(format!(
            "a snapshot of {bytes} bytes, and a new etcd. {seen}"
        ))
    }

    pub(super) async fn kill_at_destroy(&mut self) -> Result {
        self.assets = assets(&self.cluster.cluster.state()?).cloned().collect();
        let mut destroy = self.cluster.start("destroy --yes")?;
        // Wiping a borrowed machine is what takes the time, and it comes first.
        let is_gone = |event: &Event| {
            matches!(event, Event::UndoConfirmed { .. })
                && (is_about(event, StepKind::Machine) || is_about(event, StepKind::Config))
        };
        destroy.until(is_gone).await;
        destroy.kill().await?;
        let state = self.cluster.cluster.state()?;
        match (state.machines().count(), assets(&state).count()) {
            (0, 0) => too_late("everything was gone"),
            (machines, other) => passed(format!(
                "still to go: machines: {machines}; other resources: {other}"
            )),
        }
    }

    pub(super) async fn destroy(&self) -> Result {
        self.cluster.run("destroy --yes").await?;
        let view = self.cluster.view().await?;
        let phase = view.state.phase();
        require(phase == Phase::Empty, format!("it is {phase}"))?;
        let is_inventory_host = view.spec.inventory().is_some();
        let look = async || {
            view.lists(&[]).await?;
            for claim in &self.claims {
                match is_inventory_host {
                    true => view.is_handed_back(claim).await?,
                    false => require(
                        is_gone(&view, claim).await?,
                        format!("{} exists", claim.node),
                    )?,
                }
            }
            for asset in &self.assets {
                require(!view.has_asset(asset).await?, format!("{asset} exists"))?;
            }
            Ok(())
        };
        eventually(view.spec.timeouts.machine, look).await?;
        passed(match is_inventory_host {
            true => "every machine waits in maintenance mode",
            false => "the provider has none of its machines, nor anything that they needed",
        })
    }

    pub(super) async fn survival(&self) -> Result {
        let Some(bystander) = self.bystander else {
            return not_run("butler makes no machines on metal");
        };
        let view = bystander.view().await?;
        let claims = view.claims();
        require(!claims.is_empty(), "its journal has no machine")?;
        view.lists(&claims).await?;
        for claim in &claims {
            view.has_status(claim, MachineStatus::Off).await?;
        }
        for asset in assets(&view.state) {
            require(view.has_asset(asset).await?, format!("{asset} is gone"))?;
        }
        passed("it is still off, with its mark and all that it needs")
    }
}

/// Its place may have been given to somebody else since.
async fn is_gone(view: &View, claim: &Claim) -> Result<bool> {
    let status = view.ports.provider.observe(claim).await?;
    Ok(matches!(
        status,
        MachineStatus::Absent | MachineStatus::Foreign(_)
    ))
}

/// That of `kube-system`, which lasts as long as etcd's data.
async fn cluster_uid(view: &View) -> Result<Json> {
    let look = async || view.get(&NAMESPACE.named("kube-system")).await;
    Ok(eventually(view.spec.timeouts.kubernetes, look).await?["metadata"]["uid"].take())
}
