//! A machine of the file's, as a VM's configuration and back.

use super::config::Config;
use super::disks::{self, Drive};
use super::lookup::Vm;
use super::{devices, mark};
use butler_model::{Board, Chipset, Claim, Firmware};
use butler_ports::{MachineOrder, Result, StaticAddress};
use butler_spec::{self as spec, BootFrom, Card, Machine, Size};

pub const CD_DRIVE: &str = "ide2";
/// What Proxmox gives a VM whose config does not say.
const DEFAULT_MEMORY_MIB: u64 = 512;

/// That of a new VM, which boots `volume`. It has the mark, so that no crash can leave one without.
pub fn new_config(
    settings: &spec::Proxmox,
    claim: &Claim,
    order: &MachineOrder,
    (kind, volume): (BootFrom, &str),
) -> Result<Config> {
    let (machine, mut config) = (&order.machine, Config::default());
    let storage = storage(settings, machine);
    mark::write(&mut config, claim);
    config.set("name", &claim.node);
    config.set("ostype", "l26");
    config.set("onboot", 1);
    config.set("agent", 1);
    config.set("cpu", &settings.cpu_type);
    // The kubelet would go on counting memory that the host has taken back.
    config.set("balloon", 0);
    // Talos does not support `virtio-scsi-single`.
    config.set("scsihw", "virtio-scsi-pci");
    match kind {
        BootFrom::Disk => {
            config.set(disks::BOOT, format!("{storage}:0,import-from={volume}"));
            config.set("boot", format!("order={}", disks::BOOT));
        }
        BootFrom::Iso => {
            config.set(disks::BOOT, format!("{storage}:{}", machine.disk.gib()));
            config.set(CD_DRIVE, format!("{volume},media=cdrom"));
            // The ISO halts on a machine where Talos is installed, so the disk goes first.
            config.set("boot", format!("order={};{CD_DRIVE}", disks::BOOT));
        }
    }
    set_board(&mut config, machine.board, storage);
    if let Some(address) = &order.address {
        set_address(&mut config, address, storage);
    }
    outfit(config, settings, machine)
}

/// With what can be changed on a VM that exists, but for the sizes of its disks.
pub fn outfit(mut config: Config, settings: &spec::Proxmox, wanted: &Machine) -> Result<Config> {
    if cores(&config) != wanted.cpu {
        config.set("cores", wanted.cpu);
        config.remove("sockets");
        config.remove("vcpus");
    }
    if memory(&config) != wanted.memory {
        config.set("memory", wanted.memory.mib());
    }
    if config.number::<u64>("balloon") > Some(wanted.memory.mib()) {
        config.set("balloon", 0);
    }
    devices::set_cards(&mut config, &wanted.cards_on(&usual_card(settings)));
    devices::set_pci(&mut config, &wanted.pci);
    disks::set_data_disks(&mut config, &wanted.extra_disks, storage(settings, wanted))?;
    Ok(config)
}

pub fn describe(vm: &Vm) -> Machine {
    let config = &vm.config;
    let boot = Drive::at(config, disks::BOOT);
    Machine {
        cpu: cores(config),
        memory: memory(config),
        disk: boot.as_ref().and_then(Drive::size).unwrap_or_default(),
        extra_disks: disks::data_disks(config),
        server_type: None,
        host: Some(vm.host.clone()),
        storage: boot.and_then(|it| it.storage()),
        cards: devices::cards(config),
        pci: devices::pci(config),
        board: Board {
            // Only the guest knows whether it has enrolled keys.
            firmware: match config.get("bios") {
                Some("ovmf") => Firmware::Uefi,
                _ => Firmware::Bios,
            },
            chipset: devices::is_q35(config).then_some(Chipset::Q35),
            tpm: config.get("tpmstate0").is_some(),
        },
    }
}

pub fn usual_card(settings: &spec::Proxmox) -> Card {
    Card {
        bridge: Some(settings.bridge.clone()),
        vlan: settings.vlan,
        ..Card::default()
    }
}

/// Where its new disks go.
pub fn storage<'a>(settings: &'a spec::Proxmox, machine: &'a Machine) -> &'a str {
    machine.storage.as_deref().unwrap_or(&settings.storage)
}

fn cores(config: &Config) -> u32 {
    let count = |key| config.number::<u32>(key).unwrap_or(1);
    (config.number("vcpus")).unwrap_or(count("cores").saturating_mul(count("sockets")))
}

fn memory(config: &Config) -> Size {
    let mib = || config.properties("memory")?.main("current")?.parse().ok();
    Size::from_mib(mib().unwrap_or(DEFAULT_MEMORY_MIB))
}

fn set_board(config: &mut Config, board: Board, storage: &str) {
    if !board.firmware.is_bios() {
        config.set("bios", "ovmf");
        // The keys that Proxmox offers sign no Talos. Without any, a signed image enrols its own.
        config.set(
            "efidisk0",
            format!("{storage}:1,efitype=4m,pre-enrolled-keys=0"),
        );
    }
    if board.chipset == Some(Chipset::Q35) {
        config.set("machine", "q35");
    }
    if board.tpm {
        config.set("tpmstate0", format!("{storage}:1,version=v2.0"));
    }
}

/// Talos's `nocloud` platform reads its address from a cloud-init drive.
fn set_address(config: &mut Config, wanted: &StaticAddress, storage: &str) {
    config.set("ide0", format!("{storage}:cloudinit"));
    config.set(
        "ipconfig0",
        format!("ip={},gw={}", wanted.address, wanted.gateway),
    );
    if !wanted.nameservers.is_empty() {
        let nameservers = Vec::from_iter(wanted.nameservers.iter().map(ToString::to_string));
        config.set("nameserver", nameservers.join(" "));
    }
}
