//! Decides which copy of the journal to believe, and mends the other from it.
//!
//! Every event is durable in sled before it reaches the mirror. So a crash can leave the mirror
//! behind, and anything else is damage.

use std::panic::resume_unwind;
use std::path::Path;
use std::{fs, io, thread};

use jiff::Timestamp;

use super::error::{At, Damage};
use super::record::Tip;
use super::store::{self, Contents, Store};
use super::{Folder, JournalError, Record, Result, mirror};
use butler_os::fs::{create_private_dir, sync_dir, write_private};

pub struct Diagnosis {
    /// The whole history.
    pub records: Vec<Record>,
    fault: Option<Fault>,
}

enum Fault {
    MirrorBehind { missing: usize },
    MirrorDamaged(Damage),
    StoreDamaged(Damage),
}

impl Diagnosis {
    /// The history, unless a copy has something wrong with it that no crash explains.
    pub fn undamaged(self) -> Result<Vec<Record>> {
        match self.fault {
            None | Some(Fault::MirrorBehind { .. }) => Ok(self.records),
            Some(Fault::StoreDamaged(_)) if self.records.is_empty() => Ok(self.records),
            Some(Fault::MirrorDamaged(damage)) => Err(JournalError::MirrorDamaged(damage)),
            Some(Fault::StoreDamaged(damage)) => Err(JournalError::StoreDamaged(damage)),
        }
    }
}

/// Changes nothing, but needs room in `scratch` for a copy of sled.
pub fn diagnose(folder: &Folder, scratch: &Path) -> Result<Diagnosis> {
    if let Some(witness) = folder.witness()
        && !(folder.mirror().exists() || folder.store().exists())
    {
        return Err(JournalError::Lost { witness });
    }
    let (scan, stored) = thread::scope(|scope| {
        let stored = thread::Builder::new().spawn_scoped(scope, || store::inspect(folder, scratch));
        let scan = mirror::scan(folder)?;
        let stored = stored.at(folder.path())?.join();
        Ok::<_, JournalError>((scan, stored.unwrap_or_else(|it| resume_unwind(it))?))
    })?;

    let mirrored = scan.records.len();
    let mut records = scan.records;
    let store_damage = match compare(&records, &stored)? {
        None => extend(&mut records, &stored)?.or_else(|| {
            ((records.len() as u64) < scan.written).then(|| Damage::ends_after(records.len()))
        }),
        found => found,
    };
    // All that a crash can leave after the last whole line is the start of sled's next.
    let next = records.get(mirrored).filter(|_| store_damage.is_none());
    let next = next.map_or("", |record| &record.line);
    let has_debris = !next.as_bytes().starts_with(&scan.rest);
    let mirror_damage = (scan.damage).or_else(|| has_debris.then(|| Damage::ends_after(mirrored)));

    let fault = match (mirror_damage, store_damage) {
        (Some(mirror), Some(store)) => return Err(JournalError::BothDamaged { mirror, store }),
        (Some(damage), None) => Some(Fault::MirrorDamaged(damage)),
        (None, Some(damage)) => {
            // What only a damaged sled holds was never acknowledged, so nothing followed from it.
            records.truncate(mirrored);
            Some(Fault::StoreDamaged(damage))
        }
        (None, None) => match records.len() - mirrored {
            0 => None,
            missing => Some(Fault::MirrorBehind { missing }),
        },
    };
    Ok(Diagnosis { records, fault })
}

/// Finds no damage if sled begins with exactly these records and can be read to its end.
fn compare(records: &[Record], stored: &Contents) -> Result<Option<Damage>> {
    let agreed = (records.iter().zip(&stored.lines))
        .take_while(|(record, line)| record.line.as_bytes() == line.as_ref())
        .count();
    let (common, unmatched) = records.split_at(agreed);
    match (unmatched.first(), stored.lines.get(agreed), &stored.failure) {
        (Some(record), Some(line), _) => match Tip::after(common.last()).follow(line)? {
            Ok(_) => Err(JournalError::Diverged { seq: record.seq }),
            Err(damage) => Ok(Some(damage)),
        },
        (_, _, Some(failure)) => Ok(Some(Damage::new(stored.lines.len() as u64 + 1, failure))),
        (Some(_), None, None) => Ok(Some(Damage::ends_after(agreed))),
        (None, _, None) => Ok(None),
    }
}

/// Adds the records that only sled has, up to any that does not verify.
fn extend(records: &mut Vec<Record>, stored: &Contents) -> Result<Option<Damage>> {
    let mut tip = Tip::after(records.last());
    for line in stored.lines.iter().skip(records.len()) {
        match tip.follow(line)? {
            Ok(record) => records.push(record),
            Err(damage) => return Ok(Some(damage)),
        }
    }
    Ok(None)
}

/// Makes both copies whole, and says what that took. A crash in here leaves the good copy as it
/// was, so the next run mends again.
pub fn mend(
    folder: &Folder,
    Diagnosis { records, fault }: &Diagnosis,
    now: Timestamp,
) -> Result<(Store, Option<String>)> {
    let mirror = folder.mirror();
    let rewrite_mirror = || write_private(&mirror, &mirror::to_bytes(records)).at(&mirror);
    let repair = match fault {
        None => None,
        Some(Fault::MirrorBehind { missing }) => {
            rewrite_mirror()?;
            Some(format!(
                "events.jsonl lacked the last {missing} event(s), and was completed from log/"
            ))
        }
        Some(Fault::MirrorDamaged(damage)) => {
            // A copy, not a move: readers never find the mirror missing.
            let kept = keep(folder, &mirror, now, |from, to| {
                write_private(to, &fs::read(from)?)
            })?;
            rewrite_mirror()?;
            Some(format!(
                "events.jsonl was damaged at {damage}. It was rebuilt from log/{kept}"
            ))
        }
        Some(Fault::StoreDamaged(damage)) => {
            let kept = keep(folder, &folder.store(), now, |from, to| {
                fs::rename(from, to)
            })?;
            let store = Store::open(folder)?;
            store.append(records)?;
            // A kill while sled is first created leaves it unreadable, with nothing lost.
            let repair = (!records.is_empty()).then(|| {
                format!("log/ was damaged at {damage}. It was rebuilt from events.jsonl{kept}")
            });
            return Ok((store, repair));
        }
    };
    Ok((Store::open(folder)?, repair))
}

/// Puts a damaged copy among the evidence, and returns the words that say where.
pub fn keep(
    folder: &Folder,
    damaged: &Path,
    now: Timestamp,
    transfer: fn(&Path, &Path) -> io::Result<()>,
) -> Result<String> {
    if !damaged.exists() {
        return Ok(String::new());
    }
    let dir = folder.damaged();
    let name = format!(
        "{}-{}",
        now.strftime("%Y%m%dT%H%M%S%.6fZ"),
        damaged.file_name().unwrap_or_default().display()
    );
    create_private_dir(&dir).at(&dir)?;
    transfer(damaged, &dir.join(&name)).at(damaged)?;
    sync_dir(&dir).at(&dir)?;
    Ok(format!(", and the damaged copy is kept as damaged/{name}"))
}
