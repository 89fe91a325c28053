//! The XML of a node's domain.

use serde_json::json;

use super::devices::{self, BOOT_DISK, cdrom};
use super::xml::{Element, element};
use super::{board, domain_name, own_name};
use butler_model::{Claim, Firmware};
use butler_spec::{self as spec, Card, DiskOptions, Machine};

const NAMESPACE: &str = "urn:butler:claim:1";

/// What a guest does faster without: a fifth level of page tables, string instructions that QEMU
/// runs a byte at a time, cryptography that it runs in software, and checks on each system call.
const SLOW_TO_EMULATE: [&str; 8] = [
    "la57", "erms", "fsrm", "aes", "vaes", "pclmuldq", "smap", "pku",
];
/// With QEMU's 1 GiB, a control plane's code is translated over and over.
const TRANSLATION_CACHE_MIB: u32 = 2047;

pub struct Definition<'a> {
    pub claim: &'a Claim,
    pub machine: &'a Machine,
    pub emulate: bool,
    /// One without a bridge is on the cluster's own network.
    pub cards: Vec<Card>,
    /// The paths on libvirt's host.
    pub disk: String,
    pub data_disks: Vec<String>,
    pub iso: Option<String>,
    pub seed: Option<String>,
}

impl Definition<'_> {
    pub fn to_xml(&self) -> String {
        let Self { claim, machine, .. } = self;
        let mark = element("butler:butler-claim").attr("xmlns:butler", NAMESPACE);
        let sysinfo = self.kernel_arguments();
        let smbios = (sysinfo.is_some()).then(|| element("smbios").attr("mode", "sysinfo"));
        element("domain")
            .attr("type", if self.emulate { "qemu" } else { "kvm" })
            .child(element("name").text(self.name()))
            .child(element("uuid").text(claim.uuid))
            .child(element("metadata").child(mark.text(json!(claim))))
            .child(memory(machine))
            .child(element("vcpu").text(machine.cpu))
            .child(self.os().children(smbios))
            .children(sysinfo)
            .child(self.features())
            .child(self.cpu())
            .child(element("clock").attr("offset", "utc"))
            .child(self.devices())
            .to_string()
    }

    fn name(&self) -> String {
        domain_name(&self.claim.cluster.name, &self.claim.node)
    }

    /// libvirt picks the build of OVMF. With no keys enrolled, Talos' ISO can enrol its own.
    fn os(&self) -> Element {
        let kind = element("type").attr("arch", "x86_64");
        let kind = kind.attr("machine", board::machine_type(self.machine.board));
        let os = element("os").child(kind.text("hvm"));
        let secure = match self.machine.board.firmware {
            Firmware::Bios => return os,
            Firmware::Uefi => "no",
            Firmware::SecureBoot => "yes",
        };
        let feature = |(name, state)| element("feature").attr("name", name).attr("enabled", state);
        let features = [("secure-boot", secure), ("enrolled-keys", "no")].map(feature);
        (os.attr("firmware", "efi"))
            .child(element("firmware").children(features))
            // libvirt 9.0 refuses `secure='no'` beside a choice of its own.
            .children((secure == "yes").then(|| element("loader").attr("secure", secure)))
    }

    fn features(&self) -> Element {
        let cache = element("tb-cache").attr("unit", "MiB");
        let tcg = element("tcg").child(cache.text(TRANSLATION_CACHE_MIB));
        let is_secure = self.machine.board.firmware == Firmware::SecureBoot;
        (element("features").children(["acpi", "apic"].map(element)))
            .children(is_secure.then(|| element("smm").attr("state", "on")))
            .children(self.emulate.then_some(tcg))
    }

    fn cpu(&self) -> Element {
        let cpu = element("cpu").child(topology(self.machine));
        if !self.emulate {
            return cpu.attr("mode", "host-passthrough");
        }
        // Talos needs x86-64-v2, which the default model lacks.
        let disable = |it| {
            element("feature")
                .attr("policy", "disable")
                .attr("name", it)
        };
        (cpu.attr("mode", "maximum")).children(SLOW_TO_EMULATE.map(disable))
    }

    /// Talos' installer and UEFI's boot stub put these after the image's own.
    fn kernel_arguments(&self) -> Option<Element> {
        let arguments = spec::Libvirt::EMULATED_KERNEL.join(" ");
        let entry = format!("io.systemd.stub.kernel-cmdline-extra={arguments}");
        let strings = element("oemStrings").child(element("entry").text(entry));
        (self.emulate).then(|| element("sysinfo").attr("type", "smbios").child(strings))
    }

    /// There is no `<graphics>`, so no port is opened. `virsh screenshot` needs only the video card.
    fn devices(&self) -> Element {
        // The firmware passes over an empty disk, so a wiped node boots the ISO again.
        let boot = |order| element("boot").attr("order", order);
        let disk = devices::disk(&self.disk, (BOOT_DISK, "virtio"), DiskOptions::default());
        let log = format!("/var/log/libvirt/qemu/{}-serial.log", self.name());
        let log = element("source").attr("path", log).attr("append", "on");
        // With the guest agent in its image, Talos does not finish booting without this channel.
        let agent = element("target").attr("type", "virtio");
        let agent = agent.attr("name", "org.qemu.guest_agent.0");
        let entropy = element("backend").attr("model", "random");
        let rng = element("rng").attr("model", "virtio");
        let tpm = element("backend").attr("type", "emulator");
        let tpm = (element("tpm").attr("model", "tpm-crb")).child(tpm.attr("version", "2.0"));
        let mut all = element("devices")
            .child(disk.child(boot(1)))
            .children(self.iso.iter().map(|iso| cdrom(iso, "sda").child(boot(2))))
            .children(self.seed.iter().map(|seed| cdrom(seed, "sdb")))
            .children(self.machine.board.tpm.then_some(tpm))
            .child(element("serial").attr("type", "file").child(log))
            .child(element("channel").attr("type", "unix").child(agent))
            .child(rng.child(entropy.text("/dev/urandom")))
            .child(element("video").child(element("model").attr("type", "vga")))
            .child(
                element("controller")
                    .attr("type", "usb")
                    .attr("model", "none"),
            );
        devices::set_cards(&mut all, &self.cards, &own_name(&self.claim.cluster.name));
        let data_disks = self.data_disks.iter().zip(&self.machine.extra_disks);
        for (index, (path, disk)) in data_disks.enumerate() {
            devices::add_data_disk(&mut all, index, path, disk.options);
        }
        all
    }
}

pub fn memory(machine: &Machine) -> Element {
    (element("memory").attr("unit", "MiB")).text(machine.memory.mib())
}

/// With a socket for each core, Linux distrusts an emulated TSC, and reading the clock is slow.
pub fn topology(machine: &Machine) -> Element {
    let topology = element("topology").attr("sockets", 1).attr("threads", 1);
    topology.attr("cores", machine.cpu)
}
