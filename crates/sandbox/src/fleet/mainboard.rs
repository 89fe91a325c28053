//! Which builds of Talos a machine's processor and firmware can start.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::{BootDevice, Config, Image, Machine};
use butler_spec::Arch;

#[derive(Clone, Debug, Default)]
pub struct Mainboard {
    pub arch: Arch,
    pub firmware: Firmware,
    /// A single-board computer takes its firmware from this overlay of the image.
    pub overlay: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Firmware {
    /// Talos boots through GRUB
    #[default]
    Bios,
    /// UEFI without Secure Boot
    Uefi,
    /// Secure Boot with no keys yet, as in a VM: the first signed image enrols its own
    SetupMode,
    /// Secure Boot with Talos' keys
    SecureBoot,
    /// Secure Boot with Microsoft's keys, which sign no Talos
    VendorKeys,
}

impl Mainboard {
    /// What an installer leaves on the disk when it is given this config.
    pub(super) fn installed(&self, mut image: Image, config: Option<&Config>) -> Image {
        let is_old = image.version.minor < 10 && !image.is_signed;
        let has_grub = self.firmware == Firmware::Bios || is_old;
        if let Some(arguments) = config.and_then(Config::grub_args).filter(|_| has_grub) {
            image.kernel_args = arguments;
        }
        image
    }
}

impl Machine {
    pub fn has_secure_boot(&self) -> bool {
        match self.hardware.mainboard.firmware {
            Firmware::Bios | Firmware::Uefi => false,
            Firmware::SetupMode => self.has_enrolled,
            Firmware::SecureBoot | Firmware::VendorKeys => true,
        }
    }

    /// Why it would not start Talos.
    pub(super) fn obstacle(&self) -> Option<&'static str> {
        let hardware = &self.hardware;
        let installed = self.installation.is_some();
        let device = hardware.boot_order.iter().find(|device| match device {
            BootDevice::Disk => installed,
            BootDevice::Cdrom => hardware.cdrom.is_some(),
        });
        match device {
            _ if self.broken => Some("its hardware is broken"),
            None => Some("no bootable device"),
            Some(_) if !hardware.modern_cpu => Some("the CPU is below x86-64-v2"),
            Some(BootDevice::Cdrom) if installed => {
                Some("Talos is installed, but the ISO was booted")
            }
            Some(_) => self.misfit(self.image()?),
        }
    }

    fn misfit(&self, image: &Image) -> Option<&'static str> {
        let board = &self.hardware.mainboard;
        let is_trusted = image.is_signed && board.firmware != Firmware::VendorKeys;
        if image.arch != board.arch {
            Some("the image is for another architecture")
        } else if board.overlay.is_some() && image.overlay != board.overlay {
            Some("the image lacks this board's overlay")
        } else if image.is_signed && board.firmware == Firmware::Bios {
            Some("a Secure Boot image needs UEFI")
        } else if !is_trusted && self.has_secure_boot() {
            Some("Secure Boot does not trust the image")
        } else {
            None
        }
    }
}
