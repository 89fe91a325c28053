//! The one thread that writes. Whatever queues up during a sync shares the next one.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use tokio::sync::oneshot;

use super::error::At;
use super::record::Tip;
use super::store::Store;
use super::{Folder, Record, Result, head, mirror};
use butler_model::Entry;
use butler_os::fs::sync_dir;
use butler_ports::{self as ports, PortError};

type Tap = Box<dyn Fn(&Record) + Send>;
/// Without an entry, it asks whether one could be stored.
type Request = (Option<Entry>, oneshot::Sender<ports::Result<()>>);

/// A copy of the journal elsewhere. It gets each event first, so that the folder never holds one
/// that another writer could have missed.
pub trait Replica: Send {
    /// The records are durable there when this returns. Without any, it fails if some could not be.
    fn store(&mut self, records: &[Record]) -> ports::Result<()>;

    fn fence(&self) -> Fence;
}

/// Fails from the moment at which another writer may take over.
pub type Fence = Box<dyn Fn() -> ports::Result<()> + Send + Sync>;

pub struct Writer {
    queue: Option<mpsc::Sender<Request>>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub fn start(
        folder: &Folder,
        (store, replica): (Store, Option<Box<dyn Replica>>),
        last: Option<&Record>,
        on_durable: Tap,
    ) -> Result<Self> {
        let mut private = OpenOptions::new();
        private.create(true).mode(0o600);
        let (mirror, head) = (folder.mirror(), folder.head());
        let copies = Copies {
            store,
            replica,
            mirror: private.clone().append(true).open(&mirror).at(&mirror)?,
            head: private.write(true).open(&head).at(&head)?,
            tip: Tip::after(last),
            folder: folder.clone(),
            on_durable,
        };
        head::trim(&copies.head).at(&head)?;
        sync_dir(folder.path()).at(folder.path())?;
        let (queue, requests) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("journal".into())
            .spawn(move || copies.serve(&requests))
            .at(folder.path())?;
        Ok(Self {
            queue: Some(queue),
            thread: Some(thread),
        })
    }

    pub fn submit(&self, entry: Option<Entry>) -> impl Future<Output = ports::Result<()>> + use<> {
        let (reply, outcome) = oneshot::channel();
        if let Some(queue) = &self.queue {
            // If the thread has died, `reply` is dropped with the request and `outcome` says so.
            let _ = queue.send((entry, reply));
        }
        async { (outcome.await).unwrap_or_else(|_| Err(not_stored("its writer has stopped"))) }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.queue = None;
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

struct Copies {
    store: Store,
    replica: Option<Box<dyn Replica>>,
    mirror: File,
    head: File,
    tip: Tip,
    folder: Folder,
    on_durable: Tap,
}

impl Copies {
    fn serve(mut self, requests: &mpsc::Receiver<Request>) {
        let mut outcome = Ok(());
        while let Ok(first) = requests.recv() {
            let (entries, replies): (Vec<_>, Vec<_>) =
                std::iter::once(first).chain(requests.try_iter()).unzip();
            // After a failed write or sync, nobody knows what the files hold: write no more.
            outcome = outcome.and_then(|()| self.write(entries.into_iter().flatten()));
            for reply in replies {
                let _ = reply.send(outcome.clone());
            }
        }
    }

    fn write(&mut self, entries: impl Iterator<Item = Entry>) -> ports::Result<()> {
        let records = entries.map(|entry| self.tip.seal(entry));
        let records = records.collect::<Result<Vec<_>, _>>().map_err(not_stored)?;
        if let Some(replica) = &mut self.replica {
            replica.store(&records)?;
        }
        self.write_locally(&records).map_err(not_stored)?;
        records.iter().for_each(&self.on_durable);
        Ok(())
    }

    fn write_locally(&mut self, records: &[Record]) -> Result<()> {
        let Some(last) = records.last() else {
            return Ok(());
        };
        self.store.append(records)?;
        (self.mirror.write_all(&mirror::to_bytes(records)))
            .and_then(|()| self.mirror.sync_data())
            .at(&self.folder.mirror())?;
        head::write(&self.head, last.seq).at(&self.folder.head())
    }
}

fn not_stored(cause: impl std::fmt::Display) -> PortError {
    PortError::refused(
        format!("cannot write the journal: {cause}"),
        "nothing was done that it does not record; free some space or mend the disk, then run the \
         same command again",
    )
}
