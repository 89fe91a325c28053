//! What Hetzner offers: locations, server types and images. Each is looked up once a run.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};

use super::Hetzner;
use super::mark::Labels;
use crate::list;
use butler_ports::{PortError, Result};
use butler_spec::HetznerBoot;

#[derive(Default)]
pub struct Catalog {
    zone: OnceCell<String>,
    server_types: OnceCell<Vec<ServerType>>,
    /// By architecture.
    media: Mutex<BTreeMap<String, Medium>>,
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

/// A snapshot, a system image or an ISO.
#[derive(Deserialize)]
struct Image {
    id: u64,
    name: Option<String>,
    #[serde(default)]
    description: String,
    /// An ISO may suit any.
    architecture: Option<String>,
    #[serde(default)]
    labels: Labels,
}

/// What servers of one architecture are made from.
#[derive(Clone)]
pub struct Medium {
    /// Goes on the disk. Hetzner wants one even for a server that boots an ISO.
    pub image: u64,
    pub iso: Option<u64>,
    /// All that the snapshot or the ISO says about itself.
    pub about: String,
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

    pub(super) async fn medium(&self, architecture: &str) -> Result<Medium> {
        let mut media = self.catalog.media.lock().await;
        if let Some(medium) = media.get(architecture) {
            return Ok(medium.clone());
        }
        let medium = match &self.settings.boot {
            HetznerBoot::Snapshot(wanted) => {
                let query = [("type", "snapshot"), ("label_selector", wanted)];
                let found = match wanted.parse::<u64>() {
                    Ok(id) => self.api.find(&format!("images/{id}"), "image").await?,
                    Err(_) => self.newest_image(&query, architecture).await?,
                };
                let snapshot = suitable(found, ("snapshot", wanted), architecture)?;
                snapshot.medium(snapshot.id, None)
            }
            HetznerBoot::Iso(wanted) => {
                let found = match wanted.parse::<u64>() {
                    Ok(id) => self.api.find(&format!("isos/{id}"), "iso").await?,
                    Err(_) => self.api.list("isos", &[("name", wanted)]).await?.pop(),
                };
                let iso = suitable(found, ("iso", wanted), architecture)?;
                let base = self
                    .newest_image(&[("type", "system")], architecture)
                    .await?;
                let base = base.ok_or_else(|| {
                    PortError::Unavailable(format!("Hetzner lists no {architecture} system image"))
                })?;
                iso.medium(base.id, Some(iso.id))
            }
        };
        media.insert(architecture.to_owned(), medium.clone());
        Ok(medium)
    }

    async fn newest_image(
        &self,
        kind: &[(&str, &str)],
        architecture: &str,
    ) -> Result<Option<Image>> {
        let usable = [("architecture", architecture), ("status", "available")];
        let images: Vec<Image> = self.api.list("images", &[kind, &usable].concat()).await?;
        Ok(images.into_iter().max_by_key(|image| image.id))
    }
}

impl Image {
    fn medium(&self, image: u64, iso: Option<u64>) -> Medium {
        let texts = (self.name.iter().chain([&self.description])).chain(self.labels.values());
        let about = Vec::from_iter(texts.map(String::as_str)).join(" ");
        Medium { image, iso, about }
    }
}

fn suitable(
    found: Option<Image>,
    (key, wanted): (&str, &str),
    architecture: &str,
) -> Result<Image> {
    let fits = |image: &Image| (image.architecture.as_deref()).is_none_or(|it| it == architecture);
    found.filter(fits).ok_or_else(|| {
        PortError::refused(
            format!("the project has no {key} {wanted} for {architecture} servers"),
            format!("correct `{key}`; docs/hetzner.md says where Talos' images come from"),
        )
    })
}
