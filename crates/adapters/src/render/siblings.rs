//! Nodes whose configs differ in nothing but their names share one run of talosctl.

use std::sync::Arc;

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::OnceCell;

use butler_model::{Digest, NodeName};
use butler_ports::{ConfigRequest, Result};
use butler_spec::hostname_patch;

/// All that siblings have in common: the digest of the secrets, and the request without a name.
type Family = (Digest, ConfigRequest);

/// The first of a family to be rendered.
struct Eldest {
    name: NodeName,
    config: SecretString,
}

#[derive(Default)]
pub struct Siblings(Mutex<Vec<(Family, Arc<OnceCell<Eldest>>)>>);

impl Siblings {
    /// What `render` would give, byte for byte.
    pub async fn config<F: Future<Output = Result<SecretString>>>(
        &self,
        secrets: &SecretString,
        request: &ConfigRequest,
        render: impl Fn() -> F,
    ) -> Result<SecretString> {
        let first = || async {
            let (name, config) = (request.node.clone(), render().await?);
            Ok(Eldest { name, config })
        };
        let eldest = self.eldest_of(family(secrets, request));
        let eldest: Result<_> = eldest.get_or_try_init(first).await;
        match eldest?.renamed(&request.node) {
            Some(config) => Ok(config),
            None => render().await,
        }
    }

    fn eldest_of(&self, family: Family) -> Arc<OnceCell<Eldest>> {
        let mut families = self.0.lock();
        if let Some((_, eldest)) = families.iter().find(|(known, _)| *known == family) {
            return Arc::clone(eldest);
        }
        let eldest = Arc::default();
        families.push((family, Arc::clone(&eldest)));
        eldest
    }
}

fn family(secrets: &SecretString, request: &ConfigRequest) -> Family {
    let (mut nameless, naming) = (
        request.clone(),
        hostname_patch(request.talos, &request.node),
    );
    nameless.patches.retain(|patch| *patch != naming);
    nameless.node = "".into();
    (Digest::of(secrets.expose_secret()), nameless)
}

impl Eldest {
    /// `None` unless there is no doubt where the name stands, and how talosctl would write it. It
    /// quotes a name that starts with a digit if that reads as a date.
    fn renamed(&self, name: &NodeName) -> Option<SecretString> {
        if *name == self.name {
            return Some(self.config.clone());
        }
        let line = |name| format!("hostname: {name}\n");
        let (before, after) = self.config.expose_secret().split_once(&line(&self.name))?;
        let is_plain = name.as_str().starts_with(|c: char| c.is_ascii_alphabetic());
        (is_plain && !after.contains(&line(&self.name)))
            .then(|| [before, &line(name), after].concat().into())
    }
}
