//! Standard output and error, such that a reader that has stalled cannot keep butler from stopping.
//!
//! A blocked write cannot be cancelled, so each stream is written by a thread that can be left behind.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

/// How long a reader may take over one write, once butler has been told to stop.
const GRACE: Duration = Duration::from_secs(1);

pub static STDOUT: Stream = Stream::new(|| Box::new(io::stdout()));
pub static STDERR: Stream = Stream::new(|| Box::new(io::stderr()));

static IS_STOPPING: AtomicBool = AtomicBool::new(false);

pub fn stop_waiting_for_readers() {
    IS_STOPPING.store(true, Ordering::Relaxed);
}

type Request = (Vec<u8>, Sender<io::Result<()>>);

/// Unbuffered. A write to a reader that has been given up on fails with `TimedOut`.
pub struct Stream {
    open: fn() -> Box<dyn Write>,
    /// `None` if no thread could be had.
    queue: OnceLock<Option<Sender<Request>>>,
    is_abandoned: AtomicBool,
}

impl Stream {
    const fn new(open: fn() -> Box<dyn Write>) -> Self {
        Self {
            open,
            queue: OnceLock::new(),
            is_abandoned: AtomicBool::new(false),
        }
    }

    /// Returns once the bytes have been written.
    pub fn send(&self, bytes: &[u8]) -> io::Result<()> {
        let Some(queue) = self.queue.get_or_init(|| self.spawn()) else {
            return write_through(self.open, bytes);
        };
        let (reply, outcome) = mpsc::channel();
        let _ = queue.send((bytes.to_vec(), reply));
        while !self.is_abandoned.load(Ordering::Relaxed) {
            let is_last_wait = IS_STOPPING.load(Ordering::Relaxed);
            match outcome.recv_timeout(GRACE) {
                Ok(written) => return written,
                Err(RecvTimeoutError::Timeout) if !is_last_wait => {}
                Err(_) => self.is_abandoned.store(true, Ordering::Relaxed),
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }

    fn spawn(&self) -> Option<Sender<Request>> {
        let (open, (queue, requests)) = (self.open, mpsc::channel::<Request>());
        let serve = move || {
            for (bytes, reply) in requests {
                let _ = reply.send(write_through(open, &bytes));
            }
        };
        thread::Builder::new().spawn(serve).ok().map(|_| queue)
    }
}

fn write_through(open: fn() -> Box<dyn Write>, bytes: &[u8]) -> io::Result<()> {
    let mut sink = open();
    sink.write_all(bytes).and_then(|()| sink.flush())
}

impl Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.send(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
