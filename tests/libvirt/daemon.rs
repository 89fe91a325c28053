//! A libvirtd that can reach nothing, and that nothing else can reach.

use std::path::Path;
use std::process::{Child, Command};

use crate::lab::{eventually, tool};

/// Made by isolate.sh, in the private /run.
const MARKER: &str = "/run/butler-test-host";

/// Runs the calling test again, in namespaces of its own, where this calls `test`.
pub fn isolated(test: impl FnOnce(Daemon)) {
    if Path::new(MARKER).exists() {
        return test(Daemon::start());
    }
    // Installed while there is still a network.
    tool("talosctl");
    let thread = std::thread::current();
    let output = Command::new("unshare")
        .args(["--net", "--mount", "--pid", "--mount-proc", "--kill-child"])
        .args(["sh", "-c", include_str!("isolate.sh"), "isolate"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", thread.name().unwrap()])
        .output()
        .unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(
        output.status.success() && stdout.contains(" 1 passed;"),
        "{stdout}{stderr}\nThese tests need root, and the packages that .ci/run installs."
    );
}

pub struct Daemon {
    libvirtd: Child,
    virtlogd: Child,
}

impl Daemon {
    fn start() -> Self {
        let mut daemon = Self {
            virtlogd: spawn("virtlogd"),
            libvirtd: spawn("libvirtd"),
        };
        daemon.await_answer();
        daemon
    }

    pub fn stop(&mut self) {
        self.libvirtd.kill().unwrap();
        self.libvirtd.wait().unwrap();
    }

    pub fn restart(&mut self) {
        self.stop();
        self.libvirtd = spawn("libvirtd");
        self.await_answer();
    }

    /// Each of these waits for one of its drivers.
    fn await_answer(&mut self) {
        eventually(|| {
            for daemon in [&mut self.libvirtd, &mut self.virtlogd] {
                assert_eq!(daemon.try_wait().unwrap(), None, "libvirt cannot start");
            }
            let ask = ["-c", "qemu:///system", "capabilities; net-list; pool-list"];
            let output = Command::new("/usr/bin/virsh").args(ask).output();
            output.unwrap().status.success()
        });
    }
}

fn spawn(daemon: &str) -> Child {
    let mut command = Command::new(Path::new("/usr/sbin").join(daemon));
    let command = command
        .env_clear()
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command.spawn().unwrap()
}
