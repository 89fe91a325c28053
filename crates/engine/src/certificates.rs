//! Holds supplied secrets to the cluster's own.

use secrecy::ExposeSecret;

use super::{Engine, Error, Result};
use butler_model::some_of;
use butler_ports::SecretFile;
use butler_spec::SuppliedSecrets;

impl Engine {
    /// Fails if the file names other secrets than those that the cluster has.
    pub(super) fn check_supplied_secrets(&self) -> Result<()> {
        let secret_store = &self.cx.ports.secret_store;
        let Some(supplied) = &self.cx.spec.talos.secrets else {
            return Ok(());
        };
        let Some(stored) = secret_store.read(SecretFile::Secrets)? else {
            return Ok(());
        };
        let fields =
            SuppliedSecrets::differences(supplied.yaml.expose_secret(), stored.expose_secret());
        if fields.is_empty() {
            return Ok(());
        }
        Err(Error::OtherSecrets {
            stored: secret_store.location(SecretFile::Secrets),
            fields: some_of(fields),
        })
    }
}
