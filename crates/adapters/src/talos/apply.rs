//! Giving a node a config, with a reboot where that is what puts it in force.

use secrecy::{ExposeSecret, SecretString};
use tonic::Code;

use super::connection::{Connection, Failure};
use super::{inspect, reboot, refusal};
use butler_ports::{Access, Result};
use butler_talos_api::block::SystemDisk;
use butler_talos_api::cosi::Singleton;
use butler_talos_api::machine::{self, ApplyMode};
use butler_talos_config::{Settings, waits_for_reboot};

/// Returns whether the node reboots, or would.
pub async fn apply(
    node: &Connection,
    access: Access,
    config: &SecretString,
    dry_run: bool,
) -> Result<bool> {
    let waits = access == Access::Configured && {
        let live = inspect::config(node).await?;
        let [live, new] = [&live, config].map(|it| Settings::parse(it.expose_secret()));
        // A node that has yet to install reboots after that, and would lose a config before.
        waits_for_reboot(&live, &new)
            && node.optional::<SystemDisk>(SystemDisk::ID).await?.is_some()
    };
    let send = |mode| send(node, config, mode, dry_run);
    let refused = |failure: Failure| refusal::of_apply(&failure, access, config);
    let mode = if waits {
        ApplyMode::Reboot
    } else {
        ApplyMode::Auto
    };
    match send(mode).await {
        // From Talos 1.14 no apply reboots. A staged config does not show until the reboot, so a
        // run that is cut off between the two calls makes both again.
        Err(Failure {
            code: Some(Code::Unimplemented),
            ..
        }) if waits => {
            send(ApplyMode::Staged).await.map_err(refused)?;
            if !dry_run {
                reboot(node).await?;
            }
            Ok(true)
        }
        outcome => outcome.map_err(refused),
    }
}

/// Only writes it to STATE, which an upgrade leaves as it is.
pub async fn stage(node: &Connection, config: &SecretString) -> Result<()> {
    let sent = send(node, config, ApplyMode::Staged, false).await;
    (sent.map(drop)).map_err(|failure| refusal::of_apply(&failure, Access::Configured, config))
}

/// Returns whether the node chose to reboot.
async fn send(
    node: &Connection,
    config: &SecretString,
    mode: ApplyMode,
    dry_run: bool,
) -> Result<bool, Failure> {
    let request = machine::ApplyConfigurationRequest {
        data: config.expose_secret().as_bytes().into(),
        mode: mode.into(),
        dry_run,
    };
    let reply: machine::ApplyConfiguration =
        node.call(machine::APPLY_CONFIGURATION, request).await?;
    Ok(reply.mode() == ApplyMode::Reboot)
}
