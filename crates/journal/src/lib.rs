//! The event log: sled, a mirror of it in JSON lines, the hash chain over both, and the lock.
//!
//! sled alone would not do. Its flush is no fsync, a damaged file rolls back without a word, and
//! its lock shuts out readers. So the writer syncs by hand, and keeps `events.jsonl` as the copy
//! that checks sled and that readers use.

mod error;
mod folder;
mod head;
mod lock;
mod locked;
mod mirror;
mod record;
mod recover;
mod store;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

pub use error::JournalError;
pub use folder::Folder;
pub use lock::Holder;
pub use locked::{Locked, Other, compare};
pub use record::Record;
pub use writer::{Fence, Replica};

use butler_model::{Digest, Entry, State};
use butler_ports::{self as ports, Log};
use lock::Lock;
use writer::Writer;

type Result<T, E = JournalError> = std::result::Result<T, E>;

/// The journal of one cluster, open for writing. There is at most one at a time.
pub struct Journal {
    // Declared before the lock, so that the writer has stopped when the lock is released.
    writer: Writer,
    head: Arc<Mutex<Digest>>,
    fence: Option<Fence>,
    _lock: Lock,
}

pub struct Opened {
    pub journal: Journal,
    pub state: State,
    /// What was found damaged and has been rebuilt.
    pub repair: Option<String>,
}

impl Locked {
    /// From now on, each event goes to `replica` before it goes into the folder.
    pub fn open(
        self,
        replica: Option<Box<dyn Replica>>,
        on_durable: impl Fn(&Record) + Send + 'static,
    ) -> Result<Opened> {
        let last = self.records.last();
        let head = Arc::new(Mutex::new(last.map_or(Digest::ZERO, |it| it.hash)));
        let latest = Arc::clone(&head);
        let tap = move |record: &Record| {
            *latest.lock() = record.hash;
            on_durable(record);
        };
        let journal = Journal {
            head,
            fence: replica.as_ref().map(|it| it.fence()),
            writer: Writer::start(&self.folder, (self.store, replica), last, Box::new(tap))?,
            _lock: self.lock,
        };
        Ok(Opened {
            journal,
            state: self.state,
            repair: self.repair,
        })
    }
}

impl Log for Journal {
    fn append(&self, entry: Entry) -> BoxFuture<'static, ports::Result<()>> {
        self.writer.submit(Some(entry)).boxed()
    }

    fn head(&self) -> Digest {
        *self.head.lock()
    }

    fn check(&self) -> BoxFuture<'static, ports::Result<()>> {
        self.writer.submit(None).boxed()
    }

    fn check_time(&self) -> ports::Result<()> {
        self.fence.as_ref().map_or(Ok(()), |fence| fence())
    }
}

/// Reads the history from the mirror. It takes no lock, so it works while a run is writing.
pub fn read(folder: &Folder) -> Result<Vec<Record>> {
    let scan = mirror::scan(folder)?;
    match scan.damage {
        Some(damage) => Err(JournalError::MirrorDamaged(damage)),
        None => Ok(scan.records),
    }
}

/// Makes every check that [`Locked::acquire`] makes, and mends nothing. While a run is writing, sled
/// is left out.
pub fn verify(folder: &Folder) -> Result<(Vec<Record>, State)> {
    let written = head::read(folder);
    let is_at_rest = || holder(folder).is_none() && head::read(folder) == written;
    let check_both = || recover::diagnose(folder, &std::env::temp_dir())?.undamaged();
    let records = match is_at_rest().then(check_both) {
        Some(Ok(records)) => records,
        // No lock was taken, so a run that began meanwhile would explain any difference.
        Some(Err(error)) if is_at_rest() => return Err(error),
        _ => read(folder)?,
    };
    let state = replay(&records)?;
    Ok((records, state))
}

/// Folds records into the state after the last of them.
pub fn replay(records: &[Record]) -> Result<State> {
    fold(State::default(), records)
}

fn fold(mut state: State, records: &[Record]) -> Result<State> {
    for record in records {
        state
            .apply(&record.entry)
            .map_err(|cause| JournalError::Illegal {
                seq: record.seq,
                cause,
            })?;
    }
    Ok(state)
}

/// Who is writing right now, if anybody.
pub fn holder(folder: &Folder) -> Option<Holder> {
    lock::holder(folder)
}
