//! A build of Talos.

use clap::ValueEnum;
use semver::Version;
use serde::{Deserialize, Serialize};

use super::schematic::{GUEST_AGENT, Schematic};
use butler_model::Digest;
use butler_spec::Arch;

const SIGNED: &str = "-secureboot";
/// Those that every image has.
const HARDENING: &str = "init_on_alloc=1 slab_nomerge pti=on consoleblank=0 printk.devkmsg=on";

/// As an ISO, a disk image, or installed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    pub version: Version,
    pub platform: Platform,
    pub arch: Arch,
    /// With Sidero's keys for Secure Boot, which it also brings along.
    pub is_signed: bool,
    /// Only an image from a factory has one.
    pub schematic: Option<Digest>,
    /// As in `siderolabs/iscsi-tools`.
    pub extensions: Vec<String>,
    /// Those that were asked for, on top of Talos' own.
    pub kernel_args: Vec<String>,
    /// As in `rpi_generic`.
    pub overlay: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[value(rename_all = "lower")]
pub enum Platform {
    Metal,
    NoCloud,
    Hcloud,
}

impl Image {
    pub const STOCK: Self = Self {
        version: Version::new(1, 12, 6),
        platform: Platform::Metal,
        arch: Arch::Amd64,
        is_signed: false,
        schematic: None,
        extensions: Vec::new(),
        kernel_args: Vec::new(),
        overlay: None,
    };

    /// A disk image's size to its guest, from Talos 1.11. Two boot loaders take nearly all of it.
    pub const DISK_BYTES: u64 = 4247 << 20;

    /// Reads `<platform>-<arch>[-secureboot]`.
    pub(super) fn of_file(name: &str, version: Version) -> Option<Self> {
        let unsigned = name.strip_suffix(SIGNED);
        let (platform, arch) = unsigned.unwrap_or(name).split_once('-')?;
        Some(Self {
            version,
            platform: Platform::named(platform)?,
            arch: [Arch::Amd64, Arch::Arm64]
                .into_iter()
                .find(|it| it.to_string() == arch)?,
            is_signed: unsigned.is_some(),
            ..Self::STOCK
        })
    }

    /// Looks for `[<platform>-]installer[-secureboot]` among its parts.
    pub(super) fn of_repository(repository: &str, version: Version, arch: Arch) -> Self {
        let parts = repository
            .split('/')
            .find_map(|it| it.split_once("installer"));
        let (platform, suffix) = parts.unwrap_or_default();
        Self {
            version,
            platform: Platform::named(platform.trim_end_matches('-')).unwrap_or(Platform::Metal),
            arch,
            is_signed: suffix == SIGNED,
            ..Self::STOCK
        }
    }

    pub(super) fn with(self, id: Digest, schematic: &Schematic) -> Self {
        Self {
            schematic: Some(id),
            extensions: schematic.extensions().into(),
            kernel_args: schematic.kernel_args().into(),
            overlay: schematic.overlay().map(str::to_owned),
            ..self
        }
    }

    pub fn has_guest_agent(&self) -> bool {
        self.extensions.iter().any(|it| it == GUEST_AGENT)
    }

    /// The kernel's. A `console` replaces the usual ones, and `-name` drops what came before it.
    pub fn command_line(&self) -> String {
        let own = match (self.platform, self.arch) {
            (Platform::Metal, Arch::Amd64) => "console=tty0",
            (Platform::Metal, Arch::Arm64) => "console=ttyAMA0 console=tty0",
            _ => "console=tty1 console=ttyS0 net.ifnames=0",
        };
        let usual = format!("talos.platform={} {own} {HARDENING}", self.platform.name());
        let mut line = Vec::from_iter(usual.split(' '));
        line.extend(self.is_signed.then_some("lockdown=confidentiality"));
        let is_called = |argument: &str, name: &str| argument.split('=').next() == Some(name);
        if self.kernel_args.iter().any(|it| is_called(it, "console")) {
            line.retain(|it| !is_called(it, "console"));
        }
        for argument in &self.kernel_args {
            match argument.strip_prefix('-') {
                Some(gone) => line.retain(|it| *it != gone && !is_called(it, gone)),
                None => line.push(argument),
            }
        }
        line.join(" ")
    }
}

impl Platform {
    fn named(name: &str) -> Option<Self> {
        Self::from_str(name, false).ok()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Metal => "metal",
            Self::NoCloud => "nocloud",
            Self::Hcloud => "hcloud",
        }
    }
}
