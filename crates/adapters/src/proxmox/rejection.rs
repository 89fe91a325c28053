//! What Proxmox's errors mean. Nearly all have status 500, so the text has to decide.

use reqwest::StatusCode;

use crate::mentions;
use butler_ports::PortError;

const PERMISSIONS: &str = "grant the privileges that docs/proxmox.md lists, to the token itself \
                           if it has separate privileges";

/// Proxmox changed nothing, and may well agree later.
const PASSING: &[&str] = &[
    "can't lock file",
    "lock request timeout",
    "is locked",
    "already exists",
    "no quorum",
    "is running - destroy failed",
    "refusing to override existing file",
    "file change by other user",
];

/// Each entry: the phrases that all appear in a definite refusal, and what to do about it.
const REFUSALS: &[(&[&str], &str)] = &[
    (&["permission check failed"], PERMISSIONS),
    (
        &["protection mode"],
        "turn off Protection in the VM's options",
    ),
    (
        &["bridge '", "does not exist"],
        "set `bridge` to one that every host has",
    ),
    (&["storage '", "does not exist"], STORAGE),
    (&["storage '", "not available on node"], STORAGE),
    (&["storage '", "is disabled"], STORAGE),
    (&["storage '", "does not support"], STORAGE),
    (&["storage '", "not configured for content"], STORAGE),
    (&["not a file based storage"], STORAGE),
    (
        &["volume '", "does not exist"],
        "put the image back, or correct `iso`",
    ),
    (&["no such cluster node"], HOSTS),
    (&["hostname lookup", "failed"], HOSTS),
    (
        &["checksum mismatch"],
        "check `isoSha256` against the image",
    ),
    (&["no space left"], SPACE),
    (&["out of space"], SPACE),
    (&["insufficient free space"], SPACE),
    (&["vcpus allowed"], "lower the pool's `cpu`"),
    (
        &["pool '", "does not exist"],
        "create it, or correct `pool`",
    ),
    (
        &["bigger than the bridge mtu"],
        "lower the card's `mtu`, or raise the bridge's",
    ),
    (
        &["pci device mapping"],
        "mend the resource mapping for that host, or correct `pci`",
    ),
    (&["could not find a free device"], DEVICE),
    (&["pci device", "already in use"], DEVICE),
];
const STORAGE: &str = "set `storage` to a storage for disk images and `isoStorage` to one for \
                       ISO images or imports, each enabled on every host";
const HOSTS: &str = "list in `hosts` the node names that Proxmox shows";
const DEVICE: &str = "stop the VM that holds the device, or give the node another `host`";
const LEFTOVER: &str = "an earlier VM with that VMID has left its cloud-init volume behind; remove \
                        that with `pvesm free`";
const SPACE: &str = "free space on the storage, or lower the pool's `disk`";

/// A reply other than success.
#[derive(Debug)]
pub struct Rejection {
    request: String,
    status: StatusCode,
    text: String,
}

impl Rejection {
    pub fn new(request: String, status: StatusCode, text: String) -> Self {
        Self {
            request,
            status,
            text,
        }
    }

    pub fn mentions(&self, phrases: &[&str]) -> bool {
        mentions(&self.text, phrases)
    }

    pub fn is_unauthorized(&self) -> bool {
        self.status == StatusCode::UNAUTHORIZED
    }

    pub fn is_forbidden(&self) -> bool {
        self.status == StatusCode::FORBIDDEN
    }

    /// This host has no such VM, though another may.
    pub fn is_missing_vm(&self) -> bool {
        self.mentions(&["configuration file"]) && self.mentions(&["does not exist"])
    }
}

