//! Renewing the user's certificates, and holding supplied secrets to the cluster's own.

use secrecy::ExposeSecret;

use super::{Engine, Error, Result, Run};
use butler_model::{StepId, StepKind};
use butler_ports::SecretFile;
use butler_spec::SuppliedSecrets;
use butler_steps::some_of;

impl Engine {
    /// The steps whose files the cluster has come far enough to have.
    pub async fn renewable(&self) -> Result<Vec<StepId>> {
        self.check_secrets().await?;
        let state = self.cx.state();
        let is_written = |id: &StepId| {
            let was_confirmed = state.live(id).is_some_and(|it| it.evidence.is_some());
            was_confirmed && id.kind.phase().previous() <= state.phase()
        };
        let steps = [StepKind::Talosconfig, StepKind::Kubeconfig].map(StepKind::id);
        Ok(steps.into_iter().filter(is_written).collect())
    }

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

impl Run {
    /// Issues these steps' certificates again, due or not. Each file stays until it is replaced.
    pub async fn renew(&self, steps: &[StepId]) -> Result<()> {
        self.cx().is_renewing.set(true);
        let nodes = self.cx().state().nodes();
        self.ensure_all(steps, &nodes).await
    }
}
