//! Who this process is, for locks, leases and the journal.

use jiff::Timestamp;

use butler_journal::Holder;
use butler_model::{Invocation, Note};

/// This process, as others are told of it.
pub fn this_butler(command: &str) -> Holder {
    Holder {
        command: command.to_owned(),
        by: Invocation {
            user: Note::new(whoami::username().unwrap_or_else(|_| "unknown".into())),
            host: Note::new(whoami::hostname().unwrap_or_else(|_| "unknown".into())),
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
        },
        since: Timestamp::now(),
    }
}
