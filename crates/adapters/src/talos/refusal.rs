//! What a node's refusals mean, where the status code does not tell.

use secrecy::{ExposeSecret, SecretString};
use tonic::Code;

use super::connection::Failure;
use crate::mentions;
use crate::scrub::Scrubber;
use butler_ports::{Access, PortError};

pub fn of_apply(failure: &Failure, access: Access, config: &SecretString) -> PortError {
    let mut scrubber = Scrubber::default();
    scrubber.hide_yaml(config.expose_secret());
    match (failure.code, access) {
        // Maintenance mode gives no code of its own to a config that it cannot parse.
        (Some(Code::InvalidArgument), _) | (Some(Code::Unknown), Access::Maintenance) => {
            PortError::refused(
                failure.describe(&scrubber),
                "check the patches, and that the node runs the Talos version in the file",
            )
        }
        _ => failure.of_change(&scrubber),
    }
}

/// Three different conditions share one status code.
pub fn of_bootstrap(failure: &Failure) -> PortError {
    match failure.of_change(&Scrubber::default()) {
        PortError::Unavailable(cause) if mentions(&failure.text, &["control plane"]) => {
            PortError::refused(cause, "check that no patch changes `machine.type`")
        }
        PortError::Unavailable(cause) if mentions(&failure.text, &["time"]) => {
            PortError::Unavailable(format!(
                "{cause}; the node's clock needs an NTP server that it can reach, which a patch \
                 can name in `machine.time.servers`"
            ))
        }
        other => other,
    }
}

/// Talos checks the image and then etcd before it starts anything.
pub fn of_upgrade(failure: &Failure) -> PortError {
    let says = |phrases| failure.code.is_some() && mentions(&failure.text, phrases);
    let cause = failure.describe(&Scrubber::default());
    let is_about_image = says(&["validating installer image"]);
    if is_about_image && says(&["not found", "parse image reference", "invalid installer"]) {
        let hint = "check `talos.version`, and that the image factory knows the schematic";
        PortError::refused(cause, hint)
    } else if is_about_image || says(&["create etcd client", "upgrade mutex", "validating etcd"]) {
        PortError::Unavailable(cause)
    } else {
        failure.of_change(&Scrubber::default())
    }
}

/// etcd makes these checks before it proposes the removal.
pub fn of_removal(failure: &Failure) -> PortError {
    let checks = [
        "create etcd client",
        "no leader",
        "unhealthy cluster",
        "not enough started members",
    ];
    match failure.of_change(&Scrubber::default()) {
        PortError::Unanswered(cause) if mentions(&failure.text, &checks) => {
            PortError::Unavailable(cause)
        }
        other => other,
    }
}
