//! Machines that belong to no hypervisor: a rack to rehearse on, or the servers behind a stand-in
//! for another provider.

use std::net::Ipv4Addr;

use clap::{Args, Subcommand, ValueEnum};
use serde::{Deserialize, Serialize};
use url::Url;
use uuid::Uuid;

use super::datacenter::State;
use super::factory::Factory;
use super::fleet::{
    BootDevice, CloudNetwork, Disk, Firmware, Hardware, Image, Machine, MachineId, Mainboard,
    Platform,
};
use super::report::MachineReport;
use butler_model::Mac;
use butler_spec::{Arch, BootFrom, DEFAULT_TALOS, Size, Version};

#[derive(Clone, Debug, Subcommand, Serialize, Deserialize)]
pub enum MachineCommand {
    /// Add a machine that boots Talos into maintenance mode
    Add(Box<NewMachine>),
    /// Switch a machine on or off, with no shutdown
    Power {
        #[command(flatten)]
        target: Selector,
        #[arg(value_enum)]
        switch: Switch,
    },
    /// Put a Talos ISO into a machine's drive
    Insert {
        #[command(flatten)]
        target: Selector,
        #[command(flatten)]
        build: Build,
    },
    /// Empty a machine's drive
    Eject(Selector),
    /// Choose the device that a machine tries first
    BootFrom {
        #[command(flatten)]
        target: Selector,
        #[arg(value_enum)]
        device: BootDevice,
    },
    /// Show a machine
    Show(Selector),
    /// Discard a machine and its disks
    Remove(Selector),
}

#[derive(Clone, Debug, Args, Serialize, Deserialize)]
pub struct Selector {
    /// The machine's name, MAC address or UUID
    machine: String,
}

#[derive(Clone, Copy, Debug, ValueEnum, Serialize, Deserialize)]
pub enum Switch {
    On,
    Off,
    Reset,
}

#[derive(Clone, Debug, Args, Serialize, Deserialize)]
pub struct NewMachine {
    /// Its name, which another machine may have too
    name: String,
    /// Its hardware UUID; the zero one is firmware that gives none [default: random]
    #[arg(long)]
    uuid: Option<Uuid>,
    /// Its network card's address [default: random]
    #[arg(long)]
    mac: Option<Mac>,
    /// The address of one more network card; may be repeated
    #[arg(long = "card", value_name = "MAC")]
    cards: Vec<Mac>,
    /// Give it an arm64 processor
    #[arg(long)]
    arm64: bool,
    /// Make it an arm64 board that boots only images with this overlay, as in rpi_generic
    #[arg(long, value_name = "NAME")]
    overlay: Option<String>,
    /// Its firmware
    #[arg(long, value_enum, default_value = "bios")]
    firmware: Firmware,
    /// The loopback address that DHCP gives it [default: a free one]
    #[arg(long)]
    address: Option<Ipv4Addr>,
    /// A disk, as in /dev/sda=20GiB or /dev/sdb=1TiB,id=wwn-0x5000c5001,usb; may be repeated
    #[arg(long = "disk", value_name = "DISK", value_parser = disk)]
    #[arg(default_value = "/dev/sda=20GiB")]
    disks: Vec<Disk>,
    #[command(flatten)]
    build: Build,
    #[command(flatten)]
    cloud: CloudNetwork,
    /// Have Talos on the first disk, as a disk image leaves it, and no ISO
    #[arg(long)]
    installed: bool,
    /// Give it nothing to boot
    #[arg(long, conflicts_with_all = ["installed", "iso", "talos", "platform"])]
    blank: bool,
    /// Leave it switched off
    #[arg(long)]
    off: bool,
    /// Report it as somebody else's
    #[arg(long)]
    foreign: bool,
}

/// A build of Talos.
#[derive(Clone, Debug, Args, Serialize, Deserialize)]
pub struct Build {
    /// The address of a Talos ISO or disk image. Nothing is fetched: the build is read from the address
    #[arg(long, visible_alias = "image", value_name = "URL", conflicts_with_all = ["talos", "platform"])]
    iso: Option<Url>,
    /// The version of Talos [default: that of a file which names none]
    #[arg(long, value_name = "VERSION")]
    talos: Option<Version>,
    /// The platform that Talos is built for [default: metal]
    #[arg(long, value_enum)]
    platform: Option<Platform>,
}

impl Build {
    /// Without an address, it is a release of Talos for that architecture.
    fn image(&self, factory: &Factory, kind: BootFrom, arch: Arch) -> Result<Image, String> {
        if let Some(url) = &self.iso {
            // A disk may have been installed from an ISO.
            let is_iso = url.path().rsplit('.').next() == Some("iso");
            let kind = if is_iso { BootFrom::Iso } else { kind };
            return factory.image(url, kind).map_err(|it| it.to_string());
        }
        let mut image = Image {
            arch,
            ..Image::STOCK
        };
        let Version {
            major,
            minor,
            patch,
        } = self.talos.unwrap_or(DEFAULT_TALOS);
        image.version = semver::Version::new(major.into(), minor.into(), patch.into());
        image.platform = self.platform.unwrap_or(image.platform);
        Ok(image)
    }
}

