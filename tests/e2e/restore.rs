//! Which snapshot `butler etcd restore` takes, with those of real etcd.

use std::fs::File;
use std::time::UNIX_EPOCH;

use crate::lab::{Lab, cluster};

#[test]
fn it_takes_the_newest_whatever_the_files_say_and_none_of_another_cluster() {
    let lab = Lab::new(&cluster(1, 0));
    lab.butler("up --until bootstrapped").ok();
    lab.butler("etcd snapshot").ok();
    lab.butler("etcd snapshot").ok();
    let listed = lab.butler("etcd list -o json").json();
    let [name, path] = ["name", "path"].map(|it| listed[1][it].as_str().unwrap());
    let newest = lab.path(path);
    File::open(&newest)
        .unwrap()
        .set_modified(UNIX_EPOCH)
        .unwrap();
    assert_eq!(lab.butler("etcd list -o json").json(), listed);
    assert_eq!(
        [&listed[0]["default"], &listed[1]["default"]],
        [false, true]
    );
    let reason = format!("{name} is the newest by the journal: run 3 saved it");
    lab.butler("etcd restore").exits(2, &[&reason, "--yes"]);

    let restore = format!("etcd restore {} --yes", newest.display());
    let other = Lab::new(&cluster(1, 0));
    other.butler("up --until provisioned").ok();
    let events = other.events();
    other.butler(&restore).exits(
        2,
        &[
            "is another cluster's",
            "would wipe the etcd",
            "Name a snapshot of",
        ],
    );
    assert_eq!(other.events(), events);

    // With the same secrets it is the same cluster, although this journal never saw the snapshot.
    let successor = Lab::new(&(cluster(1, 0) + "talos: {secrets: mine.yaml}"));
    // As PowerShell saves them.
    let secrets = format!("\u{feff}{}", lab.read("state/lab/secrets.yaml"));
    let utf16 = Vec::from_iter(secrets.encode_utf16().flat_map(u16::to_le_bytes));
    std::fs::write(successor.path("mine.yaml"), utf16).unwrap();
    successor.butler("up --until provisioned").ok();
    let restoring = successor.spawn(&restore);
    restoring
        .until(|it| it["type"] == "restore-requested")
        .kill();
}
