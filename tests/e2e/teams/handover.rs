//! `butler state export` and `import`.

use std::fs;

use crate::lab::{Lab, cluster};

#[test]
fn an_archive_carries_a_cluster_over_and_never_overwrites_newer_history() {
    let lab = Lab::new(&cluster(1, 0));
    let heir = lab.age_key_with("-pq", "heir");
    lab.age_key("stranger");
    lab.butler("up --until healthy").ok();
    (lab.butler("state export old.age")).exits(2, &["nobody to encrypt it to"]);
    let export = |arguments: &str| lab.butler(&format!("state export -r {heir} {arguments}"));
    let exported = export("old.age -o json").json();
    export("old.age").exits(2, &["exists already"]);

    lab.age("age -d -i heir.key -o old.tar.gz old.age").ok();
    let opened = flate2::read::GzDecoder::new(fs::File::open(lab.path("old.tar.gz")).unwrap());
    tar::Archive::new(opened).unpack(lab.path("old")).unwrap();
    for file in ["events.jsonl", "secrets.yaml"] {
        assert_eq!(
            lab.read(format!("old/{file}")),
            lab.read(format!("state/lab/{file}"))
        );
    }

    let whole = fs::read(lab.path("old.age")).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for spoiled in [&whole[..whole.len() - 1], &flipped, b""] {
        fs::write(lab.path("spoiled.age"), spoiled).unwrap();
        (lab.butler_as("heir", "state import spoiled.age --state-dir new"))
            .exits(1, &["spoiled.age is"]);
    }
    (lab.butler_as("stranger", "state import old.age --state-dir new"))
        .exits(1, &["not encrypted to your age key"]);
    assert!(!lab.path("new/lab").exists());

    let import = |arguments: &str| lab.butler_as("heir", &format!("state import {arguments}"));
    for _twice in 0..2 {
        assert_eq!(import("old.age --state-dir new -o json").json(), exported);
    }
    lab.butler("up --until talos-configured --state-dir new")
        .ok();
    let newer = lab.read("new/lab/events.jsonl");
    import("old.age --state-dir new").exits(1, &["the history here is newer"]);
    assert_eq!(lab.read("new/lab/events.jsonl"), newer);

    // It comes back, to a folder that has only fallen behind.
    export("new.age --state-dir new").ok();
    import("new.age").ok();
    assert_eq!(lab.read("state/lab/events.jsonl"), newer);
    lab.assert_in("talos-configured", 1);

    for folder in ["state", "new"] {
        lab.butler(&format!("up --until talos-configured --state-dir {folder}"))
            .ok();
    }
    export("fork.age --state-dir new").ok();
    import("fork.age").exits(1, &["differ from event"]);
}
