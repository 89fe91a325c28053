//! Shared state on S3-compatible storage. The state folder stays the journal that butler works
//! from, and the store gets every event, and every file that it depends on, before the folder does.

mod files;
mod lease;
mod segment;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use crate::adapters::bucket::Bucket;
use crate::adapters::file_error;
use crate::adapters::vault::{Item, Recipients, Shelf};
use crate::journal::{self, Folder, Holder, JournalError, Locked, Other, Record, Replica};
use crate::model::Digest;
use crate::os::fs::write_private;
use crate::ports::{self, PortError};
use crate::spec;
use lease::{Lease, Terms};
use segment::Tail;

/// Says where a folder is shared, so that no command writes to it alone.
const MARKER: &str = "remote";
const MOST_EVENTS_IN_A_SEGMENT: usize = 1000;
const GIVING_BACK: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Port(#[from] PortError),
    #[error(transparent)]
    Journal(#[from] JournalError),
}

/// Snapshots are large, so they are fetched only for a command that needs them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Snapshots {
    Needed,
    Spared,
}

pub struct Remote {
    bucket: Arc<Bucket>,
    term: Duration,
    folder: Folder,
    shelf: Shelf,
}

/// Fails for a folder that is shared, when the command has no way to the store.
pub fn require_unshared(folder: &Folder) -> ports::Result<()> {
    let marker = folder.path().join(MARKER);
    fs::read_to_string(&marker).map_or(Ok(()), |location| {
        Err(PortError::refused(
            format!(
                "this state is shared at {}, and there is no `state.remote` that leads there",
                location.trim()
            ),
            format!(
                "name the cluster's file with -f. To stop sharing for good, delete {}",
                marker.display()
            ),
        ))
    })
}

impl Remote {
    pub fn new(
        settings: &spec::Remote,
        cluster: &str,
        folder: &Folder,
        shelf: Shelf,
    ) -> ports::Result<Self> {
        Ok(Self {
            bucket: Arc::new(Bucket::new(settings, cluster)?),
            term: settings.lease.0,
            folder: folder.clone(),
            shelf,
        })
    }

    /// Brings the folder up to date for a command that only reads, and says who is writing. It
    /// takes the folder's lock only if there is news, and no lease.
    pub async fn refresh(
        &self,
        reader: &Holder,
        snapshots: Snapshots,
    ) -> Result<Option<Holder>, Error> {
        let known = journal::read(&self.folder)?;
        let (tail, writer) = tokio::try_join!(
            Tail::read(&self.bucket, known.len() as u64),
            lease::holder(&self.bucket)
        )?;
        let has_news = match self.compare(&known, &tail)? {
            Some(further) => !further.is_empty() || !self.outdated(&tail, snapshots)?.is_empty(),
            None => false,
        };
        if has_news {
            self.pull(
                &mut Locked::acquire(&self.folder, reader)?,
                &tail,
                snapshots,
            )
            .await?;
        }
        Ok(writer)
    }

    /// Takes the lease, and brings the folder up to date. Its files are then encrypted to `wanted`,
    /// or are about to be.
    pub async fn claim(
        self,
        (locked, holder): (&mut Locked, &Holder),
        wanted: &Recipients,
        mut snapshots: Snapshots,
        notify: impl Fn(&str),
    ) -> Result<Writer, Error> {
        let terms = Terms::new(holder, self.fingerprint(holder)?, self.term);
        let mut writer = Writer {
            lease: Lease::take(Arc::clone(&self.bucket), terms, notify).await?,
            tail: Tail::default(),
            runtime: Handle::current(),
            remote: self,
        };
        let remote = &writer.remote;
        let tail = Tail::read(&remote.bucket, locked.records().len() as u64).await?;
        let is_readdressed = tail.segments > 0 && tail.inventory.recipients != *wanted;
        if is_readdressed {
            snapshots = Snapshots::Needed;
        }
        remote.pull(locked, &tail, snapshots).await?;
        if is_readdressed {
            remote.shelf.readdress(wanted)?;
        }
        writer.tail = tail;
        Ok(writer)
    }

    /// The events that only the store has, or `None` if it is the folder that has more.
    fn compare(&self, own: &[Record], tail: &Tail) -> Result<Option<Vec<Record>>, Error> {
        let lines = Vec::from_iter(tail.lines.iter().map(String::as_str));
        match journal::compare(own, tail.after.saturating_add(1), &lines)? {
            Other::Ahead(further) => Ok(Some(further)),
            Other::Behind(_) => Ok(None),
            Other::Diverged(seq) => Err(PortError::refused(
                format!(
                    "{} and {} tell different histories at event {seq}",
                    self.folder.path().display(),
                    self.bucket.location
                ),
                "nothing was changed. To go on from the shared history, move the state folder away. \
                 If that is another cluster's, change `state.remote.url`",
            )
            .into()),
        }
    }

