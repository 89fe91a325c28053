//! `butler acceptance` in the sandbox. The providers' contract runs it at the others.

use serde_json::Value as Json;

use crate::files::files_under;
use crate::lab::{Lab, cluster, eventually};

/// Runs the check to its end, and returns its report. It is many commands in one, so each step
/// gets the patience that one command has.
#[track_caller]
pub fn run(lab: &Lab, flags: &str) -> Json {
    let check = lab.spawn(&format!("acceptance --yes --report report.md {flags}"));
    let report = || std::fs::read_to_string(lab.path("report.md")).unwrap_or_default();
    let mut seen = String::new();
    while seen.is_empty() || seen.contains("Not cleaned up yet") {
        eventually(|| report() != seen);
        seen = report();
    }
    check.finish().json()
}

/// The steps that did not pass, of a run that did. A kill races with the run that it ends, and on
/// a busy computer it may lose, which the report then has to say.
#[track_caller]
pub fn not_run(report: &Json) -> Vec<&str> {
    assert_eq!(report["result"], "passed", "{report:#}");
    assert_eq!(report["left"], Json::Array(Vec::new()));
    let is_late = |it: &Json| {
        it["detail"]
            .as_str()
            .unwrap()
            .starts_with("the kill came too late")
    };
    let steps = report["steps"].as_array().unwrap().iter();
    let skipped = steps.filter(|it| it["result"] != "passed");
    let skipped = skipped.inspect(|it| assert_eq!(it["result"], "not-run"));
    (skipped.filter(|it| !is_late(it)))
        .map(|it| it["step"].as_str().unwrap())
        .collect()
}

fn branches(lab: &Lab) -> Vec<String> {
    let files = files_under(&lab.path("state/.sandbox")).into_iter();
    let paths = files.map(|it| it.to_string_lossy().into_owned());
    paths.filter(|it| it.contains("/refs/heads/")).collect()
}

#[test]
fn a_whole_run_passes_and_leaves_the_files_own_cluster_alone() {
    let lab = Lab::new(&cluster(3, 0));
    lab.butler("up --until healthy").ok();
    let (before, journal) = (lab.sandbox(), lab.read("state/lab/events.jsonl"));

    let report = run(&lab, "");
    assert_eq!(not_run(&report), ["pod"]);
    assert!(lab.transcript().contains("[SIGKILL]"));

    let after = lab.sandbox();
    assert_eq!(
        (after.machines, after.assets),
        (before.machines, before.assets)
    );
    assert_eq!(lab.read("state/lab/events.jsonl"), journal);
    assert_eq!(branches(&lab), [""; 0]);
    assert!(!lab.path("state/.acceptance/lab").exists());

    let written = lab.read("report.md");
    assert!(written.starts_with("# butler acceptance: passed\n"));
    for file in [&after.proxmox.token_file, &after.git.token_file] {
        assert!(!(lab.transcript() + &written).contains(lab.read(file).trim()));
    }
}

#[test]
fn it_asks_first_and_cleans_up_after_a_kill_a_failure_and_ctrl_c() {
    let lab = Lab::new(&cluster(1, 0));
    let names = || Vec::from_iter(lab.sandbox().machines.into_iter().map(|it| it.name));
    let unasked = lab.butler("acceptance");
    unasked.exits(2, &["It makes:", "It erases:", "billed for:", "add --yes"]);
    lab.butler("acceptance --yes --report butler.yaml")
        .exits(2, &["is no report"]);
    assert_eq!(names(), [""; 0]);

    let command = "acceptance --yes --report report.md";
    let first = lab.spawn(command);
    eventually(|| names().len() == 2);
    lab.butler(command)
        .exits(1, &["is running for lab already"]);
    first.kill();
    assert!(
        lab.read("report.md")
            .starts_with("# butler acceptance: unfinished\n")
    );
    let leftovers = names();

    let second = lab.spawn(command);
    eventually(|| names().iter().any(|it| !leftovers.contains(it)));
    assert!(names().iter().all(|it| !leftovers.contains(it)));
    second
        .interrupt()
        .exits(130, &["an earlier run has left", &leftovers[0]]);
    assert_eq!((names(), lab.sandbox().assets), (vec![], vec![]));
    assert!(lab.read("report.md").ends_with("Nothing is left.\n"));

    // No node has this disk, which shows only once the machines are up.
    lab.write(
        "butler.yaml",
        &(cluster(1, 0) + "talos: {installDisk: /dev/sdz}\n"),
    );
    let failed = lab.butler(&format!("{command} --keep"));
    failed.exits(
        1,
        &["the check failed", "this is left:", "The journal is in"],
    );
    let (report, kept) = (lab.read("report.md"), names());
    assert!(
        report.contains("`up` finishes the cluster | not run |"),
        "{report}"
    );
    assert!(
        kept.len() == 2 && kept.iter().all(|it| report.contains(it)),
        "{report}"
    );
    lab.butler("acceptance --clean-up")
        .exits(2, &[&kept[0], "add --yes"]);
    lab.butler("acceptance --clean-up --yes").ok();
    assert_eq!((names(), lab.sandbox().assets), (vec![], vec![]));
}
