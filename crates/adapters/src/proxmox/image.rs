//! The ISO image that machines boot from.

use serde::Deserialize;
use serde_json::Value;
use url::{Position, Url};
use uuid::Uuid;

use super::api::{Api, Request, is_set};
use super::task;
use butler_model::{Asset, Digest, Identity};
use butler_ports::{Finding, PortError, Presence, Result};
use butler_spec::{self as spec, Iso};

const KIND: &str = "iso";
const FILE_PREFIX: &str = "butler-";

pub enum Image {
    /// The user's, which butler never changes.
    Volume(String),
    Download(Download),
}

pub struct Download {
    pub url: Url,
    storage: String,
    sha256: Option<Digest>,
}

impl Image {
    pub fn new(settings: &spec::Proxmox, default: Url) -> Self {
        let url = match &settings.iso {
            Some(Iso::Volume(volume)) => return Self::Volume(volume.clone()),
            Some(Iso::Download { url }) => url.clone(),
            None => default,
        };
        Self::Download(Download {
            url,
            storage: settings.iso_storage.clone(),
            sha256: settings.iso_sha256,
        })
    }

    pub fn volume_id(&self, cluster: &Identity) -> String {
        match self {
            Self::Volume(volume) => volume.clone(),
            Self::Download(download) => {
                let (storage, ending) = (&download.storage, download.file_ending());
                format!("{storage}:iso/{FILE_PREFIX}{}{ending}", cluster.id)
            }
        }
    }

    /// The downloads that `hosts` need. An image of the user's needs none, but must be there.
    pub async fn assets(
        &self,
        api: &Api,
        hosts: &[String],
        cluster: &Identity,
    ) -> Result<Vec<Asset>> {
        let id = self.volume_id(cluster);
        let Self::Download(download) = self else {
            for host in hosts {
                require(api, host, &id).await?;
            }
            return Ok(Vec::new());
        };
        let mut assets = Vec::new();
        for host in hosts {
            assets.push(Asset {
                kind: KIND.into(),
                location: host.clone(),
                id: id.clone(),
                tier: 0,
            });
            if is_shared(api, host, &download.storage).await? {
                break;
            }
        }
        Ok(assets)
    }

    /// Whether the image is on `hosts`, or can be fetched to them.
    pub async fn check(&self, api: &Api, hosts: &[String], cluster: &Identity) -> Result<Finding> {
        for asset in self.assets(api, hosts, cluster).await? {
            if let Self::Download(download) = self
                && observe(api, &asset).await? == Presence::Absent
            {
                return download.check(api, &asset.location).await;
            }
        }
        Ok(Finding::Fine("the hosts have it".into()))
    }

    pub async fn create(&self, api: &Api, asset: &Asset) -> Result<()> {
        let (storage, file) = storage_and_file(asset)?;
        let download = match self {
            Self::Download(download) if file.ends_with(&download.file_ending()) => download,
            _ => {
                let cause = format!("{asset} is not the image that the file now names");
                return Err(PortError::refused(
                    cause,
                    "put back `iso` and `talos.version`",
                ));
            }
        };
        if settled_presence(api, asset).await? {
            return Ok(());
        }
        let path = ["nodes", &asset.location, "storage", storage, "download-url"];
        let mut request = Request::post(&path)
            .with("content", "iso")
            .with("filename", file)
            .with("url", &download.url);
        if let Some(sha256) = download.sha256 {
            request = request
                .with("checksum", sha256)
                .with("checksum-algorithm", "sha256");
        }
        task::perform(api, request).await
    }
}

impl Download {
    /// Proxmox asks with HEAD, which some servers refuse and the Image Factory is slow to answer
    /// while it builds an image. So only "not found" counts against the download.
    async fn check(&self, api: &Api, host: &str) -> Result<Finding> {
        let request = Request::get(&["nodes", host, "query-url-metadata"]).with("url", &self.url);
        let url = &self.url[..Position::AfterPath];
        let error = match api.ask::<Value>(request).await {
            Ok(Ok(_)) => return Ok(Finding::Fine(format!("{host} can download it"))),
            Ok(Err(rejection)) if rejection.mentions(&["server response: '404"]) => {
                return Err(PortError::refused(
                    format!("{host} finds no image at {}", api.scrub(url)),
                    "check `iso`, or else `talos.version`, `talos.schematic` and `talos.factory`",
                ));
            }
            Ok(Err(rejection)) => rejection.into(),
            Err(error) => error,
        };
        Ok(Finding::Doubtful(format!("the download may fail: {error}")))
    }

