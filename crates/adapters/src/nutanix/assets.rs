//! The category that marks a cluster's VMs, and the image that they boot if butler downloads it.

use reqwest::Method;
use serde_json::json;
use url::Url;
use uuid::Uuid;

use super::Nutanix;
use super::api::{Answer, CATEGORIES, IMAGES, Request, equals};
use super::catalog::Entity;
use super::task::{self, Creation};
use crate::list;
use butler_model::{Asset, Digest, Identity};
use butler_ports::{PortError, Presence, Result};

const CATEGORY: &str = "category";
const IMAGE: &str = "image";
/// Its values are cluster ids.
const CATEGORY_KEY: &str = "butler-cluster";
const IMAGE_PREFIX: &str = "butler-";

pub fn category(cluster: &Identity) -> Asset {
    Asset {
        kind: CATEGORY.into(),
        location: CATEGORY_KEY.into(),
        id: cluster.id.to_string(),
        tier: 0,
    }
}

/// Its name differs between images, so that an earlier download never passes for this one.
pub fn image(cluster: &Identity, url: &Url) -> Asset {
    Asset {
        kind: IMAGE.into(),
        location: "images".into(),
        id: format!("{IMAGE_PREFIX}{}{}", cluster.id, name_ending(url)),
        tier: 0,
    }
}

fn name_ending(url: &Url) -> String {
    format!("-{}.iso", Digest::of(url.as_str()).short())
}

/// The collection that an asset of butler's making is in, and the filter that finds it there.
fn locate(asset: &Asset) -> Result<(&'static str, String)> {
    let starts_with_id = |text: &str| text.get(..36).is_some_and(|it| it.parse::<Uuid>().is_ok());
    match (asset.kind.as_str(), asset.id.strip_prefix(IMAGE_PREFIX)) {
        (CATEGORY, _) if starts_with_id(&asset.id) => {
            let (key, value) = (equals("key", CATEGORY_KEY), equals("value", &asset.id));
            Ok((CATEGORIES, format!("{key} and {value}")))
        }
        (IMAGE, Some(rest)) if starts_with_id(rest) => Ok((IMAGES, equals("name", &asset.id))),
        _ => Err(PortError::refused(
            format!("{asset} is nothing that butler makes on Nutanix"),
            "put the provider back in the file as it was",
        )),
    }
}

impl Nutanix {
    /// What is listed and still there.
    pub(super) async fn instances(&self, asset: &Asset) -> Result<Vec<(Entity, Answer)>> {
        let (collection, filter) = locate(asset)?;
        let mut live = Vec::new();
        for listed in self.api.list::<Entity>(collection, Some(filter)).await? {
            if let Some(answer) = self.api.read(collection, listed.id()).await? {
                live.push((answer.data()?, answer));
            }
        }
        Ok(live)
    }

    pub(super) async fn presence(&self, asset: &Asset) -> Result<Presence> {
        let is_whole = |it: &Entity| asset.kind != IMAGE || it.0["sizeBytes"].as_u64() > Some(0);
        Ok(match self.instances(asset).await?.first() {
            Some((entity, _)) if is_whole(entity) => Presence::Present,
            Some(_) => Presence::Arriving,
            None => Presence::Absent,
        })
    }

    pub(super) async fn build(&self, asset: &Asset) -> Result<()> {
        if locate(asset)?.0 == CATEGORIES {
            let about = "Marks the VMs of one Kubernetes cluster, which butler manages.";
            let body = json!({"key": CATEGORY_KEY, "value": asset.id, "description": about});
            self.api.send(&Request::create(CATEGORIES, body)).await??;
            return Ok(());
        }
        let Some(url) = (self.image_urls.iter()).find(|it| asset.id.ends_with(&name_ending(it)))
        else {
            let cause = format!("{asset} is no image that the file now names");
            let hint = "put back `imageUrl` and `talos.version`";
            return Err(PortError::refused(cause, hint));
        };
        let mut body = json!({
            "name": asset.id,
            "description": "Downloaded by butler, which deletes it with its cluster.",
            "type": "ISO_IMAGE",
            "source": {"$objectType": "vmm.v4.content.UrlSource", "url": url},
            "clusterLocationExtIds": [self.cluster().await?.id()],
        });
        if let Some(sha256) = self.settings.image_sha256 {
            let kind = "vmm.v4.content.ImageSha256Checksum";
            body["checksum"] = json!({"$objectType": kind, "hexDigest": sha256});
        }
        let new = Creation {
            collection: IMAGES,
            rel: "vmm:content:image",
            body,
        };
        (task::create_once(&self.api, task::derived_id(&asset.id), new).await).map(drop)
    }

    pub(super) async fn remove(&self, asset: &Asset) -> Result<()> {
        let (collection, _) = locate(asset)?;
        for (entity, answer) in self.instances(asset).await? {
            let request = Request::new(Method::DELETE, collection, &[entity.id()]);
            let request = request.if_match(answer.etag);
            if collection == IMAGES {
                task::perform(&self.api, &request).await?;
                continue;
            }
            match self.api.send(&request).await? {
                Err(rejection) if rejection.is_about_the_object() => {
                    return Err(self.still_used(entity.id(), rejection.cause).await?);
                }
                reply => _ = reply?,
            }
        }
        Ok(())
    }

    /// Prism keeps a category that is in use, and takes a while to notice that one no longer is.
    async fn still_used(&self, category: &str, cause: String) -> Result<PortError> {
        let users = self.vms_in_category(category).await?;
        if users.is_empty() {
            return Ok(PortError::Unavailable(cause));
        }
        Ok(PortError::refused(
            format!("these VMs still have the category: {}", list(users)),
            "run the same command again, which deletes any that carry butler's mark. Take the \
             category off the others, such as clones",
        ))
    }
}
