//! Becoming a cluster's one writer: the folder's lock, the store's lease, and the files encrypted
//! as the file asks.

use super::clusters::Selected;
use super::session::{Interrupt, Session};
use crate::terminal::failure::Failure;
use crate::terminal::output::{self, Format};
use butler_adapters::secret_store::Recipients;
use butler_journal::{Holder, Locked, Record};
use butler_remote::{self as remote, Snapshots, Writer};

/// What a command needs beyond the history and the credentials.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    Snapshots,
    /// To make the recipients the file's. Any other command may be run with an old file, and must
    /// not let a former recipient back in.
    Recipients,
}

/// The folder is up to date and nobody else writes, but no event has been added yet.
pub struct WriteLock {
    // Declared first, so that the lease is given back while the lock is held.
    shared: Option<Writer>,
    pub locked: Locked,
    holder: Holder,
}

impl WriteLock {
    pub async fn begin(
        cluster: &Selected,
        mut locked: Locked,
        holder: Holder,
        need: Need,
    ) -> Result<Self, Failure> {
        let listed = Recipients::from_iter(&cluster.storage.recipients);
        let wanted = Some(&listed).filter(|it| need == Need::Recipients && !it.is_empty());
        if let Some(wanted) = wanted {
            cluster.encrypted_dir.keyring().require_among(wanted)?;
        }
        let snapshots = match need {
            Need::Snapshots => Snapshots::Needed,
            Need::Nothing | Need::Recipients => Snapshots::Spared,
        };
        let shared = match cluster.remote()? {
            Some(remote) => {
                let claim = remote.claim((&mut locked, &holder), wanted, snapshots, output::note);
                let claim = async { Ok::<_, Failure>(claim.await?) };
                Some(Interrupt::listen()?.stops(claim).await?)
            }
            None => remote::require_shared_at(&cluster.folder, None).map(|()| None)?,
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
        if let Some(wanted) = wanted {
            let stored = shared.as_ref().map(|it| it.recipients().clone());
            announce(
                &stored
                    .or(cluster.encrypted_dir.recipients().ok())
                    .unwrap_or_default(),
                wanted,
            );
        }
        let is_due = wanted.is_some() || !cluster.encrypted_dir.is_encrypted();
        encrypt(
            cluster,
            &if is_due {
                listed
            } else {
                Recipients::default()
            },
        )?;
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

fn announce(before: &Recipients, after: &Recipients) {
    if before.is_empty() {
        return;
    }
    for (change, these, those) in [("Adding", after, before), ("Removing", before, after)] {
        for key in these.without(those) {
            output::note(&format!("{change} the recipient {key}"));
        }
    }
}

/// Without any `wanted`, a folder that is encrypted stays so.
pub fn encrypt(cluster: &Selected, wanted: &Recipients) -> Result<(), Failure> {
    let encrypted_dir = &cluster.encrypted_dir;
    if !wanted.is_empty() && encrypted_dir.recipients().ok().as_ref() != Some(wanted) {
        encrypted_dir.keyring().require_among(wanted)?;
        encrypted_dir.readdress(wanted)?;
    }
    match encrypted_dir.settle()? {
        0 => {}
        files => output::note(&format!(
            "Encrypted {files} file(s) in {}.",
            cluster.folder.path().display()
        )),
    }
    Ok(())
}
