//! Disks and cards under a domain's `<devices>`, be that new or one that libvirt has filled in.

use super::xml::{Element, element};
use butler_spec::{Cache, Card, DataDisk, DiskOptions};

pub const BOOT_DISK: &str = "vda";
const SCSI_MODEL: &str = "virtio-scsi";

/// By its path: AppArmor's helper gives QEMU no access to a disk of `type='volume'`.
fn drive(device: &str, path: &str, format: &str, (name, bus): (&str, &str)) -> Element {
    element("disk")
        .attr("type", "file")
        .attr("device", device)
        .child(element("driver").attr("name", "qemu").attr("type", format))
        .child(element("source").attr("file", path))
        .child(element("target").attr("dev", name).attr("bus", bus))
}

pub fn cdrom(path: &str, name: &str) -> Element {
    drive("cdrom", path, "raw", (name, "sata")).child(element("readonly"))
}

pub fn disk(path: &str, target: (&str, &str), options: DiskOptions) -> Element {
    let mut disk = drive("disk", path, "qcow2", target);
    set_options(&mut disk, options);
    disk
}

pub fn set_options(disk: &mut Element, options: DiskOptions) {
    for driver in disk.all_mut("driver") {
        driver.set("discard", options.discard.then_some("unmap"));
        driver.set("cache", options.cache.map(Cache::name));
    }
}

/// It takes the first name and the first unit that no other disk has. Left to itself, libvirt
/// would put every seventh disk on a further controller, of a model that Talos has no driver for.
pub fn add_data_disk(devices: &mut Element, index: usize, path: &str, options: DiskOptions) {
    let controller = scsi_controller(devices);
    let of_disks = |part| devices.all("disk").flat_map(move |it| it.all(part));
    let name = first_free(|number| {
        let name = scsi_name(number);
        of_disks("target").any(|it| it.get("dev") == Some(&name))
    });
    let is_scsi = |it: &&Element| it.all("target").any(|it| it.get("bus") == Some("scsi"));
    let units = devices.all("disk").filter(is_scsi);
    let units = (units.chain(devices.all("hostdev"))).flat_map(|it| it.all("address"));
    let units = units.filter(|it| number(it, "controller") == Some(controller));
    let units = Vec::from_iter(units.filter_map(|it| number(it, "unit")));
    let address = element("address")
        .attr("type", "drive")
        .attr("controller", controller)
        .attr("unit", first_free(|it| units.contains(&it)));
    let serial = element("serial").text(DataDisk::serial(index));
    let disk = disk(path, (&scsi_name(name), "scsi"), options);
    devices.push(disk.children([serial, address]));
}

/// The index of a virtio controller, which is added if there is none.
fn scsi_controller(devices: &mut Element) -> usize {
    let all = || (devices.all("controller")).filter(|it| it.get("type") == Some("scsi"));
    let virtio = all().find(|it| it.get("model") == Some(SCSI_MODEL));
    if let Some(index) = virtio.and_then(|it| number(it, "index")) {
        return index;
    }
    let index = first_free(|index| all().any(|it| number(it, "index") == Some(index)));
    let controller = element("controller").attr("type", "scsi");
    devices.push(controller.attr("index", index).attr("model", SCSI_MODEL));
    index
}

/// From `sdc` on, as the two before it are for CDs.
fn scsi_name(number: usize) -> String {
    let letter = |it: usize| char::from(b'a' + (it % 26) as u8);
    let number = number + 2;
    let first = (number / 26).checked_sub(1).map(letter);
    String::from_iter("sd".chars().chain(first).chain([letter(number)]))
}

fn number(element: &Element, attribute: &str) -> Option<usize> {
    element.get(attribute)?.parse().ok()
}

fn first_free(is_taken: impl Fn(usize) -> bool) -> usize {
    (0..).take_while(|it| is_taken(*it)).count()
}

/// An interface that is there stays in its PCI slot, from which the guest names it. One whose card
/// has no MAC gets a new one from libvirt.
pub fn set_cards(devices: &mut Element, cards: &[Card], own_network: &str) {
    let mut present = devices.replace("interface", []).into_iter();
    for card in cards {
        let new = || element("interface").child(element("model").attr("type", "virtio"));
        let (kind, name) = match &card.bridge {
            Some(bridge) => ("bridge", bridge.as_str()),
            None => ("network", own_network),
        };
        let mut interface = present.next().unwrap_or_else(new).attr("type", kind);
        let vlan = |it| element("vlan").child(element("tag").attr("id", it));
        interface.replace("source", [element("source").attr(kind, name)]);
        interface.replace("mac", card.mac.map(|it| element("mac").attr("address", it)));
        interface.replace("vlan", card.vlan.map(vlan));
        interface.replace("mtu", card.mtu.map(|it| element("mtu").attr("size", it)));
        devices.push(interface);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_go_on_after_the_alphabet() {
        assert_eq!(
            [0, 23, 24, 31].map(scsi_name),
            ["sdc", "sdz", "sdaa", "sdah"]
        );
    }
}
