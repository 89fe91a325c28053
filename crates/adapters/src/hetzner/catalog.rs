//! What Hetzner offers: locations and server types. Each is looked up once a run.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::Hetzner;
use crate::list;
use butler_ports::{PortError, Result};

#[derive(Default)]
pub struct Catalog {
    zone: OnceCell<String>,
    server_types: OnceCell<Vec<ServerType>>,
}

#[derive(Deserialize)]
struct Location {
    name: String,
    network_zone: String,
}

#[derive(Deserialize)]
pub struct ServerType {
    pub name: String,
    pub cores: u32,
    /// In GB, as is `disk`.
    pub memory: f64,
    pub disk: f64,
    pub architecture: String,
    pub locations: Vec<Offer>,
}

#[derive(Deserialize)]
pub struct Offer {
    pub name: String,
    /// False while it is sold out.
    pub available: Option<bool>,
    #[serde(default)]
    pub deprecation: Value,
}

impl Hetzner {
    /// The network zone that all the file's locations are in.
    pub(super) async fn zone(&self) -> Result<&String> {
        self.catalog.zone.get_or_try_init(|| self.find_zone()).await
    }

    async fn find_zone(&self) -> Result<String> {
        let all: Vec<Location> = self.api.list("locations", &[]).await?;
        let mut zones = BTreeMap::new();
        for name in &self.settings.locations {
            let location = all.iter().find(|it| it.name == *name).ok_or_else(|| {
                let known = list(all.iter().map(|it| &it.name));
                let hint = format!("set `locations` to some of: {known}");
                PortError::refused(format!("Hetzner has no location {name}"), hint)
            })?;
            zones.insert(location.network_zone.clone(), name);
        }
        let places = list((zones.iter()).map(|(zone, name)| format!("{name} is in {zone}")));
        match zones.pop_first() {
            Some((zone, _)) if zones.is_empty() => Ok(zone),
            _ => Err(PortError::refused(
                format!("a private network lies in one zone, and {places}"),
                "keep the `locations` of one zone",
            )),
        }
    }

    pub(super) async fn server_type(&self, name: &str) -> Result<&ServerType> {
        let fetch = || self.api.list("server_types", &[]);
        let all = self.catalog.server_types.get_or_try_init(fetch).await?;
        all.iter().find(|it| it.name == name).ok_or_else(|| {
            let known = list(all.iter().map(|it| &it.name));
            let hint = format!("set `serverType` to one of: {known}");
            PortError::refused(format!("Hetzner has no server type {name}"), hint)
        })
    }
}
