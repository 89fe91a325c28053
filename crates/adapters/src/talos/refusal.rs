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
    // Until Talos 1.13, maintenance mode gives no code of its own to a config that it cannot parse.
    let is_unparsed =
        access == Access::Maintenance && mentions(&failure.text, &["failed to parse"]);
    if failure.code == Some(Code::InvalidArgument) || is_unparsed {
        let hint = "check the patches, and that the node runs the Talos version in the file";
        return PortError::refused(failure.describe(&scrubber), hint);
    }
    // Talos 1.14 says so on an open connection, once an earlier request has ended maintenance mode.
    if access == Access::Maintenance && failure.code == Some(Code::PermissionDenied) {
        return PortError::Unavailable(failure.describe(&scrubber));
    }
    failure.of_change(&scrubber)
}

/// Three different conditions share one status code.
pub fn of_bootstrap(failure: &Failure) -> PortError {
    match failure.of_change(&Scrubber::default()) {
        PortError::Unavailable(cause) | PortError::Refused { cause, .. }
            if mentions(&failure.text, &["control plane"]) =>
        {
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
    if says(&["validating installer image"]) {
        of_pull(failure)
    } else if says(&["create etcd client", "upgrade mutex", "validating etcd"]) {
        PortError::Unavailable(failure.describe(&Scrubber::default()))
    } else {
        failure.of_change(&Scrubber::default())
    }
}

pub fn of_pull(failure: &Failure) -> PortError {
    let cause = failure.describe(&Scrubber::default());
    if mentions(
        &failure.text,
        &["not found", "parse image reference", "invalid installer"],
    ) || failure.code == Some(Code::NotFound)
    {
        let hint = "check `talos.version`, and that the image factory knows the schematic";
        return PortError::refused(cause, hint);
    }
    PortError::Unavailable(cause)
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