    fn outdated<'a>(&self, tail: &'a Tail, snapshots: Snapshots) -> ports::Result<Vec<&'a String>> {
        let is_readdressed = self.shelf.recipients()? != tail.inventory.recipients;
        let mut names = Vec::new();
        for file @ (name, _) in &tail.inventory.files {
            let is_wanted = snapshots == Snapshots::Needed
                || !Item::is_snapshot(name)
                || self.shelf.path(name).exists();
            if is_wanted && files::is_outdated(&self.shelf, file, is_readdressed)? {
                names.push(name);
            }
        }
        Ok(names)
    }

    /// Events come first: files without a journal would look like a journal that is lost.
    async fn pull(
        &self,
        locked: &mut Locked,
        tail: &Tail,
        mut snapshots: Snapshots,
    ) -> Result<(), Error> {
        let further = self.compare(locked.records(), tail)?;
        let marker = self.folder.path().join(MARKER);
        let location = format!("{}\n", self.bucket.location);
        if fs::read_to_string(&marker).ok().as_ref() != Some(&location) {
            write_private(&marker, location.as_bytes()).map_err(file_error("write", &marker))?;
        }
        let inventory = &tail.inventory;
        let Some(further) = further.filter(|_| tail.segments > 0) else {
            return Ok(());
        };
        if !further.is_empty() {
            for Item { name, .. } in self.shelf.items()? {
                if files::is_removable(&name) && !inventory.files.contains_key(&name) {
                    self.shelf.remove(&name)?;
                }
            }
        }
        locked.extend(further)?;
        if locked.state().restore().is_some() {
            snapshots = Snapshots::Needed;
        }
        let outdated = self.outdated(tail, snapshots)?;
        if self.shelf.recipients()? != inventory.recipients {
            self.shelf.readdress(&inventory.recipients)?;
        }
        for (name, stored) in inventory
            .files
            .iter()
            .filter(|(it, _)| outdated.contains(it))
        {
            files::download(&self.bucket, &self.shelf, name, stored).await?;
        }
        Ok(())
    }

    /// The same for this very folder on this very computer, and for no copy of it.
    fn fingerprint(&self, holder: &Holder) -> ports::Result<Digest> {
        let path = self.folder.path();
        let found = path.canonicalize().and_then(|it| Ok((it.metadata()?, it)));
        let (metadata, path) = found.map_err(file_error("read", path))?;
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
        let inode = (metadata.dev(), metadata.ino(), metadata.created().ok());
        Ok(Digest::of(format!(
            "{:?}",
            (&holder.by.host, boot, path, inode)
        )))
    }
}

/// The one butler that may add to the shared history. Dropping it gives the lease back.
pub struct Writer {
    remote: Remote,
    lease: Lease,
    tail: Tail,
    runtime: Handle,
}

impl Writer {
    /// Gives the store what only the folder has.
    pub async fn push(&mut self, history: &[Record]) -> ports::Result<()> {
        let shared = usize::try_from(self.tail.events()).unwrap_or(usize::MAX);
        let unshared = history.get(shared..).unwrap_or_default();
        for records in unshared.chunks(MOST_EVENTS_IN_A_SEGMENT) {
            self.commit(records).await?;
        }
        match history.is_empty() {
            true => Ok(()),
            false => self.commit(&[]).await,
        }
    }

    async fn commit(&mut self, records: &[Record]) -> ports::Result<()> {
        let Remote { bucket, shelf, .. } = &self.remote;
        self.lease.check_time()?;
        let before = self.tail.inventory.clone();
        let inventory = files::upload(bucket, shelf, &before).await?;
        if records.is_empty() && inventory == before {
            return self.lease.confirm().await;
        }
        if !self
            .tail
            .append(bucket, self.lease.token(), &inventory, records)
            .await?
        {
            return Err(self.lease.lost("has passed to another butler"));
        }
        files::delete_replaced(bucket, &before, &inventory).await;
        self.lease.check_time()
    }
}

impl Replica for Writer {
    fn store(&mut self, records: &[Record]) -> ports::Result<()> {
        let stored = self.runtime.clone().block_on(self.commit(records));
        stored.map_err(|error| match error {
            PortError::Unavailable(cause) | PortError::Unanswered(cause) => PortError::refused(
                cause,
                "nothing was done that the store does not know of. Once it answers, run the same \
                 command again",
            ),
            refused => refused,
        })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let give_back = async { tokio::time::timeout(GIVING_BACK, self.lease.give_back()).await };
        // This may be one of the runtime's own threads, which must not block on it.
        std::thread::scope(|scope| {
            let _ = std::thread::Builder::new()
                .spawn_scoped(scope, || self.runtime.block_on(give_back));
        });
    }
}
