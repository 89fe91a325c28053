//! Whether a domain runs, and switching it on and off.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Libvirt;
use super::domain::{self, Domain};
use butler_model::Claim;
use butler_ports::{MachineStatus, PortError, Result};

const PRESS_EVERY: Duration = Duration::from_secs(1);

/// What a domain is doing.
#[derive(Debug, PartialEq, Eq)]
enum Power {
    On,
    Off,
    /// Its memory is kept, and this command lets it go on.
    Held(&'static str),
    Crashed,
    Changing(String),
}

impl Power {
    /// From `domstate --reason`.
    fn parse(text: &str) -> Self {
        let (state, reason) = text.split_once(" (").unwrap_or((text, ""));
        match (state, reason.trim_end_matches(')')) {
            ("running" | "idle", _) => Self::On,
            ("shut off", _) => Self::Off,
            ("crashed", _) | ("paused", "crashed") => Self::Crashed,
            ("paused", "starting up" | "shutting down" | "migrating" | "saving" | "dumping")
            | ("paused", "creating snapshot" | "post-copy") => Self::Changing(text.to_owned()),
            ("paused", _) => Self::Held("resume"),
            ("pmsuspended", _) => Self::Held("dompmwakeup"),
            _ => Self::Changing(text.to_owned()),
        }
    }
}

impl Libvirt {
    pub(super) async fn status(&self, claim: &Claim) -> Result<MachineStatus> {
        let Some(domain) = Domain::find(&self.virsh, claim.uuid).await? else {
            return Ok(MachineStatus::Absent);
        };
        let name = &domain.name;
        if !domain.carries(claim) {
            let what = format!("the domain {name} lacks butler's mark");
            return Ok(MachineStatus::Foreign(what));
        }
        Ok(match self.power(claim).await? {
            Power::On => MachineStatus::On,
            Power::Off | Power::Held(_) | Power::Crashed => MachineStatus::Off,
            Power::Changing(how) => MachineStatus::Busy(format!("the domain {name} is {how}")),
        })
    }

    pub(super) async fn start(&self, claim: &Claim) -> Result<()> {
        self.ours(claim).await?.ok_or_else(domain::gone)?;
        match self.power(claim).await? {
            Power::On | Power::Changing(_) => Ok(()),
            Power::Off => self.command("start", claim).await,
            Power::Held(command) => self.command(command, claim).await,
            Power::Crashed => {
                self.command("destroy", claim).await?;
                self.command("start", claim).await
            }
        }
    }

    /// Pulls the plug.
    pub(super) async fn stop(&self, claim: &Claim) -> Result<()> {
        match self.ours(claim).await?.is_some() && self.power(claim).await? != Power::Off {
            true => self.command("destroy", claim).await,
            false => Ok(()),
        }
    }

    /// Presses the power button again and again, as a guest that is still booting misses it. The
    /// guest agent is no way: it has been seen to reboot Talos in maintenance mode.
    pub(super) async fn wind_down(&self, claim: &Claim) -> Result<()> {
        self.ours(claim).await?.ok_or_else(domain::gone)?;
        let (uuid, deadline) = (claim.uuid.to_string(), Instant::now() + self.shutdown_grace);
        while Instant::now() < deadline {
            match self.power(claim).await? {
                Power::On => match self.virsh.change(&["shutdown", &uuid, "--mode=acpi"]).await {
                    // It may have gone off since the look.
                    Ok(()) | Err(PortError::Unavailable(_)) => {}
                    Err(error) => return Err(error),
                },
                Power::Changing(_) => {}
                Power::Off | Power::Held(_) | Power::Crashed => break,
            }
            sleep(PRESS_EVERY).await;
        }
        self.stop(claim).await
    }

    pub(super) async fn require_off(&self, claim: &Claim) -> Result<()> {
        match self.power(claim).await? {
            Power::Off => Ok(()),
            _ => Err(PortError::Unavailable("its domain is not off".into())),
        }
    }

    async fn power(&self, claim: &Claim) -> Result<Power> {
        let uuid = claim.uuid.to_string();
        let state = self.virsh.read(&["domstate", &uuid, "--reason"]).await?;
        Ok(Power::parse(state.trim()))
    }

    pub(super) async fn command(&self, command: &str, claim: &Claim) -> Result<()> {
        self.virsh.change(&[command, &claim.uuid.to_string()]).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_that_ends_by_itself_is_waited_for() {
        assert_eq!(Power::parse("paused (I/O error)"), Power::Held("resume"));
        let starting = "paused (starting up)";
        assert_eq!(Power::parse(starting), Power::Changing(starting.into()));
    }
}
