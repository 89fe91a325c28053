use super::*;
use butler_model::{Digest, Intent, Invocation, Note, Phase, StepKey};

fn dated(hour: u8) -> String {
    format!("etcd-20261225T{hour:02}1500.000Z-run1.db")
}

fn started(command: Command) -> Event {
    let by = Invocation {
        user: Note::new("ops"),
        host: Note::new("example"),
        pid: 1,
        version: String::new(),
    };
    let target = Phase::Networked;
    Event::RunStarted {
        command,
        target,
        by,
    }
}

fn saved(hour: u8) -> Event {
    Event::SnapshotSaved {
        file: format!("snapshots/{}", dated(hour)),
        bytes: 1,
        digest: Digest::ZERO,
    }
}

/// The files' own times run against the order in which they are given.
fn ordered(names: &[String], events: &[Event]) -> Vec<Snapshot> {
    let item = |(name, age): (&String, i64)| Item {
        name: format!("snapshots/{name}"),
        path: name.into(),
        bytes: 1,
        modified: Timestamp::from_second(-age).unwrap(),
    };
    let entry = |event: &Event| Entry {
        time: Timestamp::UNIX_EPOCH,
        run: 7,
        event: event.clone(),
    };
    let history: Vec<_> = events.iter().map(entry).collect();
    in_order(names.iter().zip(0..).map(item).collect(), history.iter())
}

fn reason(all: &[Snapshot]) -> String {
    Newest::among(all, "lab").map_or_else(|it| it.cause, |it| it.to_string())
}

#[test]
fn the_order_is_the_journals_and_then_that_of_the_names() {
    // The clock was fast for the first that was saved.
    let names = ["mine.db".into(), dated(1), dated(20), dated(3), dated(4)];
    let all = ordered(&names, &[saved(20), saved(3)]);
    assert!(all.iter().map(Snapshot::name).eq(&names));
    assert_eq!(all[4].time, "2026-12-25T04:15:00Z".parse().ok());
    assert_eq!(
        reason(&all),
        format!(
            "{} is the newest by the time in its name.\nmine.db is passed over: its age is unknown.",
            dated(4)
        )
    );
    assert_eq!(
        reason(&all[1..4]),
        format!("{} is the newest by the journal: run 7 saved it.", dated(3))
    );
}

#[test]
fn a_second_restore_does_not_undo_the_first() {
    let (id, incarnation) = (StepKind::Etcd.id(), 2);
    let founded = Event::StepIntended {
        step: StepKey { id, incarnation },
        intent: Intent::Etcd("lab-cp-1".into()),
    };
    let events = [saved(1), started(Command::Restore), saved(2), founded];
    let chosen = |events| reason(&ordered(&[dated(1), dated(2)], events));
    assert!(chosen(&events).starts_with(&dated(1)));
    assert!(chosen(&events).ends_with("what an earlier restore replaced."));
    assert!(
        chosen(&events[..3]).starts_with(&dated(2)),
        "it was called off"
    );
}

#[test]
fn among_snapshots_of_unknown_age_none_is_guessed() {
    let all = ordered(&["a.db".into(), "b.db".into()], &[]);
    assert!(reason(&all).starts_with("cannot tell which"));
    assert_eq!(reason(&all[..1]), "a.db is the only snapshot.");
}

#[test]
fn only_another_clusters_authority_rules_a_snapshot_out() {
    let own = Signature {
        authority: vec![1; 400],
        token_key: "bootstrap-token-abcdef".into(),
    };
    let published = |authorities: &[u8]| {
        let pem = |byte: &u8| pem::encode(&pem::Pem::new("CERTIFICATE", [*byte; 400]));
        let value: String = authorities.iter().map(pem).collect();
        let length = [value.len() as u8 | 0x80, (value.len() >> 7) as u8];
        [Signature::CLIENT_CA, &length, value.as_bytes()].concat()
    };
    // The entry lies across two pieces.
    let padding = vec![0; Signature::PIECE as usize - 100];
    let rules_out = |content: &[u8]| own.rules_out(padding.chain(content)).unwrap();

    assert!(rules_out(&published(&[2])));
    assert!(!rules_out(&published(&[1])) && !rules_out(&published(&[2, 1])));
    assert!(!rules_out(b"k8s:enc:secretbox:v1:"), "it says nothing");
    let rotated = [published(&[2]), own.token_key.clone().into()].concat();
    assert!(!rules_out(&rotated));
}