    /// Differs between images, so that an earlier download never passes for this one.
    fn file_ending(&self) -> String {
        format!("-{}.iso", Digest::of(self.url.as_str()).short())
    }
}

pub async fn observe(api: &Api, asset: &Asset) -> Result<Presence> {
    let (_, file) = storage_and_file(asset)?;
    // In this order, a download that ends between the two calls is not taken for absent.
    let arriving = task::is_running(api, &asset.location, "download", file).await?;
    Ok(match exists(api, &asset.location, &asset.id).await? {
        true => Presence::Present,
        false if arriving => Presence::Arriving,
        false => Presence::Absent,
    })
}

pub async fn delete(api: &Api, asset: &Asset) -> Result<()> {
    let (storage, _) = storage_and_file(asset)?;
    if !settled_presence(api, asset).await? {
        return Ok(());
    }
    let path = [
        "nodes",
        &asset.location,
        "storage",
        storage,
        "content",
        &asset.id,
    ];
    task::perform(api, Request::delete(&path)).await
}

async fn settled_presence(api: &Api, asset: &Asset) -> Result<bool> {
    match observe(api, asset).await? {
        Presence::Arriving => Err(PortError::Unavailable(format!(
            "{asset} is still downloading"
        ))),
        settled => Ok(settled == Presence::Present),
    }
}

/// Takes an asset's id apart, provided that it names a file of butler's making.
fn storage_and_file(asset: &Asset) -> Result<(&str, &str)> {
    let has_cluster_id = |file: &str| {
        let id = file
            .strip_prefix(FILE_PREFIX)
            .and_then(|rest| rest.get(..36));
        id.is_some_and(|id| id.parse::<Uuid>().is_ok())
    };
    let parts = asset.id.split_once(":iso/");
    parts
        .filter(|(_, file)| has_cluster_id(file))
        .ok_or_else(|| {
            let cause = format!("{asset} is not an image that butler downloaded");
            PortError::refused(cause, "manage it in Proxmox")
        })
}

async fn require(api: &Api, host: &str, volume: &str) -> Result<()> {
    if exists(api, host, volume).await? {
        return Ok(());
    }
    Err(PortError::refused(
        format!("{host} has no ISO image {volume}"),
        "upload it, or remove `iso` to have butler download one",
    ))
}

async fn exists(api: &Api, host: &str, volume: &str) -> Result<bool> {
    #[derive(Deserialize)]
    struct Content {
        volid: String,
    }

    let (storage, _) = volume.split_once(':').unwrap_or((volume, ""));
    let request = Request::get(&["nodes", host, "storage", storage, "content"]);
    let images: Vec<Content> = api.call(request.with("content", "iso")).await?;
    Ok(images.iter().any(|image| image.volid == volume))
}

async fn is_shared(api: &Api, host: &str, storage: &str) -> Result<bool> {
    let storages: Vec<Value> = api.call(Request::get(&["nodes", host, "storage"])).await?;
    let holds_images = |listed: &&Value| {
        let content = listed["content"].as_str().unwrap_or_default();
        content.split(',').any(|kind| kind == "iso")
    };
    let candidates = || storages.iter().filter(holds_images);
    let found = candidates().find(|listed| listed["storage"] == storage);
    found
        .map(|listed| is_set(&listed["shared"]))
        .ok_or_else(|| {
            let names: Vec<_> = candidates()
                .filter_map(|listed| listed["storage"].as_str())
                .collect();
            let hint = match names[..] {
                [] => "enable ISO images on a storage, and grant Datastore.Audit on it".to_owned(),
                _ => format!("set `isoStorage` to one of: {}", names.join(", ")),
            };
            PortError::refused(
                format!("{host} shows no storage {storage} for ISO images"),
                hint,
            )
        })
}
