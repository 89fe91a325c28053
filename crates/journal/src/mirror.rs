//! Reads `events.jsonl`.

use std::collections::HashSet;
use std::fs;

use super::error::{At, Damage};
use super::record::{Tip, count_remnants};
use super::{Folder, Record, Result, head};
use butler_os::fs::if_found;

pub struct Scan {
    /// The records up to the first that does not verify.
    pub records: Vec<Record>,
    pub damage: Option<Damage>,
    /// Everything after `records`. Without `damage`, it is a last line that has no end.
    pub rest: Vec<u8>,
    /// The fewest events that the journal can have had.
    pub written: u64,
}

/// A missing file scans as an empty one.
pub fn scan(folder: &Folder) -> Result<Scan> {
    // In this order, a running writer can only make the mirror longer than is promised.
    let promised = head::read(folder).max(folder.witness().is_some().into());
    let path = folder.mirror();
    let bytes = if_found(fs::read(&path)).at(&path)?.unwrap_or_default();

    let mut tip = Tip::after(None);
    let mut records = Vec::new();
    let mut damage = None;
    let mut rest = bytes.as_slice();
    while let Some((line, after)) = split_line(rest) {
        match tip.follow(line)? {
            Ok(record) => records.push(record),
            Err(found) => {
                damage = Some(found);
                break;
            }
        }
        rest = after;
    }
    let is_short = (records.len() as u64) < promised;
    let apparent = match rest {
        [] => records.len(),
        _ => apparent_records(&bytes),
    };
    Ok(Scan {
        damage: damage.or_else(|| is_short.then(|| Damage::ends_after(records.len()))),
        records,
        rest: rest.to_vec(),
        written: promised.max(apparent as u64),
    })
}

fn split_line(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = memchr::memchr(b'\n', bytes)?;
    Some((&bytes[..end], &bytes[end + 1..]))
}

/// A line that is there twice is still one event.
fn apparent_records(bytes: &[u8]) -> usize {
    let lines: HashSet<_> = bytes.split(|byte| *byte == b'\n').collect();
    lines.into_iter().map(count_remnants).sum()
}

pub fn to_bytes(records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for record in records {
        bytes.extend_from_slice(record.line.as_bytes());
        bytes.push(b'\n');
    }
    bytes
}
