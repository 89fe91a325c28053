//! Runs butler, and reads from the kernel what that cost.

use std::fs::{self, File};
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::lab::Lab;

const SAMPLE_EVERY: Duration = Duration::from_millis(100);
/// `USER_HZ`, which Linux keeps the same for programs whatever its own clock does.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy)]
pub struct Span {
    pub began: Timestamp,
    pub ended: Timestamp,
}

pub struct Cost {
    pub span: Span,
    /// In seconds, with that of talosctl, helm, flux and git.
    pub cpu: f64,
    /// In MB, of butler alone.
    pub peak_rss: f64,
}

impl Span {
    pub fn of(work: impl FnOnce()) -> Self {
        let began = Timestamp::now();
        work();
        let ended = Timestamp::now();
        Self { began, ended }
    }

    pub fn seconds(self) -> f64 {
        self.ended.duration_since(self.began).as_secs_f64()
    }
}

/// The command has to succeed.
pub fn butler(lab: &Lab, arguments: &str) -> Cost {
    let mut command = lab.butler_command(arguments);
    let stderr = File::create(lab.path("stderr")).unwrap();
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(stderr);
    let began = Timestamp::now();
    let mut child = command.spawn().unwrap();
    let pid = child.id();
    let (running, stopped) = mpsc::channel::<()>();
    let sampler = std::thread::spawn(move || {
        let mut peak = 0.0;
        while stopped.recv_timeout(SAMPLE_EVERY) == Err(RecvTimeoutError::Timeout) {
            peak = peak_rss(pid).unwrap_or(peak);
        }
        peak
    });
    // Until it is reaped, its totals can still be read.
    let unreaped = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
    waitid(WaitId::Pid(Pid::from_child(&child)), unreaped).unwrap();
    let ended = Timestamp::now();
    drop(running);
    let cost = Cost {
        span: Span { began, ended },
        cpu: cpu(pid),
        peak_rss: sampler.join().unwrap(),
    };
    assert!(child.wait().unwrap().success(), "{}", lab.read("stderr"));
    cost
}

fn peak_rss(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|it| it.strip_prefix("VmHWM:"))?;
    let kibibytes: f64 = line.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024.0 / 1e6)
}

/// The sum of `utime`, `stime`, `cutime` and `cstime`.
fn cpu(pid: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let (_, after_name) = stat.rsplit_once(')').unwrap();
    let ticks = after_name.split_whitespace().skip(11).take(4);
    ticks.map(|it| it.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}
