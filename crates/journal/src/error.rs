//! Why a journal cannot be used.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::Holder;
use butler_model::IllegalEvent;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("{}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("the cluster is busy: {}", .0.as_deref().map_or("another butler is working on it".into(), Holder::to_string))]
    Busy(Option<Box<Holder>>),
    #[error("events.jsonl is damaged at {0}")]
    MirrorDamaged(Damage),
    #[error("the sled log in log/ is damaged at {0}")]
    StoreDamaged(Damage),
    #[error(
        "neither copy of the journal is whole: events.jsonl fails at {mirror}; log/ fails at {store}"
    )]
    BothDamaged { mirror: Damage, store: Damage },
    #[error("events.jsonl and log/ tell different histories from event {seq} on")]
    Diverged { seq: u64 },
    #[error("the other copy of the history is damaged at {0}")]
    CopyDamaged(Damage),
    #[error("the journal is gone, but {} shows that there was one", witness.display())]
    Lost { witness: PathBuf },
    #[error("event {seq} was written by a newer butler: {detail}")]
    TooNew { seq: u64, detail: String },
    #[error("event {seq} cannot follow those before it: {cause}")]
    Illegal { seq: u64, cause: IllegalEvent },
}

impl JournalError {
    /// Whether no whole copy of the history is left in the folder.
    pub fn is_loss(&self) -> bool {
        matches!(self, Self::Lost { .. } | Self::BothDamaged { .. })
    }
}

/// The first event of a copy that cannot be trusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    pub seq: u64,
    pub reason: String,
}

impl Damage {
    pub(super) fn new(seq: u64, reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self { seq, reason }
    }

    /// Of a copy that ends too early, after this many events.
    pub(super) fn ends_after(events: usize) -> Self {
        Self::new(events as u64 + 1, "it is missing or cut short")
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "event {}: {}", self.seq, self.reason)
    }
}

/// Names the file in an I/O error.
pub trait At<T> {
    fn at(self, path: &Path) -> Result<T, JournalError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, JournalError> {
        self.map_err(|source| JournalError::Io {
            path: path.to_owned(),
            source,
        })
    }
}
