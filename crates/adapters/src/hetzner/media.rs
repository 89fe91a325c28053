//! What servers boot: a snapshot or an ISO. Each architecture's is looked up once a run.

use serde::Deserialize;

use super::mark::Labels;
use super::{Hetzner, public_iso};
use butler_ports::{PortError, Result};
use butler_spec::{HetznerBoot, Version};

/// A snapshot, a system image or an ISO.
#[derive(Deserialize)]
struct Image {
    id: u64,
    name: Option<String>,
    r#type: Option<String>,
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
    /// Known only of Hetzner's own ISOs.
    pub talos: Option<Version>,
    /// All that the snapshot or the ISO says about itself.
    pub about: String,
}

impl Hetzner {
    pub(super) async fn medium(&self, architecture: &str) -> Result<Medium> {
        let mut media = self.media.lock().await;
        if let Some(medium) = media.get(architecture) {
            return Ok(medium.clone());
        }
        let medium = self.find_medium(architecture).await?;
        media.insert(architecture.to_owned(), medium.clone());
        Ok(medium)
    }

    async fn find_medium(&self, architecture: &str) -> Result<Medium> {
        let iso = match &self.settings.boot {
            Some(HetznerBoot::Snapshot(wanted)) => {
                let query = [("type", "snapshot"), ("label_selector", wanted)];
                let found = match wanted.parse::<u64>() {
                    Ok(id) => self.api.find(&format!("images/{id}"), "image").await?,
                    Err(_) => self.newest_image(&query, architecture).await?,
                };
                let snapshot = suitable(found, ("snapshot", wanted), architecture)?;
                return Ok(snapshot.medium(snapshot.id, None));
            }
            Some(HetznerBoot::Iso(wanted)) => {
                let found = match wanted.parse::<u64>() {
                    Ok(id) => self.api.find(&format!("isos/{id}"), "iso").await?,
                    Err(_) => self.api.list("isos", &[("name", wanted)]).await?.pop(),
                };
                suitable(found, ("iso", wanted), architecture)?
            }
            None => {
                let query = [("architecture", architecture)];
                let isos: Vec<Image> = self.api.list("isos", &query).await?;
                let offered = isos.into_iter().filter_map(|it| Some((it.talos()?, it)));
                self.releases.choose(offered.collect(), architecture)?
            }
        };
        let base = (self.newest_image(&[("type", "system")], architecture)).await?;
        let base = base.ok_or_else(|| {
            PortError::Unavailable(format!("Hetzner lists no {architecture} system image"))
        })?;
        Ok(iso.medium(base.id, Some(iso.id)))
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
    /// A private ISO may be anything, whatever it is called.
    fn talos(&self) -> Option<Version> {
        let is_public = self.r#type.as_deref() == Some("public");
        public_iso::release(self.name.as_deref().filter(|_| is_public)?)
    }

    fn medium(&self, image: u64, iso: Option<u64>) -> Medium {
        let texts = (self.name.iter().chain([&self.description])).chain(self.labels.values());
        Medium {
            image,
            iso,
            talos: self.talos(),
            about: Vec::from_iter(texts.map(String::as_str)).join(" "),
        }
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
            format!("correct `{key}`, or remove it to boot one of Hetzner's Talos ISOs"),
        )
    })
}
