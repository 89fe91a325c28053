//! Objects of kinds that a workload has to serve, through a conversion webhook or an aggregated
//! API. That workload may be the very one that is to be mended or removed.

use serde_json::Value;

use super::kubernetes::{CRD, Object, Server};
use super::{Result, StepError};
use butler_ports::{API_SERVICE, ObjectRef, PortError};

/// Whether the API server starts to call on a workload once this is there.
pub fn is_hook(kind: &str) -> bool {
    kind == API_SERVICE.name
        || [
            "MutatingWebhookConfiguration",
            "ValidatingWebhookConfiguration",
        ]
        .contains(&kind)
}

pub enum Read {
    Found(Option<Object>),
    /// It is there, and was read in the version that it is stored in, which needs no webhook.
    Unconverted(Object),
    /// Its aggregated API is down.
    Unserved,
}

impl Read {
    pub fn object(self) -> Option<Object> {
        match self {
            Self::Found(object) => object,
            Self::Unconverted(object) => Some(object),
            Self::Unserved => None,
        }
    }
}

impl Server<'_> {
    pub async fn get_anyhow(self, id: &ObjectRef) -> Result<Read> {
        let error = match self.get(id.clone()).await {
            Err(error @ StepError::Port(PortError::Unavailable(_))) if id.kind.is_custom() => error,
            found => return found.map(Read::Found),
        };
        if self.is_down(&id.kind.api_version).await? {
            return Ok(Read::Unserved);
        }
        let name = format!("{}.{}", id.kind.plural, id.kind.group());
        let stored = (self.get(CRD.named(&name)).await?).and_then(|it| it.defined_kind());
        let Some(kind) = stored.filter(|it| *it != id.kind) else {
            return Err(error);
        };
        let found = self.get(ObjectRef { kind, ..id.clone() }).await?;
        Ok(found.map_or(Read::Found(None), Read::Unconverted))
    }

    /// The object that a manifest stands for, if it can be had.
    pub async fn find(self, manifest: &Value, namespace: &str) -> Result<Option<Object>> {
        let api_version = manifest["apiVersion"].as_str().unwrap_or_default();
        match self.locate(manifest, namespace).await {
            Ok(Some(id)) => Ok(self.get_anyhow(&id).await?.object()),
            Err(_) if self.is_down(api_version).await? => Ok(None),
            outcome => outcome.map(|_| None),
        }
    }

    async fn is_down(self, api_version: &str) -> Result<bool> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let service = (self.get(API_SERVICE.named(&format!("{version}.{group}")))).await?;
        Ok(service.is_some_and(|it| it.unmet("Available").is_some()))
    }
}
