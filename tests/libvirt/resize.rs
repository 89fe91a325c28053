//! A machine gets other hardware, and stays the machine that it was.

use std::fs;

use serde_json::json;

use butler_manifests::hardware::Fit;
use butler_ports::{Hypervisor, PortError, Provider};

use crate::adapter::{Subject, wait};
use crate::host::{Fault, Host, UP, inventory, on_a_host, plant_pool, run, source_of, virsh};

const WORKER: &str = "lab-worker-1";

/// A guest that does nothing but switch itself off when the power button is pressed.
#[rustfmt::skip]
const BOOT_SECTOR: [u8; 27] = [
    0xba, 0x02, 0x06, 0xb8, 0x00, 0x01, 0xef, // let the button raise its flag, at port 0x602
    0xb2, 0x00, 0xfb,                         // the flag is at 0x600; allow the timer's ticks
    0xf4, 0xed, 0xf6, 0xc4, 0x01, 0x74, 0xf9, // look at it after each tick
    0xb2, 0x04, 0xb8, 0x00, 0x20, 0xef,       // go to sleep state S5, at 0x604
    0xfa, 0xf4, 0xeb, 0xfc,                   // halt
];

fn use_a_guest_that_heeds_the_button(host: &mut Host) {
    let mut disk = vec![0; 1 << 20];
    disk[..BOOT_SECTOR.len()].copy_from_slice(&BOOT_SECTOR);
    disk[510..512].copy_from_slice(&[0x55, 0xaa]);
    let [raw, image] = ["guest.raw", "guest.qcow2"].map(|it| host.lab.path(it));
    fs::write(&raw, disk).unwrap();
    run(&format!(
        "qemu-img convert -O qcow2 {} {}",
        raw.display(),
        image.display()
    ));
    host.set("image", "guest.qcow2");
}

/// Writes or verifies a mebibyte of one byte. `qemu-io` fails if it reads another.
fn pattern(verb: &str, target: &str, byte: u8) {
    let script = format!("{verb} -P {byte} 1M 1M");
    let mut command = std::process::Command::new("qemu-io");
    let output = command
        .args(["-c", &script, &source_of(WORKER, target)])
        .output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
}

