//! Whom a folder is encrypted to, and changing that.
//!
//! `recipients` lists them. During a change the new list is `recipients.next`, and any writer
//! that finds that file finishes the change. Every file is readable at every moment.

use std::fs::{self, File};
use std::path::Path;

use super::{EncryptedDir, Item, Recipients};
use crate::file_error;
use butler_model::Digest;
use butler_os::fs::{self as durable, if_found};
use butler_ports::{PortError, Result};

const SETTLED: &str = "recipients";
const NEXT: &str = "recipients.next";

impl EncryptedDir {
    pub fn is_encrypted(&self) -> bool {
        [NEXT, SETTLED]
            .iter()
            .any(|it| self.folder.join(it).exists())
    }

    /// Those to whom new files are encrypted. None, in a folder that is not encrypted.
    pub fn recipients(&self) -> Result<Recipients> {
        for path in [NEXT, SETTLED].map(|it| self.folder.join(it)) {
            let text = if_found(fs::read_to_string(&path)).map_err(file_error("read", &path))?;
            if let Some(text) = text {
                return match Recipients::from_iter(text.split_whitespace()) {
                    nobody if nobody.is_empty() => Err(PortError::refused(
                        format!("{} lists nobody", path.display()),
                        "put the public keys back there, one a line",
                    )),
                    recipients => Ok(recipients),
                };
            }
        }
        Ok(Recipients::default())
    }

    /// Notes that every file is to be encrypted to `recipients`, which [`Self::settle`] then does.
    pub fn readdress(&self, recipients: &Recipients) -> Result<()> {
        let has_work = self.folder.join(NEXT).exists() || !self.items()?.is_empty();
        let path = self.folder.join(if has_work { NEXT } else { SETTLED });
        durable::write_private(&path, recipients.to_string().as_bytes())
            .map_err(file_error("write", &path))
    }

    /// Finishes a change of recipients, and encrypts whatever was put into the folder by hand. The
    /// caller is the one writer. Returns how many files that took.
    pub fn settle(&self) -> Result<usize> {
        let recipients = self.recipients()?;
        if recipients.is_empty() {
            return Ok(0);
        }
        let next = self.folder.join(NEXT);
        let mut items = self.items()?;
        items.retain(|it| next.exists() || self.folder.join(&it.name).exists());
        if !items.is_empty() {
            self.keyring.require_among(&recipients)?;
        }
        items.iter().try_for_each(|item| self.seal(item))?;
        if_found(fs::rename(&next, self.folder.join(SETTLED)))
            .and_then(|moved| moved.map_or(Ok(()), |()| durable::sync_dir(&self.folder)))
            .map_err(file_error("rename", &next))?;
        Ok(items.len())
    }

    /// The plaintext goes only once the encrypted copy has been read back.
    fn seal(&self, Item { name, modified, .. }: &Item) -> Result<()> {
        if let Some(content) = self.open(name)? {
            self.put(name, content, Some(*modified))?;
        }
        let plain = self.folder.join(name);
        if !plain.exists() {
            return Ok(());
        }
        let digest = self.digest_of(&plain)?;
        if digest != self.digest_of(&self.sealed_path(name))? {
            let kept = format!("damaged/{}-{}", digest.short(), name.replace('/', "-"));
            self.put(
                &kept,
                File::open(&plain).map_err(file_error("read", &plain))?,
                None,
            )?;
        }
        durable::remove_file(&plain).map_err(file_error("remove", &plain))
    }

    fn digest_of(&self, path: &Path) -> Result<Digest> {
        let file = File::open(path).map_err(file_error("read", path))?;
        let (digest, _) =
            super::measure(self.content(file, path)?).map_err(file_error("read", path))?;
        Ok(digest)
    }
}
