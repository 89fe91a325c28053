//! Changes to who can open a cluster's state.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::clusters::Selected;
use crate::terminal::failure::Failure;
use butler_adapters::secret_store::Recipients;
use butler_journal::Record;
use butler_model::{Event, Invocation, Note};

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Change {
    /// An age public key. Of a post-quantum one, the start.
    pub recipient: String,
    /// Otherwise it is removed.
    pub added: bool,
}

impl Change {
    pub fn into_event(self, by: Invocation) -> Event {
        Event::RecipientChanged {
            recipient: Note::new(self.recipient),
            added: self.added,
            by,
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.added { "Adding" } else { "Removing" };
        write!(f, "{verb} the recipient {}", self.recipient)
    }
}

/// What `up` would change. A file that lists nobody leaves the recipients as they are.
pub fn pending(cluster: &Selected) -> Result<Vec<Change>, Failure> {
    let listed = Recipients::from_iter(&cluster.storage.recipients);
    Ok(match listed.is_empty() {
        true => Vec::new(),
        false => between(&cluster.encrypted_dir.recipients()?, &listed),
    })
}

pub fn between(before: &Recipients, after: &Recipients) -> Vec<Change> {
    changes(&before.names().collect(), &after.names().collect())
}

/// What the history has yet to say. It goes by the folder, so a change is recorded even if the
/// command that made it was killed.
pub fn unrecorded(cluster: &Selected, history: &[Record]) -> Result<Vec<Change>, Failure> {
    let mut recorded = BTreeSet::new();
    for record in history {
        if let Event::RecipientChanged {
            recipient, added, ..
        } = &record.entry.event
        {
            match added {
                true => recorded.insert(recipient.to_string()),
                false => recorded.remove(recipient.as_str()),
            };
        }
    }
    let actual = cluster.encrypted_dir.recipients()?;
    Ok(changes(&recorded, &actual.names().collect()))
}

fn changes(before: &BTreeSet<String>, after: &BTreeSet<String>) -> Vec<Change> {
    let change = |key: &String| Change {
        recipient: key.clone(),
        added: after.contains(key),
    };
    before.symmetric_difference(after).map(change).collect()
}
