//! One line of the journal, and the hash chain that links the lines.
//!
//! A line is a JSON object whose last member is `hash`: the SHA-256 of the bytes before
//! `,"hash"`. Hashing the stored bytes, not a re-serialisation, keeps old lines verifiable
//! whatever happens to the types.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::error::Damage;
use super::{JournalError, Result};
use butler_model::{Digest, Entry, Event};

/// The format that this butler writes, and the newest that it reads.
pub const FORMAT: u32 = 2;

/// sled moves larger values into files that it never syncs.
pub const MAX_BYTES: usize = 4096;

const HASH_OPENING: &str = ",\"hash\":\"";
const HASH_CLOSING: &str = "\"}";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// Counted from 1.
    pub seq: u64,
    pub entry: Entry,
    pub hash: Digest,
    /// As stored, without a line end.
    pub line: String,
}

#[derive(Serialize, Deserialize)]
struct Body {
    v: u32,
    seq: u64,
    time: Timestamp,
    run: u32,
    #[serde(flatten)]
    event: Event,
    prev: Digest,
}

/// The end of a chain: what the next record must refer to.
#[derive(Clone, Copy, Debug)]
pub struct Tip {
    seq: u64,
    hash: Digest,
}

#[derive(Debug, thiserror::Error)]
pub enum Unwritable {
    #[error("an event of {0} bytes is over the limit of {MAX_BYTES}")]
    TooLarge(usize),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl Tip {
    pub fn after(last: Option<&Record>) -> Self {
        Self {
            seq: last.map_or(0, |record| record.seq),
            hash: last.map_or(Digest::ZERO, |record| record.hash),
        }
    }

    /// Makes the next record of the chain.
    pub fn seal(&mut self, entry: Entry) -> Result<Record, Unwritable> {
        let body = Body {
            v: FORMAT,
            seq: self.seq + 1,
            time: entry.time,
            run: entry.run,
            event: entry.event,
            prev: self.hash,
        };
        let mut line = serde_json::to_string(&body)?;
        line.pop();
        let hash = Digest::of(&line);
        line = format!("{line}{HASH_OPENING}{hash}{HASH_CLOSING}");
        if line.len() >= MAX_BYTES {
            return Err(Unwritable::TooLarge(line.len()));
        }
        Ok(self.extend(body, hash, line))
    }

    /// Reads the next record of the chain. The outer error is a record that is whole but beyond
    /// this butler, which no repair may touch.
    pub fn follow(&mut self, bytes: &[u8]) -> Result<Result<Record, Damage>> {
        let seq = self.seq + 1;
        let damage = |reason: &str| Ok(Err(Damage::new(seq, reason)));
        let Some((line, hashed, hash)) = split(bytes) else {
            return damage("it is not a journal record");
        };
        if Digest::of(hashed) != hash {
            return damage("its content does not match its hash");
        }
        let body = parse(line).map_err(|detail| JournalError::TooNew { seq, detail })?;
        if body.seq != seq {
            return damage(&format!("event {} stands in its place", body.seq));
        }
        if body.prev != self.hash {
            return damage("it does not continue from the event before it");
        }
        Ok(Ok(self.extend(body, hash, line.to_owned())))
    }

    fn extend(&mut self, body: Body, hash: Digest, line: String) -> Record {
        let Body {
            seq,
            time,
            run,
            event,
            ..
        } = body;
        *self = Self { seq, hash };
        Record {
            seq,
            entry: Entry { time, run, event },
            hash,
            line,
        }
    }
}

/// The line as text, the part of it that is hashed, and the hash that it states.
fn split(bytes: &[u8]) -> Option<(&str, &str, Digest)> {
    let line = str::from_utf8(bytes).ok()?;
    let open = line.strip_suffix(HASH_CLOSING)?;
    let (front, hash) = open.split_at_checked(open.len().checked_sub(Digest::DIGITS)?)?;
    let hashed = front.strip_suffix(HASH_OPENING)?;
    // Hex digits would parse in either case, and a changed byte must never pass.
    let lower_case = !hash.bytes().any(|byte| byte.is_ascii_uppercase());
    Some((line, hashed, hash.parse().ok().filter(|_| lower_case)?))
}

/// Reads a record of any format so far, and is the whole migration: no line is ever rewritten, as
/// that would break the chain. Format 2 only adds events, and fields that have a default, so a
/// record of format 1 reads as one of format 2 that uses none of them. Its number keeps out the
/// butlers that would overlook those fields.
fn parse(line: &str) -> Result<Body, String> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }

    let newer = |v| format!("its format is {v}, and this butler reads up to {FORMAT}");
    match serde_json::from_str::<Body>(line) {
        Ok(body) if body.v <= FORMAT => Ok(body),
        Ok(body) => Err(newer(body.v)),
        Err(error) => match serde_json::from_str(line) {
            Ok(Versioned { v }) if v > FORMAT => Err(newer(v)),
            _ => Err(error.to_string()),
        },
    }
}

/// How many records a line appears to hold, whether or not it verifies.
pub fn count_remnants(line: &[u8]) -> usize {
    // One damaged byte can hide a record's beginning or its end, but not both.
    let text = String::from_utf8_lossy(line);
    let count = |marker| text.matches(marker).count();
    count("{\"v\":").max(count(HASH_OPENING))
}
