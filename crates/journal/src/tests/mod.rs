//! The journal on real files, under damage, kills and a full disk.

mod crashes;
mod damage;
mod frozen;
mod records;
mod sharing;

use std::collections::BTreeMap;
use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use futures::executor::block_on;
use futures::future::try_join_all;
use jiff::Timestamp;
use tempfile::TempDir;

use super::record::Tip;
use super::*;
use butler_model::{Command, Event, Note, Phase, samples};

fn verify(folder: &Folder) -> Result<Vec<Record>> {
    Ok(super::verify(folder)?.0)
}

/// The event at `seq` in the one history that these tests write.
fn entry(seq: u64) -> Entry {
    let event = match seq {
        1 => samples::run_started(Command::Up, Phase::GitOps),
        _ => Event::DriftNoticed {
            detail: Note::new("é".repeat(seq as usize * 37 % 150)),
        },
    };
    let time = Timestamp::from_second(seq as i64).unwrap();
    Entry {
        time,
        run: 1,
        event,
    }
}

fn chain(entries: impl IntoIterator<Item = Entry>) -> Vec<Record> {
    let mut tip = Tip::after(None);
    (entries.into_iter().map(|entry| tip.seal(entry).unwrap())).collect()
}

fn history(events: u64) -> Vec<Record> {
    chain((1..=events).map(entry))
}

/// Ends a line with its hash, as any butler would.
fn with_hash(body: &str) -> String {
    format!(r#"{body},"hash":"{}"}}"#, Digest::of(body))
}

fn without_hash(line: &str) -> &str {
    line.rsplit_once(r#","hash""#).unwrap().0
}

fn any_holder() -> Holder {
    Holder {
        command: "up".into(),
        by: samples::invocation(),
        since: Timestamp::now(),
    }
}

fn open(folder: &Folder) -> Result<Opened> {
    Locked::acquire(folder, &any_holder())?.open(None, |_| {})
}

/// For a test that works on sled directly, which may not have let go of its files yet.
fn open_sled(folder: &Folder) -> store::Store {
    let _lock = Lock::acquire(folder, &any_holder()).unwrap();
    store::Store::open(folder).unwrap()
}

fn append(journal: &Journal, seqs: RangeInclusive<u64>) -> ports::Result<()> {
    let all = try_join_all(seqs.map(|seq| journal.append(entry(seq))));
    // Inside a tokio test, a task that has spent its budget would wait for a runtime that is blocked.
    block_on(tokio::task::coop::unconstrained(all)).map(drop)
}

/// Contents by relative path.
type Files = BTreeMap<PathBuf, Vec<u8>>;

/// A file, or all the files below a folder. Nothing, if there is no such path.
fn files(path: &Path) -> Files {
    let Ok(entries) = fs::read_dir(path) else {
        return Files::from_iter(fs::read(path).map(|bytes| (PathBuf::new(), bytes)));
    };
    let below = |name: PathBuf| {
        let inner = files(&path.join(&name)).into_iter();
        inner.map(move |(rest, bytes)| (name.join(rest).components().collect(), bytes))
    };
    (entries.flat_map(|entry| below(entry.unwrap().file_name().into()))).collect()
}

/// A cluster's state folder, which need not exist yet.
struct Lab {
    folder: Folder,
    dir: TempDir,
}

impl Lab {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let folder = Folder::new(dir.path().join("state/lab"));
        Self { folder, dir }
    }

    /// Opens the journal once for each range. sled takes damage differently after a reopening.
    fn written(runs: impl IntoIterator<Item = RangeInclusive<u64>>) -> Self {
        let lab = Self::new();
        for run in runs {
            append(&open(&lab.folder).unwrap().journal, run).unwrap();
        }
        lab
    }

    fn copy_of(folder: &Path) -> Self {
        let lab = Self::new();
        for (name, bytes) in files(folder) {
            let path = lab.path(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, bytes).unwrap();
        }
        lab
    }

    fn copy(&self) -> Self {
        Self::copy_of(self.folder.path())
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    fn edit(&self, name: impl AsRef<Path>, change: impl FnOnce(&mut Vec<u8>)) {
        let path = self.path(name);
        let mut bytes = fs::read(&path).unwrap_or_default();
        change(&mut bytes);
        fs::write(path, bytes).unwrap();
    }

    fn remove(&self, name: &str) {
        let path = self.path(name);
        (fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path))).unwrap();
    }

    /// Opens the journal, which must hold exactly `events` and take another. Returns the warning.
    #[track_caller]
    fn recovers(&self, events: u64) -> Option<String> {
        let opened = open(&self.folder).unwrap();
        append(&opened.journal, events + 1..=events + 1).unwrap();
        assert_eq!(read(&self.folder).unwrap(), history(events + 1));
        opened.repair
    }

    /// The copy called `name` is rebuilt with a warning, and what was left of it is kept.
    #[track_caller]
    fn rebuilds(&self, name: &str, events: u64) {
        let damaged = files(&self.path(name));
        let warning = self.recovers(events).unwrap();
        assert!(warning.starts_with(name), "{warning}");
        let kept = warning.split_once("kept as ").map(|(_, path)| path);
        assert!(kept.map_or_else(Files::new, |path| files(&self.path(path))) == damaged);
        assert_eq!(verify(&self.folder).unwrap(), history(events + 1));
    }

    /// Neither opening nor verifying accepts the journal, or changes a byte.
    #[track_caller]
    fn refuses(&self) -> JournalError {
        let before = files(self.folder.path());
        let error = open(&self.folder).err().unwrap();
        let verdict = verify(&self.folder).unwrap_err();
        assert_eq!(verdict.to_string(), error.to_string());
        assert!(files(self.folder.path()) == before, "a file was changed");
        error
    }
}
