//! Each host's two storages, and downloads of images that never touch the network.

use std::time::Duration;

use serde_json::{Value, json};
use url::Url;

use super::call::{ApiError, Call};
use super::tasks::{Job, Label, MOMENT, Outcome};
use super::{DISK_STORAGE, Host, ISO_STORAGE, Proxmox, Reply};
use crate::fleet::{Fleet, Image};
use butler_spec::BootFrom;

const CAPACITY: u64 = 100 << 40;
const IMAGE_BYTES: u64 = 300 << 20;

/// Name, type and allowed contents.
const STORAGES: [(&str, &str, &str); 2] = [
    (ISO_STORAGE, "dir", "iso,vztmpl,backup,import"),
    (DISK_STORAGE, "lvmthin", "images,rootdir"),
];

pub struct Download {
    image: Image,
    /// There are no bytes to check it against, so the first checksum given is the right one.
    checksum: Option<String>,
}

pub fn definitions(call: &Call) -> Reply {
    call.accept(&["type"])?;
    STORAGES.iter().map(|(name, ..)| status(name)).collect()
}

pub fn list(call: &Call) -> Reply {
    call.accept(&["content", "enabled", "storage", "format"])?;
    (STORAGES.iter())
        .filter(|(name, ..)| call.get("storage").is_none_or(|wanted| wanted == *name))
        .filter(|(name, ..)| {
            call.get("content")
                .is_none_or(|it| require(name, it).is_ok())
        })
        .map(|(name, ..)| status(name))
        .collect()
}

pub fn status(name: &str) -> Reply {
    let (name, kind, content) = find(name)?;
    Ok(json!({
        "storage": name,
        "type": kind,
        "content": content,
        "active": 1,
        "enabled": 1,
        "shared": 0,
        "total": CAPACITY,
        "avail": CAPACITY,
        "used": 0,
    }))
}

/// An image exists if its address says which Talos it is.
pub fn url_metadata(call: &Call) -> Reply {
    call.accept(&["url", "verify-certificates"])?;
    let url = Url::parse(call.require("url")?).ok();
    let mut kinds = [BootFrom::Iso, BootFrom::Disk].into_iter();
    match url.and_then(|url| kinds.find_map(|kind| Image::from_url(&url, kind))) {
        Some(_) => Ok(json!({"size": IMAGE_BYTES, "mimetype": "application/octet-stream"})),
        None => Err(ApiError::failed("invalid server response: '404 Not Found'")),
    }
}

/// Fails unless the storage exists and may hold `content`.
pub fn require(name: &str, content: &str) -> Result<(), ApiError> {
    let (.., allowed) = find(name)?;
    if allowed.split(',').any(|it| it == content) {
        return Ok(());
    }
    Err(ApiError::failed(format!(
        "storage '{name}' does not support content-type '{content}'"
    )))
}

fn find(name: &str) -> Result<(&str, &str, &str), ApiError> {
    let storage = STORAGES.into_iter().find(|&(known, ..)| known == name);
    storage.ok_or_else(|| ApiError::failed(format!("storage '{name}' does not exist")))
}

impl Proxmox {
    /// Every download, as `<host>/<volume id>`.
    pub fn images(&self) -> impl Iterator<Item = String> {
        (self.downloads.keys()).map(|(host, volume)| format!("{host}/{volume}"))
    }

    pub(super) fn image(&self, host: Host, volume: &str) -> Result<Image, String> {
        let found = self.downloads.get(&(host, volume.into()));
        (found.map(|it| it.image.clone()))
            .ok_or_else(|| format!("volume '{volume}' does not exist"))
    }

    pub(super) fn content(&self, host: Host, storage: &str, call: &Call) -> Reply {
        call.accept(&["content", "vmid"])?;
        find(storage)?;
        let images =
            (self.downloads.keys().filter(|(owner, _)| *owner == host)).map(|(_, volid)| {
                let (content, format) = (volid.split([':', '/']).nth(1), volid.rsplit('.').next());
                json!({"volid": volid, "content": content, "format": format, "size": IMAGE_BYTES})
            });
        let disks = self.vms.iter().filter(|(_, vm)| vm.host == host).flat_map(|(vmid, vm)| {
            let volume = move |volid| json!({"volid": volid, "content": "images", "format": "raw", "vmid": vmid});
            vm.settings.volumes().map(volume)
        });
        let vmid: Option<u32> = call.number("vmid")?;
        let wanted = |volume: &Value| {
            call.get("content")
                .is_none_or(|content| volume["content"] == content)
                && vmid.is_none_or(|vmid| volume["vmid"] == vmid)
        };
        Ok(match storage {
            ISO_STORAGE => images.filter(wanted).collect(),
            _ => disks.filter(wanted).collect(),
        })
    }

