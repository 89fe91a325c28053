//! The sandbox's background process: it is alone in its folder, and it leaves nothing behind.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::binary;
use crate::lab::eventually;

/// Started as `sandbox start` would start it, but with no programs: nothing here bootstraps.
struct Daemon(Child);

impl Daemon {
    fn spawn(dir: &Path) -> Self {
        let programs = json!({
            "etcd": "", "etcdctl": "", "kubeApiserver": "", "kubeControllerManager": "", "kubeScheduler": "", "git": "",
        "kubectl": "",
        });
        let mut command = Command::new(binary());
        command
            .args(["sandbox", "serve"])
            .arg(dir)
            .arg(programs.to_string());
        Self(command.stderr(Stdio::null()).spawn().unwrap())
    }

    fn start(dir: &Path) -> Self {
        let daemon = Self::spawn(dir);
        eventually(|| inspect(dir)["pid"] == daemon.0.id());
        daemon
    }

    fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

fn sandbox(dir: &Path, arguments: &[&str]) -> Vec<u8> {
    let mut command = Command::new(binary());
    command
        .args(["--offline", "sandbox"])
        .args(arguments)
        .env("BUTLER_SANDBOX_DIR", dir);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

fn inspect(dir: &Path) -> Value {
    serde_json::from_slice(&sandbox(dir, &["inspect", "-o", "json"])).unwrap()
}

#[test]
fn of_daemons_that_race_one_stays_until_it_is_stopped() {
    let dir = TempDir::new().unwrap();
    let mut daemons = [(); 4].map(|()| Daemon::spawn(dir.path()));
    let mut alive = || {
        daemons
            .iter_mut()
            .map(Daemon::has_ended)
            .filter(|ended| !ended)
            .count()
    };
    eventually(|| alive() == 1 && inspect(dir.path())["running"] == true);

    sandbox(dir.path(), &["stop"]);
    eventually(|| alive() == 0);
    sandbox(dir.path(), &["stop"]);
    let nothing =
        json!({"running": false, "machines": [], "etcdClusters": 0, "changes": 0, "requests": 0});
    assert_eq!(inspect(dir.path()), nothing);
}

#[test]
fn a_killed_daemon_is_replaced_by_an_empty_one() {
    let dir = TempDir::new().unwrap();
    let first = Daemon::start(dir.path());
    sandbox(
        dir.path(),
        &["fault", "foreign-vm", "--name", "theirs", "--vmid", "120"],
    );
    let planted = inspect(dir.path())["machines"][0].take();
    assert_eq!(
        (&planted["name"], &planted["vmid"]),
        (&json!("theirs"), &json!(120))
    );
    let leftover = dir.path().join("sandbox.run/leftover");
    std::fs::write(&leftover, "").unwrap();
    drop(first);

    let _second = Daemon::start(dir.path());
    assert_eq!(inspect(dir.path())["machines"], json!([]));
    assert!(!leftover.exists());
}

#[test]
fn deleting_its_folder_ends_a_daemon_and_no_other() {
    let (doomed, spared) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (mut first, _second) = (Daemon::start(doomed.path()), Daemon::start(spared.path()));
    assert_ne!(
        inspect(doomed.path())["subnet"],
        inspect(spared.path())["subnet"]
    );
    doomed.close().unwrap();
    eventually(|| first.has_ended());
    assert_eq!(inspect(spared.path())["running"], true);
}