fn refusal(node: &Subject) -> String {
    match wait(node.libvirt.check_refit(&node.claim, &node.wanted)) {
        Err(PortError::Refused { cause, .. }) => cause,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_machine_grows_and_keeps_its_domain_its_cards_and_its_data() {
    on_a_host(|mut host| {
        run("ip link add br1 up type bridge");
        plant_pool("tank");
        let before = inventory();
        use_a_guest_that_heeds_the_button(&mut host);
        host.edit(|file| {
            file["pools"][1]["extraDisks"] = json!(["1GiB"]);
            file["pools"][1]["cards"] = json!([{}, "br1"]);
        });
        host.lab.butler(UP).ok();
        let node = Subject::of(&host, WORKER);
        let (uuid, was) = (virsh(&format!("domuuid {WORKER}")), node.hardware());
        let while_on = wait(node.libvirt.refit(&node.claim, &node.wanted));
        assert!(matches!(while_on, Err(PortError::Unavailable(_))));
        wait(node.libvirt.shut_down(&node.claim)).unwrap();
        let state = virsh(&format!("domstate {WORKER} --reason"));
        assert_eq!(state, "shut off (shutdown)");
        pattern("write", "vda", 7);
        pattern("write", "sdc", 8);
        // Somebody else's, with the name and the unit that would have been the next.
        let theirs = virsh("vol-path theirs.img tank");
        virsh(&format!(
            "attach-disk {WORKER} {theirs} sdd --address scsi:0.0.1 --config; \
             desc {WORKER} --config theirs; start {WORKER}; managedsave {WORKER}"
        ));

        host.edit(|file| {
            let pool = &mut file["pools"][1];
            (pool["memory"], pool["cpu"]) = ("2GiB".into(), 3.into());
            pool["disk"] = "30GiB".into();
            pool["extraDisks"] = json!([
                {"size": "2GiB", "cache": "writethrough"},
                {"size": "3GiB", "storage": "tank"},
            ]);
            pool["cards"] = json!([{}, {"bridge": "br1", "mtu": 1400}, "br1"]);
        });
        let node = Subject::of(&host, WORKER);
        let Subject {
            libvirt,
            claim,
            wanted,
        } = &node;
        assert_eq!(node.fit().changes.len(), 8, "{:?}", node.fit());
        wait(libvirt.check_refit(claim, wanted)).unwrap();
        wait(libvirt.refit(claim, wanted)).unwrap();
        let refitted = (virsh(&format!("dumpxml {WORKER}")), inventory());
        wait(libvirt.refit(claim, wanted)).unwrap();
        assert_eq!((virsh(&format!("dumpxml {WORKER}")), inventory()), refitted);

        // A disk that was detached by hand comes back, and no blank one in its place.
        virsh(&format!("detach-disk {WORKER} sdc --config"));
        assert_eq!(node.hardware().extra_disks[0].size.mib(), 0);
        wait(libvirt.refit(claim, wanted)).unwrap();
        pattern("read", "vda", 7);
        pattern("read", "sdc", 8);

        wait(libvirt.power_on(claim)).unwrap();
        assert_eq!(node.fit(), Fit::default());
        let info = virsh(&format!("dominfo {WORKER}; desc {WORKER}"));
        for kept in [
            &uuid,
            "Used memory:    2097152 KiB",
            "CPU(s):         3",
            "theirs",
        ] {
            assert!(info.contains(kept), "{info}");
        }
        assert!(virsh(&format!("domblkinfo {WORKER} vda")).contains(&(30_u64 << 30).to_string()));
        assert!(source_of(WORKER, "sde").contains("/tank/"));
        assert_eq!(source_of(WORKER, "sdd"), theirs);
        let macs = |cards: &[butler_spec::Card]| [cards[0].mac, cards[1].mac];
        assert_eq!(macs(&node.hardware().cards), macs(&was.cards));

        // The same through `up`, killed while the machine is off.
        host.edit(|file| file["pools"][1]["memory"] = "3GiB".into());
        host.kill_at(&format!("{UP} --yes"), "define", Fault::HangBefore);
        host.lab.butler(&format!("{UP} --yes")).ok();
        let info = virsh(&format!("dominfo {WORKER}"));
        for kept in [&uuid, "running", "3145728 KiB"] {
            assert!(info.contains(kept), "{info}");
        }
        wait(libvirt.power_off(claim)).unwrap();
        pattern("read", "vda", 7);
        pattern("read", "sdc", 8);
        host.destroy(&before);
    });
}

#[test]
fn a_deaf_guest_is_switched_off_and_what_could_not_start_is_refused() {
    on_a_host(|mut host| {
        run("ip link add br1 up type bridge");
        host.lab.butler(UP).ok();
        host.edit(|file| file["timeouts"]["machine"] = "4s".into());
        let (before, file) = (virsh(&format!("dumpxml {WORKER}")), host.file.clone());
        for (key, value, said) in [
            ("memory", json!("4TiB"), "more than the host's"),
            ("cpu", json!(1000), "more than 255 cores"),
            ("cards", json!([{}, "br9"]), "has no bridge br9"),
            (
                "extraDisks",
                json!([{"size": "1GiB", "storage": "tank"}]),
                "no storage pool tank",
            ),
        ] {
            host.edit(|it| {
                *it = file.clone();
                it["pools"][1][key] = value;
            });
            let cause = refusal(&Subject::of(&host, WORKER));
            assert!(cause.contains(said), "{cause}");
        }
        assert_eq!(virsh(&format!("dumpxml {WORKER}")), before);

        host.edit(|it| {
            *it = file;
            it["pools"][1]["cards"] = json!([{}, {"bridge": "br1", "vlan": 30}]);
            it["pools"][1]["extraDisks"] = json!(vec!["1GiB"; 8]);
        });
        let mut node = Subject::of(&host, WORKER);
        wait(node.libvirt.shut_down(&node.claim)).unwrap();
        let state = virsh(&format!("domstate {WORKER} --reason"));
        assert_eq!(state, "shut off (destroyed)");

        // A libvirt that cannot start a domain with a VLAN still keeps its definition.
        wait(node.libvirt.refit(&node.claim, &node.wanted)).unwrap();
        let xml = virsh(&format!("dumpxml {WORKER}"));
        assert!(xml.contains("<tag id='30'/>"), "{xml}");
        assert_eq!(xml.matches("<controller type='scsi'").count(), 1);
        assert_eq!(node.fit(), Fit::default());

        node.wanted.cards.clear();
        wait(node.libvirt.refit(&node.claim, &node.wanted)).unwrap();
        wait(node.libvirt.power_on(&node.claim)).unwrap();
        assert_eq!(node.fit(), Fit::default());
    });
}