    pub(super) fn download(
        &mut self,
        fleet: &mut Fleet,
        host: Host,
        storage: &str,
        call: &Call,
    ) -> Reply {
        call.accept(&[
            "content",
            "filename",
            "url",
            "checksum",
            "checksum-algorithm",
            "verify-certificates",
        ])?;
        let (file, content) = (call.require("filename")?, call.require("content")?);
        let url = Url::parse(call.require("url")?)
            .ok()
            .filter(|url| url.scheme().starts_with("http"));
        let url = url
            .ok_or_else(|| ApiError::parameter("url", "value does not match the regex pattern"))?;
        if call.get("checksum").is_some() != call.get("checksum-algorithm").is_some() {
            return Err(ApiError::parameter(
                "checksum",
                "it and 'checksum-algorithm' require each other",
            ));
        }
        require(storage, content)?;
        // An import is read once by qemu-img before it is kept.
        let (kind, import) = match (content, file.rsplit('.').next()) {
            ("iso", Some("iso" | "img")) => (BootFrom::Iso, Duration::ZERO),
            ("import", Some("qcow2")) => (BootFrom::Disk, MOMENT),
            _ => return Err(ApiError::parameter("filename", "wrong file extension")),
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._+=".contains(c);
        let file = file.replace(|c| !is_plain(c), "_");
        let checksum = call.get("checksum").map(str::to_lowercase);
        let fetched = Image::from_url(&url, kind).map(|image| Download { image, checksum });
        let fetched = fetched.ok_or_else(|| "download failed: exit code 8".into());

        fleet.count_change(None);
        let label = Label {
            host,
            kind: "download".into(),
            subject: file.clone(),
            user: call.caller,
        };
        let volume = format!("{storage}:{content}/{file}");
        let takes = MOMENT + fleet.pace.download() + import;
        Ok(self
            .tasks
            .start(label, takes, Job::Download { volume, fetched }))
    }

    pub(super) fn finish_download(
        &mut self,
        host: Host,
        volume: String,
        fetched: Result<Download, String>,
    ) -> Outcome {
        let fetched = fetched?;
        match (
            self.downloads.get(&(host, volume.clone())),
            &fetched.checksum,
        ) {
            (None, _) => drop(self.downloads.insert((host, volume), fetched)),
            (Some(_), None) => {
                return Err(format!("refusing to override existing file '{volume}'"));
            }
            (Some(old), new)
                if old.image != fetched.image
                    || (old.checksum.is_some() && old.checksum != *new) =>
            {
                return Err("checksum mismatch".into());
            }
            (Some(_), Some(_)) => {}
        }
        Ok(())
    }

    /// Nothing stops the removal of an ISO that a VM still needs.
    pub(super) fn delete_volume(
        &mut self,
        fleet: &mut Fleet,
        host: Host,
        storage: &str,
        volume: &str,
        call: &Call,
    ) -> Reply {
        call.accept(&["delay"])?;
        require(storage, "iso")?;
        let name = volume
            .strip_prefix(&format!("{storage}:"))
            .unwrap_or(volume);
        if !name.starts_with("iso/") && !name.starts_with("import/") {
            return Err(ApiError::failed(format!(
                "unable to parse directory volume name '{name}'"
            )));
        }
        let job = Job::DeleteImage(format!("{storage}:{name}"));

        fleet.count_change(None);
        let label = Label {
            host,
            kind: "imgdel".into(),
            subject: storage.into(),
            user: call.caller,
        };
        Ok(self.tasks.start(label, MOMENT, job))
    }

    /// A file that is gone already is no error.
    pub(super) fn finish_delete_image(&mut self, host: Host, volume: String) -> Outcome {
        self.downloads.remove(&(host, volume));
        Ok(())
    }
}
