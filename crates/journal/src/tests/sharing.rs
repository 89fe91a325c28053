//! One writer, and any number of readers.

use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;
use std::thread;

use super::*;

#[test]
fn a_second_writer_is_told_who_the_first_is() {
    let lab = Lab::new();
    let first = open(&lab.folder).unwrap();
    assert_eq!(holder(&lab.folder).unwrap().by, samples::invocation());
    let error = open(&lab.folder).err().unwrap().to_string();
    let expected = "`butler up` is running as ada@desk, pid 7";
    assert!(error.contains(expected), "{error}");

    append(&first.journal, 1..=2).unwrap();
    drop(first);
    assert!(holder(&lab.folder).is_none());
    assert_eq!(lab.recovers(2), None);
}

#[test]
fn the_signature_of_a_killed_writer_holds_nothing() {
    let lab = Lab::written([1..=2]);
    fs::write(lab.path("lock"), serde_json::to_vec(&any_holder()).unwrap()).unwrap();
    assert!(holder(&lab.folder).is_none());
    assert_eq!(lab.recovers(2), None);
}

#[test]
fn deleting_the_lock_lets_no_second_writer_in() {
    let lab = Lab::new();
    let first = open(&lab.folder).unwrap();
    append(&first.journal, 1..=2).unwrap();
    lab.remove("lock");
    assert!(matches!(open(&lab.folder), Err(JournalError::Busy(None))));
    append(&first.journal, 3..=3).unwrap();
    assert_eq!(read(&lab.folder).unwrap(), history(3));
}

#[test]
fn readers_see_whole_prefixes_while_writers_come_and_go() {
    const RUNS: u64 = 12;
    let (lab, all) = (Lab::new(), history(RUNS * 10));
    thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for run in 0..RUNS {
                let opened = open(&lab.folder).unwrap();
                assert_eq!(opened.repair, None);
                for seq in run * 10 + 1..=run * 10 + 10 {
                    append(&opened.journal, seq..=seq).unwrap();
                }
            }
        });
        let mut seen = 0;
        while !writer.is_finished() {
            let records = read(&lab.folder).unwrap();
            assert!(records.len() >= seen && all.starts_with(&records));
            seen = records.len();
            let verified = verify(&lab.folder).unwrap();
            assert!(verified.len() >= seen && all.starts_with(&verified));
        }
    });
    assert_eq!(verify(&lab.folder).unwrap(), all);
}

#[test]
fn an_event_is_announced_in_order_and_only_once_readers_can_see_it() {
    let (lab, (sender, announced)) = (Lab::new(), mpsc::channel());
    let folder = lab.folder.clone();
    let tap = move |record: &Record| {
        let is_visible = read(&folder).unwrap().contains(record);
        sender.send((record.seq, is_visible)).unwrap();
    };
    let locked = Locked::acquire(&lab.folder, &any_holder()).unwrap();
    let opened = locked.open(None, tap).unwrap();
    append(&opened.journal, 1..=20).unwrap();
    assert!(announced.try_iter().eq((1..=20).map(|seq| (seq, true))));
}

#[test]
fn readers_create_nothing_and_a_writer_makes_the_folder_private() {
    let lab = Lab::new();
    assert_eq!(read(&lab.folder).unwrap(), []);
    assert_eq!(verify(&lab.folder).unwrap(), []);
    assert!(!lab.folder.path().exists());

    fs::create_dir_all(lab.folder.path()).unwrap();
    assert_eq!(lab.recovers(0), None);
    let mode = |name| lab.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("."), mode("events.jsonl")), (0o700, 0o600));
}

#[test]
fn a_lost_journal_is_rebuilt_from_the_shared_history_and_from_no_other() {
    let lab = Lab::written([1..=5]);
    lab.remove("log");
    lab.edit("events.jsonl", |bytes| bytes.truncate(bytes.len() / 2));
    let left = files(&lab.path("events.jsonl"));
    let rebuild =
        |shared: &[Record]| Locked::acquire_or_rebuild(&lab.folder, &any_holder(), shared);

    let time = Timestamp::MAX;
    let other = chain([Entry { time, ..entry(1) }]);
    assert!(rebuild(&other).err().unwrap().is_loss());
    assert_eq!(files(&lab.path("events.jsonl")), left);

    let opened = rebuild(&history(7)).unwrap().open(None, |_| {}).unwrap();
    assert!(opened.repair.unwrap().contains("from the shared state"));
    drop(opened.journal);
    assert_eq!(verify(&lab.folder).unwrap(), history(7));
    let kept = files(&lab.path("damaged"));
    assert!(kept.values().any(|it| left.values().eq([it])));
}
