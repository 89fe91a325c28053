//! Upgrading Talos, with whichever calls the node serves.

use tonic::Code;

use super::connection::Connection;
use super::{images, reboot, refusal};
use crate::scrub::Scrubber;
use butler_model::Quoted;
use butler_ports::{PortError, Result};
use butler_talos_api::lifecycle::{self, Containerd, Upgraded};
use butler_talos_api::machine;

/// The older call comes first while Talos has it: the node finishes that by itself, where the
/// newer one's installer would die with butler.
pub async fn upgrade(node: &Connection, image: &str) -> Result<()> {
    let request = machine::UpgradeRequest {
        image: image.into(),
        force: false,
    };
    match node.call(machine::UPGRADE, request).await {
        Ok(machine::Upgrade { .. }) => Ok(()),
        Err(failure) if failure.code == Some(Code::Unimplemented) => {
            let name = images::pull_into(node, Containerd::IN_MEMORY, image).await;
            install(node, name.map_err(|failure| refusal::of_pull(&failure))?).await?;
            reboot(node).await
        }
        Err(failure) => Err(refusal::of_upgrade(&failure)),
    }
}

async fn install(node: &Connection, image_name: String) -> Result<()> {
    let request = lifecycle::UpgradeRequest {
        containerd: Some(Containerd::IN_MEMORY),
        source: Some(lifecycle::Source { image_name }),
    };
    let scrubber = Scrubber::default();
    let replies = node.collect::<Upgraded>(lifecycle::UPGRADE, request).await;
    let replies = replies.map_err(|failure| failure.of_change(&scrubber))?;
    let progress = || replies.iter().rev().filter_map(|it| it.progress.as_ref());
    match progress().find_map(|it| it.exit_code) {
        Some(0) => Ok(()),
        Some(code) => {
            let last = progress()
                .find_map(|it| it.message.as_deref())
                .unwrap_or_default();
            Err(PortError::refused(
                format!(
                    "the installer on {} ended with {code}: {}",
                    node.address,
                    Quoted(scrubber.scrub(last))
                ),
                "the node still runs its old release; mend that, and run the same command again",
            ))
        }
        None => Err(node.malformed(lifecycle::UPGRADE).of_change(&scrubber)),
    }
}
