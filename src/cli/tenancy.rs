//! Becoming a cluster's one writer: the folder's lock, the store's lease, and the files encrypted
//! as the file asks.

use super::clusters::Selected;
use super::failure::Failure;
use super::output::{self, Format};
use super::session::{Interrupt, Session};
use crate::adapters::vault::Recipients;
use crate::journal::{Holder, Locked, Record};
use crate::remote::{self, Snapshots, Writer};

/// The folder is up to date and nobody else writes, but no event has been added yet.
pub struct Tenancy {
    // Declared first, so that the lease is given back while the lock is held.
    shared: Option<Writer>,
    pub locked: Locked,
    holder: Holder,
}

impl Tenancy {
    pub async fn begin(
        cluster: &Selected,
        mut locked: Locked,
        holder: Holder,
        snapshots: Snapshots,
    ) -> Result<Self, Failure> {
        let wanted = Recipients::from_iter(&cluster.storage.recipients);
        if !wanted.is_empty() {
            cluster.shelf.keyring().require_among(&wanted)?;
        }
        let shared = match cluster.remote()? {
            Some(remote) => {
                let claim = remote.claim((&mut locked, &holder), &wanted, snapshots, output::note);
                Some(
                    Interrupt::listen()?
                        .stops(async { Ok::<_, Failure>(claim.await?) })
                        .await?,
                )
            }
            None => remote::require_unshared(&cluster.folder).map(|()| None)?,
        };
        if let Some(other) = locked
            .state()
            .identity()
            .filter(|it| it.name != cluster.name)
        {
            let folder = cluster.folder.path().display();
            return Err(
                Failure::new(format!("{folder} is the state of {}", other.name))
                    .hint("a cluster cannot be renamed: give the folder its old name back"),
            );
        }
        encrypt(cluster, &wanted)?;
        Ok(Self {
            shared,
            locked,
            holder,
        })
    }

    /// As JSON, each event is printed once it is durable.
    pub async fn open(mut self, format: Format) -> Result<Session, Failure> {
        if let Some(shared) = &mut self.shared {
            shared.push(self.locked.records()).await?;
        }
        let tap = move |record: &Record| {
            if format == Format::Json {
                // A reader that has gone away is no reason to stop halfway through a cluster.
                let _ = output::raw(format!("{}\n", record.line).as_bytes());
            }
        };
        let opened = self
            .locked
            .open(self.shared.map(|it| Box::new(it) as _), tap)?;
        Session::start(opened, self.holder).await
    }
}

/// Without any `wanted`, a folder that is encrypted stays so.
pub fn encrypt(cluster: &Selected, wanted: &Recipients) -> Result<(), Failure> {
    let shelf = &cluster.shelf;
    if !wanted.is_empty() && shelf.recipients().ok().as_ref() != Some(wanted) {
        shelf.keyring().require_among(wanted)?;
        shelf.readdress(wanted)?;
    }
    match shelf.settle()? {
        0 => {}
        files => output::note(&format!(
            "Encrypted {files} file(s) in {}.",
            cluster.folder.path().display()
        )),
    }
    Ok(())
}
