//! The XML of a node's domain.

use std::net::Ipv4Addr;

use serde_json::json;

use super::xml::{Element, element};
use super::{network, own_name};
use butler_model::Claim;
use butler_ports::MachineOrder;

const NAMESPACE: &str = "urn:butler:claim:1";

/// What a guest does faster without: a fifth level of page tables, string instructions that QEMU
/// runs a byte at a time, cryptography that it runs in software, and checks on each system call.
const SLOW_TO_EMULATE: [&str; 8] = [
    "la57", "erms", "fsrm", "aes", "vaes", "pclmuldq", "smap", "pku",
];
pub const EMULATED_KERNEL: [&str; 7] = [
    // An emulated CPU does not speculate.
    "nopti",
    "mitigations=off",
    // Every timer interrupt is dear, and a huge page cannot be flushed alone.
    "highres=off",
    "nowatchdog",
    "transparent_hugepage=never",
    "talos.dashboard.disabled=1",
    // In QEMU 7.2 `cmpxchg16b` can garble the flags, and the kernel's allocator then panics.
    "clearcpuid=cx16",
];
/// With QEMU's 1 GiB, a control plane's code is translated over and over.
const TRANSLATION_CACHE_MIB: u32 = 2047;

pub struct Definition<'a> {
    pub claim: &'a Claim,
    pub order: &'a MachineOrder,
    pub emulate: bool,
    pub attachment: Attachment<'a>,
    /// The paths on libvirt's host.
    pub disk: String,
    pub iso: Option<String>,
    pub seed: Option<String>,
}

pub enum Attachment<'a> {
    /// At this address of the cluster's own network.
    Nat(Ipv4Addr),
    Bridge(&'a str),
}

impl Definition<'_> {
    pub fn to_xml(&self) -> String {
        let Self { claim, order, .. } = self;
        let mark = element("butler:butler-claim").attr("xmlns:butler", NAMESPACE);
        let os = element("type")
            .attr("arch", "x86_64")
            .attr("machine", "q35");
        let sysinfo = self.kernel_arguments();
        let smbios = (sysinfo.is_some()).then(|| element("smbios").attr("mode", "sysinfo"));
        element("domain")
            .attr("type", if self.emulate { "qemu" } else { "kvm" })
            .child(element("name").text(&claim.node))
            .child(element("uuid").text(claim.uuid))
            .child(element("metadata").child(mark.text(json!(claim))))
            .child(
                element("memory")
                    .attr("unit", "MiB")
                    .text(order.memory.mib()),
            )
            .child(element("vcpu").text(order.cpu))
            .child(element("os").child(os.text("hvm")).children(smbios))
            .children(sysinfo)
            .child(self.features())
            .child(self.cpu())
            .child(element("clock").attr("offset", "utc"))
            .child(self.devices())
            .to_string()
    }

    fn features(&self) -> Element {
        let cache = element("tb-cache").attr("unit", "MiB");
        let tcg = element("tcg").child(cache.text(TRANSLATION_CACHE_MIB));
        (element("features").children(["acpi", "apic"].map(element)))
            .children(self.emulate.then_some(tcg))
    }

    fn cpu(&self) -> Element {
        // With a socket for each core, Linux distrusts an emulated TSC, and reading the clock is slow.
        let topology = element("topology").attr("sockets", 1).attr("threads", 1);
        let cpu = element("cpu").child(topology.attr("cores", self.order.cpu));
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

    /// Talos' installer adds these to the kernel's command line.
    fn kernel_arguments(&self) -> Option<Element> {
        let arguments = EMULATED_KERNEL.join(" ");
        let entry = format!("io.systemd.stub.kernel-cmdline-extra={arguments}");
        let strings = element("oemStrings").child(element("entry").text(entry));
        (self.emulate).then(|| element("sysinfo").attr("type", "smbios").child(strings))
    }

    /// There is no `<graphics>`, so no port is opened. `virsh screenshot` needs only the video card.
    fn devices(&self) -> Element {
        // The firmware passes over an empty disk, so a wiped node boots the ISO again.
        let boot = |order| element("boot").attr("order", order);
        let driver = element("driver").attr("name", "qemu").attr("type", "qcow2");
        let disk = drive("disk", &self.disk, ("vda", "virtio"))
            .child(driver.attr("discard", "unmap"))
            .child(boot(1));
        let log = format!("/var/log/libvirt/qemu/{}-serial.log", self.claim.node);
        let log = element("source").attr("path", log).attr("append", "on");
        // With the guest agent in its image, Talos does not finish booting without this channel.
        let agent = element("target").attr("type", "virtio");
        let agent = agent.attr("name", "org.qemu.guest_agent.0");
        let entropy = element("backend").attr("model", "random");
        let rng = element("rng").attr("model", "virtio");
        element("devices")
            .child(disk)
            .children(self.iso.iter().map(|iso| cdrom(iso, "sda").child(boot(2))))
            .children(self.seed.iter().map(|seed| cdrom(seed, "sdb")))
            .child(self.interface())
            .child(element("serial").attr("type", "file").child(log))
            .child(element("channel").attr("type", "unix").child(agent))
            .child(rng.child(entropy.text("/dev/urandom")))
            .child(element("video").child(element("model").attr("type", "vga")))
            .child(
                element("controller")
                    .attr("type", "usb")
                    .attr("model", "none"),
            )
    }

    fn interface(&self) -> Element {
        let (interface, source) = (element("interface"), element("source"));
        let interface = match self.attachment {
            Attachment::Nat(address) => interface
                .attr("type", "network")
                .child(source.attr("network", own_name(&self.claim.cluster.name)))
                .child(element("mac").attr("address", network::mac_of(address))),
            Attachment::Bridge(bridge) => {
                (interface.attr("type", "bridge")).child(source.attr("bridge", bridge))
            }
        };
        interface.child(element("model").attr("type", "virtio"))
    }
}

/// By its path: AppArmor's helper gives QEMU no access to a disk of `type='volume'`.
fn drive(device: &str, path: &str, (name, bus): (&str, &str)) -> Element {
    element("disk")
        .attr("type", "file")
        .attr("device", device)
        .child(element("source").attr("file", path))
        .child(element("target").attr("dev", name).attr("bus", bus))
}

fn cdrom(path: &str, name: &str) -> Element {
    drive("cdrom", path, (name, "sata"))
        .child(element("driver").attr("name", "qemu").attr("type", "raw"))
        .child(element("readonly"))
}
