//! The shared history: numbered objects, each of which can be written only once.
//!
//! A writer adds the next number or fails. So one that was paused while another took over finds its
//! number taken, whatever it believes about its lease.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use butler_adapters::bucket::Bucket;
use butler_adapters::secret_store::{Item, Recipients};
use butler_journal::Record;
use butler_model::Digest;
use butler_ports::{PortError, Result};

/// Format 2 differs from format 1 only in the records that it may hold.
const FORMAT: u32 = 2;
const FOLDER: &str = "log";
const MOST_READS_AT_ONCE: u64 = 32;

/// A segment's first line. The events follow, one a line.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Header {
    format: u32,
    /// Makes each writer's segments its own.
    writer: Uuid,
    /// How many events come before this segment.
    pub after: u64,
    #[serde(flatten)]
    pub inventory: Inventory,
}

/// All the encrypted files that go with the history so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub recipients: Recipients,
    pub files: BTreeMap<String, Stored>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    /// Of the encrypted bytes. It names their object, so no writer can replace another's.
    pub sha256: Digest,
    pub modified: Timestamp,
}

impl Stored {
    pub const FOLDER: &str = "files";

    pub fn object(&self) -> String {
        Self::object_of(self.sha256)
    }

    pub fn object_of(sha256: Digest) -> String {
        format!("{}/{sha256}.age", Self::FOLDER)
    }
}

/// The end of the shared history.
#[derive(Default)]
pub struct Tail {
    pub segments: u64,
    /// As of the last segment.
    pub inventory: Inventory,
    /// How many events come before `lines`.
    pub after: u64,
    pub lines: Vec<String>,
}

impl Tail {
    /// Far enough back to overlap a copy of this many events.
    pub async fn read(bucket: &Bucket, known: u64) -> Result<Self> {
        let names = bucket.list(FOLDER).await?;
        let number = |name: &String| name.strip_suffix(".jsonl")?.parse::<u64>().ok();
        let Some(segments) = names.iter().filter_map(number).max() else {
            return Ok(Self::default());
        };
        let (header, lines) = fetch(bucket, segments).await?;
        let mut tail = Self {
            segments,
            inventory: header.inventory,
            after: header.after,
            lines,
        };
        let (mut oldest, mut stride) = (segments, 1);
        while tail.after > 0 && tail.after >= known.min(tail.events()) {
            let numbers = oldest.saturating_sub(stride).max(1)..oldest;
            if numbers.is_empty() {
                return Err(damaged(bucket, oldest, "does not start the history"));
            }
            let earlier = try_join_all(numbers.clone().map(|it| fetch(bucket, it))).await?;
            for (number, (header, lines)) in numbers.rev().zip(earlier.into_iter().rev()) {
                if header.after.checked_add(lines.len() as u64) != Some(tail.after) {
                    return Err(damaged(bucket, number, "does not lead to the next"));
                }
                tail.lines.splice(..0, lines);
                (tail.after, oldest) = (header.after, number);
            }
            stride = (2 * stride).min(MOST_READS_AT_ONCE);
        }
        Ok(tail)
    }

    pub fn events(&self) -> u64 {
        self.after.saturating_add(self.lines.len() as u64)
    }

    /// Adds a segment, and says whether its number was still free. `lines` is not kept up.
    pub async fn append(
        &mut self,
        bucket: &Bucket,
        writer: Uuid,
        inventory: &Inventory,
        records: &[Record],
    ) -> Result<bool> {
        let header = Header {
            format: FORMAT,
            writer,
            after: self.events(),
            inventory: inventory.clone(),
        };
        let mut text =
            serde_json::to_string(&header).map_err(|it| PortError::Unavailable(it.to_string()))?;
        text.extend(records.iter().flat_map(|it| ["\n", &it.line]).chain(["\n"]));
        let number = self.segments.saturating_add(1);
        let is_stored = bucket
            .put_if(&name(number), Bytes::from(text), None)
            .await?;
        if is_stored {
            *self = Self {
                segments: number,
                inventory: header.inventory,
                after: header.after + records.len() as u64,
                lines: Vec::new(),
            };
        }
        Ok(is_stored)
    }
}

fn name(number: u64) -> String {
    format!("{FOLDER}/{number:012}.jsonl")
}

async fn fetch(bucket: &Bucket, number: u64) -> Result<(Header, Vec<String>)> {
    let object = bucket.get(&name(number)).await?;
    let object = object.ok_or_else(|| damaged(bucket, number, "is missing"))?;
    parse(&String::from_utf8_lossy(&object.content)).map_err(|unusable| match unusable {
        Unusable::TooNew => PortError::refused(
            format!("{} was written by a newer butler", bucket.location),
            "nothing was changed; upgrade butler",
        ),
        Unusable::Foreign => damaged(bucket, number, "is not one of butler's"),
    })
}

#[derive(Debug, PartialEq, Eq)]
enum Unusable {
    TooNew,
    Foreign,
}

fn parse(text: &str) -> Result<(Header, Vec<String>), Unusable> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }

    let mut lines = text.lines();
    let first = lines.next().unwrap_or_default();
    if serde_json::from_str(first).is_ok_and(|Versioned { format }| format > FORMAT) {
        return Err(Unusable::TooNew);
    }
    let is_sound = |it: &Header| {
        !it.inventory.recipients.is_empty()
            && it.inventory.files.keys().all(|name| Item::is_name(name))
    };
    let header = serde_json::from_str(first).ok().filter(is_sound);
    let header = header.ok_or(Unusable::Foreign)?;
    Ok((header, lines.map(str::to_owned).collect()))
}

fn damaged(bucket: &Bucket, number: u64, why: &str) -> PortError {
    PortError::refused(
        format!("{}/{} {why}", bucket.location, name(number)),
        "restore the prefix from a backup. Or move it aside, as its files may be the only copies of \
         some snapshots, and run `butler up` on the computer with the newest state folder",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROZEN: &str = include_str!("../../../fixtures/state-v1/segment.jsonl");

    #[test]
    fn a_segment_of_format_1_is_read() {
        let (header, lines) = parse(FROZEN).unwrap();
        assert_eq!((header.after, header.inventory.files.len()), (0, 1));
        let history = include_str!("../../../fixtures/state-v1/lab/events.jsonl");
        assert_eq!(lines, Vec::from_iter(history.lines().take(3)));
    }

    #[test]
    fn a_later_format_and_a_name_that_leads_out_of_the_folder_are_refused() {
        let edited = |from, to| parse(&FROZEN.replacen(from, to, 1)).err();
        assert_eq!(
            edited(r#""format":1"#, r#""format":3"#),
            Some(Unusable::TooNew)
        );
        assert_eq!(edited("specs/", "../"), Some(Unusable::Foreign));
    }
}
