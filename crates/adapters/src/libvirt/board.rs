//! Whether libvirt's host has the firmware and the TPM that a machine asks for.

use serde::Deserialize;

use super::distro::{Distro, Extra};
use super::{Libvirt, host, xml};
use butler_model::{Board, Chipset, Firmware};
use butler_ports::{Finding, PortError, Result};
use butler_spec::Machine;

/// More would take an IOMMU in the guest.
const MOST_CORES: u32 = 255;

/// From `domcapabilities`, which goes by what is installed at that moment.
#[derive(Deserialize)]
struct Offer {
    vcpu: Vcpu,
    os: Os,
    devices: Devices,
}

#[derive(Deserialize)]
struct Vcpu {
    #[serde(rename = "@max")]
    max: u32,
}

#[derive(Deserialize)]
struct Os {
    #[serde(rename = "enum", default)]
    enums: Vec<Enum>,
    #[serde(default)]
    loader: Feature,
}

#[derive(Deserialize)]
struct Devices {
    #[serde(default)]
    tpm: Feature,
}

#[derive(Default, Deserialize)]
struct Feature {
    #[serde(rename = "enum", default)]
    enums: Vec<Enum>,
}

#[derive(Deserialize)]
struct Enum {
    #[serde(rename = "@name")]
    name: String,
    #[serde(default)]
    value: Vec<String>,
}

impl Offer {
    fn has(&self, firmware: Firmware) -> bool {
        let has_uefi = |secure| {
            lists(&self.os.enums, "firmware", "efi")
                && lists(&self.os.loader.enums, "secure", secure)
        };
        match firmware {
            Firmware::Bios => true,
            Firmware::Uefi => has_uefi("no"),
            Firmware::SecureBoot => has_uefi("yes"),
        }
    }

    fn has_tpm(&self) -> bool {
        lists(&self.devices.tpm.enums, "backendModel", "emulator")
    }
}

fn lists(enums: &[Enum], name: &str, value: &str) -> bool {
    (enums.iter()).any(|it| it.name == name && it.value.iter().any(|it| it == value))
}

pub fn machine_type(board: Board) -> &'static str {
    match board.chipset {
        Some(Chipset::I440fx) => "pc",
        Some(Chipset::Q35) | None => "q35",
    }
}

impl Libvirt {
    /// `None` if no machine asks for more than QEMU comes with.
    pub(super) async fn check_boards(&self, machines: &[&Machine]) -> Result<Option<Finding>> {
        let mut seen = Vec::new();
        for machine in machines {
            if machine.board != Board::default() && !seen.contains(&machine.board) {
                self.require_board(machine.board, machine.cpu).await?;
                seen.push(machine.board);
            }
        }
        let has = format!("{} has what the machines' boards need", self.virsh.host());
        Ok((!seen.is_empty()).then_some(Finding::Fine(has)))
    }

    pub(super) async fn require_board(&self, board: Board, cores: u32) -> Result<()> {
        let host = self.virsh.host();
        let ask = [
            "domcapabilities",
            "--arch=x86_64",
            "--virttype",
            if self.settings.emulate { "qemu" } else { "kvm" },
            "--machine",
            machine_type(board),
        ];
        let offer: Offer = xml::parse(&self.virsh.read(&ask).await?)?;
        let most = offer.vcpu.max.min(MOST_CORES);
        if cores > most {
            let cause = format!("{host} runs no machine with more than {most} cores");
            return Err(PortError::refused(cause, "lower `cpu`"));
        }
        let ovmf = (Extra::Ovmf, format!("OVMF for {}", board.firmware));
        let swtpm = (Extra::Swtpm, "swtpm for a TPM".to_owned());
        let ovmf = (!offer.has(board.firmware)).then_some(ovmf);
        let swtpm = (board.tpm && !offer.has_tpm()).then_some(swtpm);
        let (extras, names): (Vec<_>, Vec<_>) = ovmf.into_iter().chain(swtpm).unzip();
        if extras.is_empty() {
            return Ok(());
        }
        let distro = match host::is_local(&self.virsh).await? {
            true => Distro::of_this_computer(),
            false => Distro::Other,
        };
        let cause = format!("{host} lacks {}", names.join(", and "));
        Err(PortError::refused(cause, distro.install_extras(&extras)))
    }
}
