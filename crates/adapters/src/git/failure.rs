//! What git's failures to reach or change the remote mean.

use url::Url;

use crate::{mentions, ssh};
use butler_ports::PortError;

/// Each entry: the phrases of which any makes a definite refusal, and what to do about it.
const REFUSALS: &[(&[&str], &str)] = &[
    (
        &[
            "could not read username",
            "authentication failed",
            "error: 401",
        ],
        "the server rejects the login: check `gitops.token` and `gitops.username`",
    ),
    (
        &["error: 403"],
        "give `gitops.token` the right to read and write the repository",
    ),
    (
        &["permission denied (", "load key"],
        "the server rejects `gitops.sshKey`: add its public half to the repository as a deploy key",
    ),
    (
        &[
            "not authorized to write",
            "marked as read only",
            "not have write access",
            "not allowed to push",
            "denied to ",
            "permission denied for writing",
        ],
        "give butler's key or token the right to write to the repository",
    ),
    (
        NOT_FOUND,
        "correct `gitops.url`, or create the repository, which butler does if the file has \
         `gitops.forge`; a token or key without access also gets this",
    ),
    (
        &["error: 30", "unable to update url base"],
        "set `gitops.url` to the address it redirects to",
    ),
    (
        &["certificate", "verification failed"],
        "name the server's authority in `gitops.caFile`, and use a name that its certificate lists",
    ),
];

const NOT_FOUND: &[&str] = &[
    "' not found",
    "error: 404",
    "is this a git repository",
    "not appear to be a git",
    "repository not found",
    "cannot find repository",
    "could not be found",
];

/// The ways in which a push loses to another.
const RACED: &[&str] = &[
    "[rejected]",
    "cannot lock ref",
    "failed to update ref",
    "incorrect old value",
    "reference already exists",
];

pub fn is_not_found(stderr: &str) -> bool {
    mentions(stderr, NOT_FOUND)
}

pub fn of_read(url: &Url, stderr: &str) -> PortError {
    let cause = format!("git cannot read {url}: {stderr}");
    refusal(url, stderr, &cause).unwrap_or(PortError::Unavailable(cause))
}

/// `report` is the output of `git push --porcelain`.
pub fn of_push(url: &Url, branch: &str, report: &str, stderr: &str) -> PortError {
    let cause = format!("git cannot push to {branch} of {url}: {stderr}");
    if mentions(report, RACED) || mentions(stderr, RACED) {
        moved(branch)
    } else if mentions(report, &["[remote rejected]"]) {
        let hint = "if the branch is protected, let butler push to it, set another \
                    `gitops.branch`, or merge the files that `butler render` writes";
        PortError::refused(cause, hint)
    } else {
        refusal(url, stderr, &cause).unwrap_or(PortError::Unanswered(cause))
    }
}

pub fn moved(branch: &str) -> PortError {
    PortError::Unavailable(format!(
        "somebody else has just changed the branch {branch}"
    ))
}

fn refusal(url: &Url, stderr: &str, cause: &str) -> Option<PortError> {
    if let Some(refusal) = ssh::unknown_host(url, stderr) {
        return Some(refusal);
    }
    let (_, hint) = REFUSALS
        .iter()
        .find(|(phrases, _)| mentions(stderr, phrases))?;
    Some(PortError::refused(cause, *hint))
}
