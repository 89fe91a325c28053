//! A signal stops butler, whatever the reader of its output does.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::lab::{Lab, cluster, eventually};

/// An end that takes no further byte, and the end that nobody reads.
fn stalled() -> (Stdio, UnixStream) {
    let (mut writer, reader) = UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    while writer.write(&[0; 512]).is_ok() {}
    writer.set_nonblocking(false).unwrap();
    (OwnedFd::from(writer).into(), reader)
}

#[test]
fn sigterm_stops_a_run_whose_reader_has_stalled() {
    let lab = Lab::new(&cluster(1, 0));
    let (stdout, _reader) = stalled();
    let mut up = lab.butler_command("up -o json");
    let mut up = up.stdout(stdout).stderr(Stdio::null()).spawn().unwrap();
    let events = lab.path("state/lab/events.jsonl");
    eventually(|| events.metadata().is_ok_and(|it| it.len() > 0));

    kill_process(Pid::from_child(&up), Signal::TERM).unwrap();
    eventually(|| up.try_wait().unwrap().is_some());
    assert_eq!(up.wait().unwrap().code(), Some(130));
    assert_eq!(lab.events().last().unwrap()["outcome"], "interrupted");
}
