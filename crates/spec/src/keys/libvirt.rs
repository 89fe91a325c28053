//! `provider.libvirt`.

use std::path::PathBuf;

use url::Url;

use super::proxmox::ISO_URL;
use super::{Context, fixed_url};
use crate::form::{FilePath, Flag, SHA256, Scalar, Word, Wrong, block};
use crate::problem::Report;
use crate::{Libvirt, Spec};
use butler_model::Digest;

const SYSTEM: &str = "qemu:///system";

block! {
    pub struct LibvirtKeys {
        /// libvirt's system daemon: on this computer, or through `qemu+ssh://`.
        uri: Url = URI,
        /// A bridge of the host to attach the machines to. Unset, butler makes a NAT network.
        bridge: String = Word { example: "br0", punctuation: "-_.", longest: 15 },
        /// A storage pool for the disks and the image. Unset, butler makes one.
        pool: String = Word { example: "default", punctuation: "-_.", longest: 255 },
        /// A Talos ISO or `.qcow2` disk image on this computer. Unset, one is downloaded.
        image: PathBuf = FilePath { example: "metal-amd64.iso" },
        /// Where the image is downloaded from. Unset, it is the Image Factory.
        image_url: Url = ISO_URL,
        /// The SHA-256 that the image must have.
        image_sha256: Digest = SHA256,
        /// `true` emulates the CPU, and `false` insists on KVM. Unset, KVM is used if the host has it.
        emulate: bool = Flag,
    }
}

impl LibvirtKeys {
    pub fn uri(&self) -> Url {
        self.uri.or(fixed_url(SYSTEM))
    }

    pub fn resolve(&self, context: Context<'_>, report: &mut Report) -> Libvirt {
        if self.image.get().is_some() && self.image_url.get().is_some() {
            let fix = "keep either `image` or `imageUrl`";
            report.error(self.image_url.problem("names a second image", fix));
        }
        Libvirt {
            uri: self.uri(),
            bridge: self.bridge.value(),
            pool: self.pool.value(),
            image: self.image.value(),
            image_url: self.image_url.value(),
            image_sha256: self.image_sha256.value(),
            emulate: self.emulate.or(emulates(context)),
        }
    }
}

/// The host decides for a cluster without machines. After that the choice stands, as it is part
/// of their configs.
fn emulates(context: Context<'_>) -> bool {
    let recorded = (context.recorded.and_then(Spec::libvirt)).map(|was| was.emulate);
    match context.libvirt_host {
        Some(host) => (host.emulated).map_or(!host.has_kvm, |seen| recorded.unwrap_or(seen)),
        None => recorded.unwrap_or(false),
    }
}

const URI: Scalar<Url> = Scalar {
    example: SYSTEM,
    parse: |text| {
        let uri = Url::parse(text).map_err(|_| Wrong::new("is not a libvirt URI"))?;
        let is_known = match uri.scheme() {
            "qemu" | "qemu+unix" => !uri.has_host(),
            "qemu+ssh" => uri.has_host(),
            _ => false,
        };
        if uri.password().is_some() {
            Err(
                Wrong::new("holds a password, which would end up in logs and history")
                    .fix("remove it, and log in with an SSH key"),
            )
        } else if !is_known || uri.path() != "/system" || uri.fragment().is_some() {
            Err(Wrong::new("is not libvirt's system daemon for QEMU")
                .fix(format!("use `{SYSTEM}` or `qemu+ssh://user@host/system`")))
        } else {
            Ok(uri)
        }
    },
};
