//! A power cut, and the way back from it.

use super::{Result, Runner, View, eventually, not_run, passed, require};
use crate::terminal::failure::Failure;
use butler_manifests::endpoint;
use butler_model::{Claim, Role};
use butler_ports::{MachineStatus, PortError};
use butler_spec::Timeouts;

impl Runner<'_> {
    pub(super) async fn power_cut(&mut self) -> Result {
        let view = self.cluster.view().await?;
        let choose = async || {
            let holders = view.health().await.vip_holders;
            let has_vip = view.spec.network.endpoint.vip().is_some();
            let claim = (self
                .claims
                .iter()
                .filter(|it| it.role == Role::ControlPlane))
            .find(|it| !has_vip || holders.contains(&it.node))
            .ok_or_else(|| Failure::new("no control plane holds the VIP"))?;
            Ok((claim.clone(), view.reported_boot(&claim.node).await?))
        };
        let (claim, boot) = eventually(view.spec.timeouts.kubernetes, choose).await?;
        if let Err(refusal) = cut_power(&view, &claim).await? {
            return not_run(refusal.to_string());
        }
        let seen = format!("{} is off", claim.node);
        self.cut = Some((claim, boot));
        passed(seen)
    }

    pub(super) async fn failover(&self) -> Result {
        let Some((claim, _)) = &self.cut else {
            return not_run("no power was cut");
        };
        let view = self.cluster.view().await?;
        if view.state.control_planes().len() < 3 {
            return not_run("it takes three control planes");
        }
        let host = endpoint::host(&view.spec, &view.state);
        let host = host.ok_or_else(|| Failure::new("the cluster has no endpoint"))?;
        let look = async || Ok(view.ports.kube.ready_at(&host).await?);
        eventually(view.spec.timeouts.kubernetes, look).await?;
        view.has_status(claim, MachineStatus::Off).await?;
        passed(format!("it is ready at {host}, with {} off", claim.node))
    }

    pub(super) async fn power_on(&self) -> Result {
        let Some((claim, old_boot)) = &self.cut else {
            return not_run("no power was cut");
        };
        let view = self.up().await?;
        require(view.claims() == self.claims, "`up` replaced a machine")?;
        // Its Node may still say Ready from before the cut.
        let look = async || {
            let is_new = view.reported_boot(&claim.node).await? != *old_boot;
            require(
                is_new,
                format!("{} has not reported since the cut", claim.node),
            )?;
            view.is_whole().await
        };
        let seen = eventually(view.spec.timeouts.kubernetes, look).await?;
        passed(format!("{} reports a new boot. {seen}", claim.node))
    }
}

/// The inner error is the provider's refusal.
pub async fn cut_power(view: &View, claim: &Claim) -> Result<std::result::Result<(), PortError>> {
    let Timeouts { machine, .. } = view.spec.timeouts;
    let cut = async || match view.ports.provider.power_off(claim).await {
        Err(refusal @ PortError::Refused { .. }) => Ok(Err(refusal)),
        other => Ok(Ok(other?)),
    };
    let outcome = eventually(machine, cut).await?;
    if outcome.is_ok() {
        eventually(machine, async || {
            view.has_status(claim, MachineStatus::Off).await
        })
        .await?;
    }
    Ok(outcome)
}
