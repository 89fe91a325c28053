//! A journal that is locked and mended, before anything new is written to it.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use super::error::At;
use super::lock::Lock;
use super::record::Tip;
use super::store::Store;
use super::{Folder, Holder, JournalError, Record, Result, fold, mirror, recover};
use butler_model::{Entry, Event, Note, State};
use butler_os::fs::{remove_partial_files, write_private};

pub struct Locked {
    pub(super) folder: Folder,
    pub(super) store: Store,
    pub(super) records: Vec<Record>,
    pub(super) state: State,
    pub(super) repair: Option<String>,
    pub(super) lock: Lock,
}

/// How another copy of a history stands to this one.
#[derive(Debug, PartialEq, Eq)]
pub enum Other {
    /// It lacks this many events, and has none that are missing here.
    Behind(usize),
    /// It has every event, and these as well, which may be none.
    Ahead(Vec<Record>),
    /// They differ at this event.
    Diverged(u64),
}

impl Locked {
    /// Takes the lock, checks the two copies against each other, mends one from the other if need
    /// be, and replays. The folder is created if it is missing.
    pub fn acquire(folder: &Folder, holder: &Holder) -> Result<Self> {
        folder.create()?;
        Self::with(Lock::acquire(folder, holder)?, folder, holder)
    }

    /// The same, but a journal that is lost beyond repair is set aside, and a new one begun.
    pub fn acquire_or_begin_anew(folder: &Folder, holder: &Holder) -> Result<Self> {
        Self::acquire_or_replace(folder, holder, |loss| {
            let detail = Note::new(format!("a new journal was begun, as {loss}"));
            let first = Tip::after(None).seal(Entry {
                time: holder.since,
                run: 0,
                event: Event::JournalRepaired { detail },
            });
            Ok(vec![
                first.map_err(std::io::Error::other).at(folder.path())?,
            ])
        })
    }

    /// The same, but `shared` takes the lost journal's place, unless what is left of that is of
    /// another history.
    pub fn acquire_or_rebuild(folder: &Folder, holder: &Holder, shared: &[Record]) -> Result<Self> {
        let mut repair = None;
        let mut locked = Self::acquire_or_replace(folder, holder, |loss| {
            let left = mirror::scan(folder)?.records;
            if left.iter().zip(shared).any(|(own, other)| own != other) {
                return Err(loss);
            }
            repair = Some(format!(
                "{loss}. It was rebuilt from the shared state, and what was left is kept in damaged/"
            ));
            Ok(shared.to_vec())
        })?;
        locked.repair = repair.or(locked.repair);
        Ok(locked)
    }

    fn acquire_or_replace(
        folder: &Folder,
        holder: &Holder,
        replacement: impl FnOnce(JournalError) -> Result<Vec<Record>>,
    ) -> Result<Self> {
        folder.create()?;
        let lock = Lock::acquire(folder, holder)?;
        if let Err(loss) = recover::diagnose(folder, folder.path())
            && loss.is_loss()
        {
            let records = replacement(loss)?;
            for remnant in [folder.mirror(), folder.store(), folder.head()] {
                recover::keep(folder, &remnant, holder.since, |from, to| {
                    fs::rename(from, to)
                })?;
            }
            Store::open(folder)?.append(&records)?;
            write_private(&folder.mirror(), &mirror::to_bytes(&records)).at(&folder.mirror())?;
            lock.await_store(folder)?;
        }
        Self::with(lock, folder, holder)
    }

    fn with(lock: Lock, folder: &Folder, holder: &Holder) -> Result<Self> {
        let diagnosis = recover::diagnose(folder, folder.path())?;
        let state = fold(State::default(), &diagnosis.records)?;
        remove_partial_files(folder.path());
        let (store, repair) = recover::mend(folder, &diagnosis, holder.since)?;
        Ok(Self {
            folder: folder.clone(),
            store,
            records: diagnosis.records,
            state,
            repair,
            lock,
        })
    }

    pub fn records(&self) -> &[Record] {
        &self.records
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Durably adds what [`compare`] found another copy to be ahead by.
    pub fn extend(&mut self, records: Vec<Record>) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        self.state = fold(self.state.clone(), &records)?;
        self.store.append(&records)?;
        let path = self.folder.mirror();
        let mut options = OpenOptions::new();
        let mut file = (options.create(true).append(true).mode(0o600).open(&path)).at(&path)?;
        (file.write_all(&mirror::to_bytes(&records)))
            .and_then(|()| file.sync_data())
            .at(&path)?;
        self.records.extend(records);
        Ok(())
    }
}

/// `lines` are the other copy's events from number `first` on. That must be no later than the last
/// event that both have.
pub fn compare(own: &[Record], first: u64, lines: &[&str]) -> Result<Other> {
    let skipped = usize::try_from(first.saturating_sub(1)).unwrap_or(usize::MAX);
    let shared = own.get(skipped..).unwrap_or_default();
    if let Some((record, _)) = (shared.iter().zip(lines)).find(|(own, line)| own.line != **line) {
        return Ok(Other::Diverged(record.seq));
    }
    let Some(further) = lines.get(shared.len()..) else {
        return Ok(Other::Behind(shared.len() - lines.len()));
    };
    let mut tip = Tip::after(own.last());
    let follow = |line: &&str| {
        tip.follow(line.as_bytes())?
            .map_err(JournalError::CopyDamaged)
    };
    further
        .iter()
        .map(follow)
        .collect::<Result<_>>()
        .map(Other::Ahead)
}