impl From<Rejection> for PortError {
    fn from(rejection: Rejection) -> Self {
        let cause = format!("Proxmox answered {}: {}", rejection.request, rejection.text);
        if rejection.is_missing_vm() {
            return Self::Unavailable(cause);
        }
        match rejection.status.as_u16() {
            401 => Self::refused(
                format!("Proxmox rejects the credentials: {}", rejection.text),
                "check `token`, or `username` (with its @realm) and `password`",
            ),
            403 => Self::refused(cause, PERMISSIONS),
            408 | 429 => Self::Unavailable(cause),
            595 => Self::Unavailable(format!(
                "{cause}: that Proxmox host is down, so start it or move its VMs to another"
            )),
            400 => recognise(&rejection.text, &cause).unwrap_or_else(|| {
                Self::refused(
                    cause,
                    "correct that setting under `provider.proxmox` or `pools`",
                )
            }),
            ..=499 | 501 => Self::refused(cause, "check that `endpoint` is Proxmox VE 8 or later"),
            _ => recognise(&rejection.text, &cause).unwrap_or(Self::Unanswered(cause)),
        }
    }
}

/// Sorts the exit status of a task that failed.
pub fn task_failure(task: &str, exit_status: &str) -> PortError {
    let cause = format!("{task} failed: {exit_status}");
    recognise(exit_status, &cause).unwrap_or_else(|| {
        // Such a task stopped part of the way through.
        if mentions(
            exit_status,
            &["timeout", "timed out", "interrupt", "unexpected status"],
        ) {
            PortError::Unanswered(cause)
        } else {
            PortError::refused(cause, "read the task's log in Proxmox")
        }
    })
}

fn recognise(text: &str, cause: &str) -> Option<PortError> {
    // Its name is fixed, so no later try would fare better.
    if mentions(text, &["-cloudinit"]) && mentions(text, &["already exists", "file exists"]) {
        return Some(PortError::refused(cause, LEFTOVER));
    }
    if mentions(text, PASSING) {
        return Some(PortError::Unavailable(cause.into()));
    }
    let (_, hint) = REFUSALS
        .iter()
        .find(|(phrases, _)| phrases.iter().all(|phrase| mentions(text, &[phrase])))?;
    Some(PortError::refused(cause, *hint))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::kind;

    #[test]
    fn replies_are_sorted_by_what_they_prove() {
        for (status, text, expected) in [
            (401, "authentication failure", "refused"),
            (
                403,
                "Permission check failed (/vms/100, VM.Allocate)",
                "refused",
            ),
            (
                400,
                "Parameter verification failed. cores: too many",
                "refused",
            ),
            (302, "302 Found", "refused"),
            (500, "storage 'fast' does not exist", "refused"),
            (
                500,
                "can't remove VM 100 - protection mode enabled",
                "refused",
            ),
            (
                500,
                "unable to create VM 100 - VM 100 already exists on node 'a'",
                "unavailable",
            ),
            (
                500,
                "can't lock file '/var/lock/x' - got timeout",
                "unavailable",
            ),
            (
                500,
                "Configuration file 'nodes/a/100.conf' does not exist",
                "unavailable",
            ),
            (595, "No route to host", "unavailable"),
            (596, "Connection timed out", "unanswered"),
            (500, "something new", "unanswered"),
            (502, "502 Bad Gateway", "unanswered"),
        ] {
            let status = StatusCode::from_u16(status).unwrap();
            let error = Rejection::new("POST /x".into(), status, text.into()).into();
            assert_eq!(kind(&error), expected, "{text}");
        }
    }

    #[test]
    fn failed_tasks_are_sorted_too() {
        for (text, expected) in [
            ("bridge 'vmbr9' does not exist", "refused"),
            ("download failed: exit code 8", "refused"),
            (
                "cfs-lock 'storage-a' error: got lock request timeout",
                "unavailable",
            ),
            (
                "checksum mismatch (file change by other user?)",
                "unavailable",
            ),
            (
                "rbd create 'vm-100-cloudinit' error: rbd image already exists",
                "refused",
            ),
            ("unexpected status", "unanswered"),
        ] {
            assert_eq!(kind(&task_failure("a task", text)), expected, "{text}");
        }
    }
}
