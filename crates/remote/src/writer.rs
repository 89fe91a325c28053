//! Adding to the shared history.

use std::time::Duration;

use tokio::runtime::Handle;

use super::lease::Lease;
use super::segment::Tail;
use super::{Remote, files};
use butler_adapters::secret_store::Recipients;
use butler_journal::{Fence, Record, Replica};
use butler_ports::{PortError, Result};

const GIVING_BACK: Duration = Duration::from_secs(3);

/// The one butler that may do so. Dropping it gives the lease back.
pub struct Writer {
    pub(super) remote: Remote,
    pub(super) tail: Tail,
    lease: Lease,
    runtime: Handle,
}

impl Writer {
    pub(super) fn new(remote: Remote, lease: Lease) -> Self {
        Self {
            remote,
            lease,
            tail: Tail::default(),
            runtime: Handle::current(),
        }
    }

    /// Of the files in the store.
    pub fn recipients(&self) -> &Recipients {
        &self.tail.inventory.recipients
    }

    /// Gives the store what only the folder has. That is one segment, since a part of a history
    /// would pass for the whole.
    pub async fn push(&mut self, history: &[Record]) -> Result<()> {
        if history.is_empty() {
            return Ok(());
        }
        let shared = usize::try_from(self.tail.events()).unwrap_or(usize::MAX);
        self.commit(history.get(shared..).unwrap_or_default())
            .await?;
        self.sweep().await
    }

    async fn commit(&mut self, records: &[Record]) -> Result<()> {
        let Remote {
            bucket,
            encrypted_dir,
            ..
        } = &self.remote;
        self.lease.check_time()?;
        let inventory = files::upload(bucket, encrypted_dir, &self.tail.inventory).await?;
        if records.is_empty() && inventory == self.tail.inventory {
            return self.lease.confirm().await;
        }
        match (self
            .tail
            .append(bucket, self.lease.token(), &inventory, records))
        .await?
        {
            true => self.lease.check_time(),
            false => Err(self.lease.taken_over()),
        }
    }

    /// Deletes the files that have been replaced, which a former recipient could open.
    async fn sweep(&self) -> Result<()> {
        let bucket = &self.remote.bucket;
        let replaced = files::unlisted(bucket, &self.tail.inventory).await?;
        // The list could otherwise have a successor's files in it.
        self.lease.check_time()?;
        for object in replaced {
            bucket.delete(&object).await?;
        }
        Ok(())
    }
}

impl Replica for Writer {
    fn store(&mut self, records: &[Record]) -> Result<()> {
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

    fn fence(&self) -> Fence {
        self.lease.fence()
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
