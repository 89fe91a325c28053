//! A stand-in for the Image Factory: the schematics that it was given, and the images they make.
//!
//! It plays the public factory too. No image has bytes, so hypervisors and nodes ask it directly.

mod catalog;
mod image;
mod schematic;
mod server;
#[cfg(test)]
mod tests;
mod yaml;

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use http::StatusCode;
use semver::Version;
use url::Url;

pub use image::{Image, Platform};
pub use server::serve;

use butler_model::Digest;
use butler_spec::{Arch, BootFrom};
use schematic::Schematic;

const PUBLIC_HOST: &str = "factory.talos.dev";

pub struct Factory {
    schematics: BTreeMap<Digest, Schematic>,
    /// Its own, where it has one besides the public name.
    address: Option<SocketAddrV4>,
}

/// Why there is no such image.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Refusal {
    pub status: StatusCode,
    cause: String,
}

/// Somebody has long since given the public factory these two.
impl Default for Factory {
    fn default() -> Self {
        let known = [Schematic::default(), Schematic::with_guest_agent()];
        Self {
            schematics: known.into_iter().map(|it| (it.id(), it)).collect(),
            address: None,
        }
    }
}

impl Factory {
    pub fn at(address: SocketAddrV4) -> Self {
        Self {
            address: Some(address),
            ..Self::default()
        }
    }

    /// Takes any names: only an image is checked against the catalog.
    pub fn upload(&mut self, text: &[u8]) -> Result<Digest, Refusal> {
        let schematic = Schematic::parse(text).map_err(Refusal::invalid)?;
        let id = schematic.id();
        self.schematics.insert(id, schematic);
        Ok(id)
    }

    /// What a download of `…/[<schematic>/]<version>/<platform>-<arch>[-secureboot].<extension>` is.
    pub fn image(&self, url: &Url, kind: BootFrom) -> Result<Image, Refusal> {
        let formats: &[&str] = match kind {
            BootFrom::Iso => &["iso"],
            BootFrom::Disk => &["qcow2", "raw.xz", "raw.zst", "raw"],
        };
        let mut segments = url.path().rsplit('/');
        let file = segments.next().and_then(|it| it.split_once('.'));
        let plain = (file.filter(|(_, format)| formats.contains(format)))
            .zip(segments.next().and_then(release))
            .and_then(|((name, _), version)| Image::of_file(name, version))
            .ok_or_else(|| Refusal::missing(format!("{url} names no image of Talos")))?;
        self.build(url.authority(), segments.next(), plain)
    }

    /// What `…/[<platform>-]installer[-secureboot][/<schematic>]:<version>` puts on such a machine.
    pub fn installer(&self, reference: &str, arch: Arch) -> Result<Image, Refusal> {
        let untagged =
            || Refusal::missing("the installer image is not tagged with a Talos version");
        let name = reference.split('@').next().unwrap_or_default();
        let (repository, tag) = name.rsplit_once(':').ok_or_else(untagged)?;
        let plain = Image::of_repository(repository, release(tag).ok_or_else(untagged)?, arch);
        let host = repository.split('/').next().unwrap_or_default();
        let mut image = self.build(host, repository.rsplit('/').next(), plain)?;
        // Until then only a signed installer has a command line of its own.
        if image.version.minor < 10 && !image.is_signed {
            image.kernel_args.clear();
        }
        Ok(image)
    }

    fn build(&self, host: &str, id: Option<&str>, plain: Image) -> Result<Image, Refusal> {
        let is_here = host == PUBLIC_HOST || self.address.is_some_and(|it| host.parse() == Ok(it));
        let id = id.and_then(|it| it.parse::<Digest>().ok());
        match id.map(|id| (id, self.schematics.get(&id))) {
            Some((id, Some(schematic))) => {
                catalog::check(schematic, &plain.version).map_err(Refusal::invalid)?;
                Ok(plain.with(id, schematic))
            }
            _ if is_here => Err(Refusal::missing("schematic not found")),
            // What another factory holds cannot be known, and is taken to be the usual.
            Some((id, None)) => Ok(plain.with(id, &Schematic::with_guest_agent())),
            None => Ok(plain),
        }
    }
}

impl Refusal {
    fn missing(cause: impl Into<String>) -> Self {
        let (status, cause) = (StatusCode::NOT_FOUND, cause.into());
        Self { status, cause }
    }

    fn invalid(cause: String) -> Self {
        let status = StatusCode::BAD_REQUEST;
        Self { status, cause }
    }
}

fn release(tag: &str) -> Option<Version> {
    tag.strip_prefix('v')?.parse().ok()
}
