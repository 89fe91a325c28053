//! A state folder that is missing, incomplete or out of date is never acted on.

use std::fs;

use rustix::process::Signal;

use crate::files::copy_folder;
use crate::lab::{Lab, cluster};

const SECRETS: &str = "state/lab/secrets.yaml";

#[test]
fn an_empty_one_is_refused_where_a_cluster_of_that_name_lives() {
    let lab = Lab::new(&cluster(1, 1));
    lab.butler("up --until healthy").ok();
    let before = lab.sandbox();

    let refusal = ["a cluster named lab exists", "lab-cp-1", "--state-dir"];
    for command in ["up", "up --catch-up --yes"] {
        (lab.butler(&format!("{command} --state-dir other"))).exits(1, &refusal);
    }
    for command in ["destroy --yes", "destroy --dry-run"] {
        (lab.butler(&format!("{command} --state-dir other"))).exits(1, &refusal);
    }
    // Only the provider can tell, where the file has no state beside it.
    lab.write("sub/copy.yaml", &lab.read("butler.yaml"));
    for (file, hint) in [
        ("../butler.yaml", "--state-dir ../state"),
        ("copy.yaml", "butler import"),
    ] {
        let mut destroy = lab.butler_command(&format!("destroy --yes -f {file}"));
        destroy.current_dir(lab.path("sub"));
        let refused = lab.start(destroy).finish();
        refused.exits(1, &[&refusal[..], &[hint]].concat());
    }
    assert_eq!(lab.sandbox().changes, before.changes);
    assert_eq!(lab.sandbox().machines, before.machines);
}

#[test]
fn the_secrets_of_a_cluster_that_has_machines_are_given_to_no_other() {
    let lab = Lab::new(&cluster(1, 0));
    lab.butler("up --until provisioned").ok();
    lab.write("copy.yaml", &format!("# A copy.\n{}", lab.read(SECRETS)));
    let second = cluster(1, 0).replace("name: lab", "name: second");
    lab.write("second.yaml", &(second + "talos: {secrets: copy.yaml}"));
    let up = "up --until provisioned -f second.yaml";
    for command in ["plan -f second.yaml", up] {
        (lab.butler(command)).exits(
            2,
            &[
                "authority of the cluster lab",
                "would own both",
                "destroy lab first",
            ],
        );
    }
    assert!(!lab.path("state/second/secrets.yaml").exists());

    lab.butler("destroy --yes").ok();
    lab.butler(up).ok();
    (lab.butler("up")).exits(2, &["authority of the cluster second"]);
}

#[test]
fn a_namesake_that_appears_after_the_first_look_is_still_noticed_in_time() {
    let lab = Lab::new(&cluster(1, 0));
    lab.fault("delay download --by 3s --count 3");
    let late = lab.spawn("up --state-dir other");
    let late = late.until_step("step-intended", "asset");
    late.send(Signal::STOP);
    lab.butler("up --until provisioned").ok();
    late.send(Signal::CONT);
    late.finish().exits(1, &["a cluster named lab exists"]);
    lab.assert_machines_in("provisioned", 1);
}

#[test]
fn missing_or_swapped_secrets_stop_everything_and_are_never_regenerated() {
    let lab = Lab::new(&cluster(1, 0));
    lab.butler("up --until talos-configured").ok();
    let (secrets, changes) = (lab.read(SECRETS), lab.sandbox().changes);
    let assert_refused = |problem| {
        for command in ["up", "up --catch-up", "rollback --to healthy --yes"] {
            (lab.butler(command)).exits(1, &["secrets.yaml", problem, "restore it"]);
        }
        assert_eq!(lab.sandbox().changes, changes);
    };

    fs::remove_file(lab.path(SECRETS)).unwrap();
    assert_refused("is missing");
    assert!(!lab.path(SECRETS).exists());

    lab.run(&format!("talosctl gen secrets -o {SECRETS}")).ok();
    assert_refused("is not this cluster's");

    lab.write(SECRETS, &secrets);
    (lab.butler("up --until talos-configured")).exits(0, &["nothing had to change"]);
}

#[test]
fn an_older_copy_is_refused_until_it_is_told_to_catch_up() {
    let lab = Lab::new(&cluster(3, 0));
    for phase in ["healthy", "talos-configured"] {
        lab.butler(&format!("up --until {phase}")).ok();
        copy_folder(&lab.path("state/lab"), &lab.path(phase));
    }
    lab.butler("up --until bootstrapped").ok();
    let changes = lab.sandbox().changes;

    for backup in ["healthy", "talos-configured"] {
        fs::remove_dir_all(lab.path("state/lab")).unwrap();
        copy_folder(&lab.path(backup), &lab.path("state/lab"));
        for command in ["up", &format!("rollback --to {backup} --yes")] {
            (lab.butler(command)).exits(1, &["older than the cluster", "--catch-up"]);
        }
        lab.butler("up --catch-up --until bootstrapped").ok();
        lab.assert_machines_in("bootstrapped", 3);
        assert_eq!(lab.sandbox().changes, changes);
    }
}
