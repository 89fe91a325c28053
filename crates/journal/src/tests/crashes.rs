//! Nothing acknowledged is lost to a kill or to a full disk.

use std::io::{BufRead, BufReader};
use std::process::{self, Child, Stdio};
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::*;
use butler_os::fs::PARTIAL_PREFIX;

const CHILD_FOLDER: &str = "BUTLER_TEST_JOURNAL";
const CHILD_LIMIT: &str = "BUTLER_TEST_FILE_LIMIT";

/// Runs the current test again in a process of its own, where [`child_folder`] tells it to write.
fn spawn_writer(lab: &Lab, limit: Option<u64>) -> (Child, impl Iterator<Item = u64> + use<>) {
    let temp = lab.dir.path().join("tmp");
    fs::create_dir_all(&temp).unwrap();
    let mut child = process::Command::new(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(CHILD_FOLDER, lab.folder.path())
        .env("TMPDIR", temp)
        .envs(limit.map(|bytes| (CHILD_LIMIT, bytes.to_string())))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let counts = lines.filter_map(|line| line.unwrap().split_once("durable ")?.1.parse().ok());
    (child, counts)
}

fn child_folder() -> Option<Folder> {
    env::var_os(CHILD_FOLDER).map(Folder::new)
}

/// Appends a few events at a time, and tells the parent of each batch.
fn write_batches(journal: &Journal, folder: &Folder, batches: u64) -> ports::Result<()> {
    let mut durable = read(folder).unwrap().len() as u64;
    for batch in 0..batches {
        let last = durable + 1 + batch % 3;
        append(journal, durable + 1..=last)?;
        durable = last;
        println!("durable {durable}");
    }
    Ok(())
}

/// Returns how many events there are, which may be more than were acknowledged.
#[track_caller]
fn assert_survived(lab: &Lab, acknowledged: u64) -> u64 {
    drop(open(&lab.folder).unwrap());
    let records = verify(&lab.folder).unwrap();
    let events = records.len() as u64;
    assert!(events >= acknowledged, "{events} of {acknowledged}");
    assert_eq!(records, history(events));

    let mut names = files(lab.dir.path()).into_keys();
    let is_leftover =
        |name: &PathBuf| name.starts_with("tmp") || name.to_str().unwrap().contains(PARTIAL_PREFIX);
    assert_eq!(names.find(is_leftover), None);
    events
}

#[test]
fn kills_during_creation_opening_appending_and_repair_lose_nothing() {
    if let Some(folder) = child_folder() {
        loop {
            println!("durable 0");
            write_batches(&open(&folder).unwrap().journal, &folder, 6).unwrap();
        }
    }
    for seed in 0..8 {
        let (lab, mut rng) = (Lab::new(), Rng::with_seed(seed));
        let mut events = 0;
        for deleted in [None, None, None, Some("log"), Some("events.jsonl")] {
            println!("seed {seed}, {events} events, deleted: {deleted:?}");
            deleted.inspect(|copy| lab.remove(copy));
            let (mut child, mut counts) = spawn_writer(&lab, None);
            let reports = if deleted.is_some() || events == 0 && rng.bool() {
                1
            } else {
                rng.usize(1..12)
            };
            let early: Vec<_> = counts.by_ref().take(reports).collect();
            let scale = rng.u32(8..16);
            thread::sleep(Duration::from_micros(rng.u64(..1 << scale)));
            child.kill().unwrap();
            let acknowledged = early.into_iter().chain(counts).fold(events, u64::max);
            let output = child.wait_with_output().unwrap();
            assert_eq!(output.status.code(), None, "{output:?}");

            if deleted.is_none() {
                assert!(verify(&lab.folder).unwrap().len() as u64 >= acknowledged);
            }
            events = assert_survived(&lab, acknowledged);
        }
    }
}

#[test]
fn a_kill_between_the_copies_is_no_damage() {
    let whole = Lab::written([1..=5]);
    let records = history(7);
    open_sled(&whole.folder).append(&records[5..]).unwrap();
    let unmirrored = mirror::to_bytes(&records[5..]);
    for written in [0, 1, records[5].line.len(), unmirrored.len() - 9] {
        let lab = whole.copy();
        lab.edit("events.jsonl", |it| it.extend(&unmirrored[..written]));
        assert!(read(&lab.folder).unwrap().starts_with(&records[..5]));
        assert_eq!(verify(&lab.folder).unwrap(), records);
        assert!(lab.recovers(7).unwrap().contains("was completed from log/"));
        assert!(!lab.path("damaged").exists());
    }
}

#[test]
fn a_half_written_snapshot_is_no_damage() {
    let lab = Lab::written([1..=5, 6..=9]);
    let leftover = "log/snap.00000000000FFFFF.generating";
    lab.edit(leftover, |bytes| bytes.extend(b"the first half of it"));
    assert_eq!(verify(&lab.folder).unwrap(), history(9));
    assert_eq!(lab.recovers(9), None);
    assert!(!lab.path(leftover).exists());
}

#[test]
fn a_conf_half_written_at_creation_is_no_damage() {
    let conf = fs::read(Lab::written([1..=1]).path("log/conf")).unwrap();
    for length in [0, 20, conf.len() - 4, conf.len()] {
        let lab = Lab::new();
        fs::create_dir_all(lab.path("log/blobs")).unwrap();
        lab.edit("log/conf", |bytes| bytes.extend(&conf[..length]));
        assert_eq!(verify(&lab.folder).unwrap(), []);
        assert_eq!(lab.recovers(0), None);
    }
}

#[test]
fn a_rebuild_of_sled_that_stopped_halfway_is_done_again() {
    let lab = Lab::written([1..=9]);
    lab.remove("log");
    open_sled(&lab.folder).append(&history(4)).unwrap();
    lab.rebuilds("log", 9);
}

/// A limit on the size of files fails writes as a full disk does, and takes no privilege.
fn write_until_full(folder: &Folder) {
    let _survive = signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).unwrap();
    let unlimited = getrlimit(Resource::Fsize);
    let limited = Rlimit {
        current: env::var(CHILD_LIMIT).unwrap().parse().ok(),
        ..unlimited
    };
    setrlimit(Resource::Fsize, limited).unwrap();
    let journal = match open(folder) {
        Ok(opened) => opened.journal,
        Err(error) => return assert!(matches!(error, JournalError::Io { .. }), "{error}"),
    };
    write_batches(&journal, folder, 1000).unwrap_err();
    setrlimit(Resource::Fsize, unlimited).unwrap();
    append(&journal, 2..=2).unwrap_err();
}

