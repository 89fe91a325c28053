//! One damaged copy is rebuilt. Anything worse is refused.

use std::sync::LazyLock;

use fastrand::Rng;

use super::*;
use crate::record::MAX_BYTES;

const EVENTS: u64 = 40;
const MIRROR: &str = "events.jsonl";

fn reopened() -> Lab {
    Lab::written([1..=25, 26..=EVENTS])
}

/// Where the line of event `seq` ends, with its line end.
fn end_of(seq: u64) -> usize {
    static LINES: LazyLock<Vec<Record>> = LazyLock::new(|| history(EVENTS));
    mirror::to_bytes(&LINES[..seq as usize]).len()
}

fn event_at(offset: usize) -> u64 {
    (1..).find(|seq| end_of(*seq) > offset).unwrap()
}

/// Where sled last wrote the event at `seq`.
fn find_in_sled(db: &[u8], seq: u64) -> usize {
    let text = format!(r#""seq":{seq},"#);
    let mut windows = db.windows(text.len());
    windows.rposition(|it| it == text.as_bytes()).unwrap()
}

#[track_caller]
fn assert_mirror_fails_at(verdict: Result<Vec<Record>>, seq: u64) {
    match verdict {
        Err(JournalError::MirrorDamaged(damage)) => assert_eq!(damage.seq, seq),
        other => panic!("{:?}", other.map(|records| records.len())),
    }
}

/// Damage to sled's files can also miss everything that sled still needs.
#[track_caller]
fn sled_was_rebuilt(lab: &Lab) -> bool {
    match verify(&lab.folder) {
        Ok(records) => {
            assert_eq!(records, history(EVENTS));
            assert_eq!(lab.recovers(EVENTS), None);
            false
        }
        Err(error) => {
            assert!(matches!(error, JournalError::StoreDamaged(_)), "{error}");
            lab.rebuilds("log", EVENTS);
            true
        }
    }
}

#[test]
fn a_flip_in_the_mirror_is_named_and_repaired() {
    let (whole, mut rng) = (reopened(), Rng::with_seed(1));
    let edges = [0, end_of(7) - 1, end_of(EVENTS - 1) - 1, end_of(EVENTS) - 1];
    let seeded = [(); 8].map(|()| rng.usize(..end_of(EVENTS)));
    for offset in edges.into_iter().chain(seeded) {
        let lab = whole.copy();
        lab.edit(MIRROR, |bytes| bytes[offset] ^= rng.u8(1..));
        assert_mirror_fails_at(read(&lab.folder), event_at(offset));
        assert_mirror_fails_at(verify(&lab.folder), event_at(offset));
        lab.rebuilds(MIRROR, EVENTS);
    }
}

#[test]
fn a_mirror_cut_short_is_named_and_repaired() {
    let (whole, mut rng) = (reopened(), Rng::with_seed(2));
    let edges = [0, end_of(20), end_of(EVENTS - 1), end_of(EVENTS) - 1];
    let seeded = [(); 4].map(|()| rng.usize(..end_of(EVENTS)));
    for length in edges.into_iter().chain(seeded) {
        let lab = whole.copy();
        lab.edit(MIRROR, |bytes| bytes.truncate(length));
        assert_mirror_fails_at(read(&lab.folder), event_at(length));
        assert_mirror_fails_at(verify(&lab.folder), event_at(length));
        lab.rebuilds(MIRROR, EVENTS);
    }
}

#[test]
fn lines_dropped_repeated_swapped_or_added_are_named_and_repaired() {
    type Edit = fn(&mut Vec<String>);
    let edits: [(Edit, u64); 6] = [
        (|lines| drop(lines.remove(4)), 5),
        (|lines| lines.insert(5, lines[4].clone()), 6),
        (|lines| lines.swap(8, 9), 9),
        (|lines| lines.extend(lines.clone()), EVENTS + 1),
        (|lines| lines.push("junk without an end".into()), EVENTS + 1),
        (
            |lines| *lines = vec![lines.concat().replace('\n', "\r\n")],
            1,
        ),
    ];
    let whole = reopened();
    for (edit, first_bad) in edits {
        let lab = whole.copy();
        let mut lines: Vec<_> = (history(EVENTS).into_iter().map(|it| it.line + "\n")).collect();
        edit(&mut lines);
        lab.edit(MIRROR, |bytes| *bytes = lines.concat().into());
        assert_mirror_fails_at(verify(&lab.folder), first_bad);
        lab.rebuilds(MIRROR, EVENTS);
    }
}

#[test]
fn a_deleted_copy_is_rebuilt() {
    let whole = reopened();
    for (deleted, copy) in [(MIRROR, MIRROR), ("log", "log"), ("log/db", "log")] {
        let lab = whole.copy();
        lab.remove(deleted);
        let verdict = verify(&lab.folder).unwrap_err().to_string();
        assert!(verdict.contains("damaged at event 1:"), "{verdict}");
        lab.rebuilds(copy, EVENTS);
    }
}

#[test]
fn a_reader_takes_no_used_folder_for_a_new_one() {
    let lab = reopened();
    fs::create_dir(lab.folder.path().join("specs")).unwrap();
    lab.remove(MIRROR);
    lab.remove("head");
    assert_mirror_fails_at(read(&lab.folder), 1);
    lab.rebuilds(MIRROR, EVENTS);
}

#[test]
fn flips_and_cuts_in_sleds_data_lose_nothing() {
    let mut rng = Rng::with_seed(3);
    for whole in [Lab::written([1..=EVENTS]), reopened()] {
        let used = find_in_sled(&fs::read(whole.path("log/db")).unwrap(), EVENTS);
        let mut rebuilt = 0;
        for _ in 0..8 {
            let lab = whole.copy();
            lab.edit("log/db", |db| db[rng.usize(..used)] ^= rng.u8(1..));
            rebuilt += u32::from(sled_was_rebuilt(&lab));
        }
        assert!(rebuilt > 0);
        for length in [0, rng.usize(..used), rng.usize(..used), used] {
            let lab = whole.copy();
            lab.edit("log/db", |db| db.truncate(length));
            assert!(sled_was_rebuilt(&lab), "cut at {length}");
        }
    }
}

#[test]
fn damage_to_sleds_other_files_loses_nothing() {
    let whole = reopened();
    let mut names = files(&whole.path("log")).into_keys();
    let snapshot = names.find(|name| name.to_str().unwrap().starts_with("snap."));
    for name in ["conf".into(), snapshot.unwrap()].map(|name| Path::new("log").join(name)) {
        let [flipped, halved, deleted] = [(); 3].map(|()| whole.copy());
        flipped.edit(&name, |bytes| bytes[3] ^= 1);
        assert!(sled_was_rebuilt(&flipped));
        halved.edit(&name, |bytes| bytes.truncate(bytes.len() / 2));
        assert!(sled_was_rebuilt(&halved));
        deleted.remove(name.to_str().unwrap());
        assert!(!sled_was_rebuilt(&deleted));
    }
}

#[test]
fn a_garbled_head_is_rewritten_and_guards_the_tail_again() {
    let lab = reopened();
    lab.edit("head", |bytes| bytes.extend(b"and more"));
    assert_eq!(lab.recovers(EVENTS), None);
    assert_eq!(head::read(&lab.folder), EVENTS + 1);
}

#[test]
fn damage_to_both_copies_is_refused() {
    let whole = reopened();
    // Without `head`, only the damaged line itself shows that there was a last event.
    for (seq, has_head) in [(3, true), (30, true), (EVENTS, true), (EVENTS, false)] {
        let lab = whole.copy();
        lab.edit(MIRROR, |bytes| bytes[end_of(seq - 1)] ^= 1);
        lab.edit("log/db", |db| {
            let last = find_in_sled(db, EVENTS);
            db[last] ^= 1;
        });
        if !has_head {
            lab.remove("head");
        }
        let error = lab.refuses();
        assert!(matches!(error, JournalError::BothDamaged { mirror, .. } if mirror.seq == seq));
    }
}

#[test]
fn both_copies_behind_the_head_are_refused() {
    let lab = Lab::written([1..=25]);
    fs::copy(reopened().path("head"), lab.path("head")).unwrap();
    let error = lab.refuses();
    assert!(matches!(error, JournalError::BothDamaged { mirror, store }
        if (mirror.seq, store.seq) == (26, 26)));
}

#[test]
fn both_copies_gone_are_refused_on_any_sign_that_they_existed() {
    let whole = reopened();
    whole.remove(MIRROR);
    whole.remove("log");
    assert!(matches!(whole.refuses(), JournalError::BothDamaged { .. }));

    whole.remove("head");
    let [with_secrets, with_spec] = [(); 2].map(|()| whole.copy());
    with_secrets.edit("secrets.yaml", |_| {});
    fs::create_dir(with_spec.folder.path().join("specs")).unwrap();
    for lab in [with_secrets, with_spec] {
        assert!(matches!(lab.refuses(), JournalError::Lost { .. }));
        lab.edit(MIRROR, Vec::clear);
        assert!(matches!(lab.refuses(), JournalError::BothDamaged { .. }));
    }
}

#[test]
fn copies_that_tell_different_histories_are_refused() {
    let lab = reopened();
    let other = chain((1..=EVENTS).map(|seq| entry(if seq < 12 { seq } else { seq + 1 })));
    lab.edit(MIRROR, |bytes| *bytes = mirror::to_bytes(&other));
    assert!(matches!(lab.refuses(), JournalError::Diverged { seq: 12 }));
}

#[test]
fn what_a_newer_butler_wrote_is_left_alone_in_either_copy() {
    let whole = reopened();
    let next = history(EVENTS + 1).pop().unwrap();
    for (old, new) in [(r#""v":2"#, r#""v":3"#), ("drift-noticed", "node-upgraded")] {
        let line = with_hash(&without_hash(&next.line).replace(old, new));
        let [in_mirror, in_sled] = [(); 2].map(|()| whole.copy());
        in_mirror.edit(MIRROR, |bytes| bytes.extend(format!("{line}\n").bytes()));
        let record = Record {
            line,
            ..next.clone()
        };
        open_sled(&in_sled.folder).append(&[record]).unwrap();
        for lab in [in_mirror, in_sled] {
            assert!(matches!(lab.refuses(), JournalError::TooNew { seq, .. } if seq == next.seq));
        }
    }
}

#[test]
fn a_whole_chain_of_impossible_events_is_refused() {
    let lab = Lab::written([1..=3, 1..=1]);
    assert!(matches!(
        lab.refuses(),
        JournalError::Illegal { seq: 4, .. }
    ));
}

fn entry_of_size(bytes: usize) -> Entry {
    let named = |file| Entry {
        event: Event::SnapshotSaved {
            file,
            bytes: 0,
            digest: Digest::ZERO,
        },
        ..entry(2)
    };
    let least = chain([named(String::new())])[0].line.len();
    named("x".repeat(bytes - least))
}

#[test]
fn an_oversized_event_is_not_written_and_neither_is_any_after_it() {
    let lab = Lab::written([1..=3]);
    let journal = open(&lab.folder).unwrap().journal;
    let error = block_on(journal.append(entry_of_size(MAX_BYTES))).unwrap_err();
    assert!(error.to_string().contains("over the limit"), "{error}");
    append(&journal, 4..=4).unwrap_err();
    drop(journal);
    assert_eq!(lab.recovers(3), None);
}

#[test]
fn the_largest_events_stay_out_of_the_files_that_sled_never_syncs() {
    let lab = Lab::written([1..=1]);
    let journal = open(&lab.folder).unwrap().journal;
    // Longer sequence numbers take up the slack.
    let appends = (0..150).map(|_| journal.append(entry_of_size(MAX_BYTES - 3)));
    block_on(try_join_all(appends)).unwrap();
    assert!(files(&lab.path("log/blobs")).is_empty());
    drop(journal);
    assert_eq!(verify(&lab.folder).unwrap().len(), 151);
}