impl State {
    /// Carries out `command`, and describes the machine as that leaves it.
    pub fn operate(&mut self, command: MachineCommand) -> Result<MachineReport, String> {
        let pace = self.fleet.pace;
        match command {
            MachineCommand::Add(new) => {
                let id = self.add(&new)?;
                self.change(id, |machine| {
                    machine.foreign = new.foreign;
                    machine.lease = new.address.or(machine.lease);
                    if !new.off {
                        machine.power_on(pace);
                    }
                })
            }
            MachineCommand::Power { target, switch } => {
                self.change(self.select(&target)?, |machine| match switch {
                    Switch::On => machine.power_on(pace),
                    Switch::Off => machine.power_off(),
                    Switch::Reset => machine.restart(pace),
                })
            }
            MachineCommand::Insert { target, build } => {
                let id = self.select(&target)?;
                let board = self
                    .fleet
                    .machines
                    .get(&id)
                    .map(|it| &it.hardware.mainboard);
                let arch = board.map(|it| it.arch).unwrap_or_default();
                let image = build.image(&self.fleet.factory, BootFrom::Iso, arch)?;
                self.change(id, |it| {
                    // Hetzner's servers have a port for the guest agent.
                    it.hardware.agent_port |= image.platform == Platform::Hcloud;
                    it.hardware.cdrom = Some(image);
                })
            }
            MachineCommand::Eject(target) => {
                self.change(self.select(&target)?, |it| it.hardware.cdrom = None)
            }
            MachineCommand::BootFrom { target, device } => {
                self.change(self.select(&target)?, |machine| {
                    machine.hardware.boot_order.sort_by_key(|it| *it != device);
                })
            }
            MachineCommand::Show(target) => self.describe(self.select(&target)?),
            MachineCommand::Remove(target) => {
                let id = self.select(&target)?;
                let last = self.change(id, Machine::power_off);
                self.fleet.machines.remove(&id);
                last
            }
        }
    }

    fn add(&mut self, new: &NewMachine) -> Result<MachineId, String> {
        let is_arm = new.arm64 || new.overlay.is_some();
        let arch = if is_arm { Arch::Arm64 } else { Arch::Amd64 };
        let kind = if new.installed {
            BootFrom::Disk
        } else {
            BootFrom::Iso
        };
        let image = new.build.image(&self.fleet.factory, kind, arch)?;
        let bare = Hardware::bare(&new.name);
        let hardware = Hardware {
            uuid: new.uuid.unwrap_or(bare.uuid),
            mac: new.mac.unwrap_or(bare.mac),
            other_cards: new.cards.clone(),
            mainboard: Mainboard {
                arch,
                firmware: new.firmware,
                overlay: new.overlay.clone(),
            },
            disks: new.disks.clone(),
            cdrom: (!new.installed && !new.blank).then(|| image.clone()),
            cloud: new.cloud,
            ..bare
        };
        if let Some(address) = new.address.filter(|it| !it.is_loopback()) {
            return Err(format!("{address} is not on loopback"));
        }
        for other in self.fleet.machines.values() {
            let name = &other.hardware.name;
            if other.hardware.mac == hardware.mac {
                return Err(format!("{name} has that MAC address"));
            }
            if new.address.is_some() && [other.lease, other.address()].contains(&new.address) {
                return Err(format!("{name} has that address"));
            }
        }
        let id = self.fleet.add(hardware);
        if new.installed {
            (self.fleet.machines.entry(id)).and_modify(|it| it.write_image(image));
        }
        Ok(id)
    }

    fn select(&self, Selector { machine: wanted }: &Selector) -> Result<MachineId, String> {
        let mut found = self.fleet.machines.iter().filter(|(id, machine)| {
            let Hardware {
                name, mac, uuid, ..
            } = &machine.hardware;
            (name == wanted || wanted.parse() == Ok(*mac) || wanted.parse() == Ok(*uuid))
                && self.proxmox.vms().all(|(_, vm)| vm.machine != **id)
        });
        match (found.next(), found.next()) {
            (Some((&id, _)), None) => Ok(id),
            (Some(_), Some(_)) => Err(format!("several machines are {wanted:?}; give a MAC")),
            (None, _) => Err(format!("no machine outside the hypervisor is {wanted:?}")),
        }
    }

    fn change(
        &mut self,
        id: MachineId,
        change: impl FnOnce(&mut Machine),
    ) -> Result<MachineReport, String> {
        self.fleet.machines.entry(id).and_modify(change);
        self.fleet.count_change(Some(id));
        self.describe(id)
    }

    fn describe(&self, id: MachineId) -> Result<MachineReport, String> {
        let machine = self.fleet.machines.get(&id).ok_or("the machine is gone")?;
        Ok(MachineReport::of(machine, None))
    }
}

fn disk(text: &str) -> Result<Disk, String> {
    let mut parts = text.split(',');
    let (device, size) = (parts.next())
        .and_then(|first| first.split_once('='))
        .ok_or("write it as in /dev/sda=20GiB")?;
    let size: Size = size.parse().map_err(|error| format!("{size} {error}"))?;
    let mut disk = Disk::new(device.into(), size.mib() << 20);
    for option in parts {
        match option.split_once('=') {
            Some(("id", id)) => disk.id = Some(id.into()),
            None if option == "usb" => disk.usb = true,
            _ => return Err(format!("{option} is neither id=NAME nor usb")),
        }
    }
    Ok(disk)
}