#[tokio::test]
async fn a_full_disk_stops_the_writer_and_loses_nothing() {
    if let Some(folder) = child_folder() {
        return write_until_full(&folder);
    }
    let used = Lab::written([1..=9]);
    let mut most = 0;
    for limit in [0, 40, 130, 700, 5_000, 30_011, 100_000, 530_000] {
        for (lab, before) in [(Lab::new(), 0), (used.copy(), 9)] {
            let (child, counts) = spawn_writer(&lab, Some(limit));
            let acknowledged = counts.fold(before, u64::max);
            let output = child.wait_with_output().unwrap();
            assert!(output.status.success(), "{limit}: {output:?}");
            assert_survived(&lab, acknowledged);
            assert!(before == 0 || !lab.path("damaged").exists(), "{limit}");
            most = most.max(acknowledged);
        }
    }
    assert!(most > 9, "no writer got as far as appending");
}

#[cfg(target_os = "linux")]
#[test]
fn an_event_that_only_sled_had_room_for_is_not_acknowledged() {
    let lab = Lab::written([1..=5]);
    let (mirror, aside) = (lab.folder.mirror(), lab.path("aside"));
    fs::rename(&mirror, &aside).unwrap();
    std::os::unix::fs::symlink("/dev/full", &mirror).unwrap();
    let store = open_sled(&lab.folder);
    let tap = Box::new(|_: &Record| panic!("it is not durable"));
    let writer = Writer::start(&lab.folder, (store, None), history(5).last(), tap).unwrap();

    for seq in [6, 7] {
        let error = block_on(writer.submit(Some(entry(seq))))
            .unwrap_err()
            .to_string();
        assert!(error.contains("events.jsonl: No space left"), "{error}");
    }
    drop(writer);
    fs::rename(&aside, &mirror).unwrap();
    assert_eq!(read(&lab.folder).unwrap(), history(5));
    assert_eq!(assert_survived(&lab, 5), 6);
}
