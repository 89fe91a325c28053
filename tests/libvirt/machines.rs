//! Machines with names, disks, cards and firmware of their own.

use std::fs;

use serde_json::{Value as Json, json};

use butler_manifests::hardware::Fit;
use butler_ports::Provider;

use crate::adapter::{Subject, wait};
use crate::host::{
    Fault, UP, firmware_state, inventory, on_a_host, plant_pool, run, running, source_of, virsh,
    volumes,
};

#[track_caller]
fn assert_has(domain: &str, parts: &[&str]) {
    let xml = virsh(&format!("dumpxml {domain}"));
    for part in parts {
        assert!(xml.contains(part), "{part} is not in {xml}");
    }
}

#[test]
fn each_setting_reaches_the_domain_and_nothing_outlives_it() {
    on_a_host(|mut host| {
        run("ip link add br1 up mtu 9000 type bridge");
        plant_pool("tank");
        plant_pool("fast");
        let before = inventory();
        host.edit(|file| {
            file["machines"] = json!({"tpm": true});
            file["pools"][0]["firmware"] = "uefi".into();
            file["pools"][0]["chipset"] = "i440fx".into();
            file["pools"][1] = json!({
                "name": "store", "role": "worker", "memory": "1GiB", "cpu": 1, "tpm": false,
                "extraDisks": [
                    "1GiB",
                    {"size": "2GiB", "storage": "tank", "discard": false, "cache": "writeback"},
                ],
                "nodes": [{
                    "name": "hermes",
                    "storage": "fast",
                    "cards": [
                        {"mtu": 1400},
                        {"bridge": "br1", "mtu": 9000, "mac": "02:00:00:00:00:07"},
                    ],
                }],
            });
        });
        host.kill_at(UP, "define", Fault::HangBefore);
        host.destroy(&before);
        host.lab.butler(UP).ok();
        assert_eq!(running(), ["lab-cp-1", "lab.hermes"]);

        let board = [
            "machine='pc-i440fx",
            "OVMF_CODE",
            "type='emulator' version='2.0'",
        ];
        assert_has("lab-cp-1", &board);
        assert_has(
            "lab.hermes",
            &[
                "machine='pc-q35",
                "model='virtio-scsi'",
                "<serial>butler-data-1</serial>",
                "<serial>butler-data-2</serial>",
                "<driver name='qemu' type='qcow2' cache='writeback'/>",
                "<mtu size='1400'/>",
                "<mac address='02:00:00:00:00:07'/>",
            ],
        );
        assert!(run("ip -oneline link show master br1").contains("mtu 9000"));
        for (target, pool, gib) in [("vda", "fast", 20), ("sdc", "fast", 1), ("sdd", "tank", 2)] {
            let path = source_of("lab.hermes", target);
            assert!(path.contains(&format!("/images/{pool}/")), "{path}");
            let info = run(&format!("qemu-img info -U --output json {path}"));
            let info: Json = serde_json::from_str(&info).unwrap();
            assert_eq!(info["virtual-size"], gib * (1_u64 << 30));
        }
        for ending in ["_VARS.fd", ".permall"] {
            assert!(firmware_state().iter().any(|it| it.ends_with(ending)));
        }

        let [cp, hermes] = ["lab-cp-1", "hermes"].map(|it| Subject::of(&host, it));
        for node in [&cp, &hermes] {
            assert_eq!(node.fit(), Fit::default());
            let running = node.hardware();
            assert_eq!(running.board, node.wanted.board);
            wait(node.libvirt.power_off(&node.claim)).unwrap();
            assert_eq!(node.hardware(), running);
        }
        let live = hermes.hardware();
        let storages = [&live.storage, &live.extra_disks[1].storage];
        assert_eq!(storages.map(Option::as_deref), [Some("fast"), Some("tank")]);

        // One that was detached goes with the machine too, so it is named too.
        virsh("detach-disk lab.hermes sdc --config");
        let disks = wait(hermes.libvirt.extra_disks(&hermes.claim)).unwrap();
        let sizes = Vec::from_iter(disks.iter().map(|it| it.size.map(|it| it.gib())));
        assert_eq!(sizes, [None, Some(2)]);

        // The file has forgotten their pools by then.
        host.edit(|file| _ = file["pools"].as_array_mut().unwrap().pop());
        virsh("pool-destroy tank");
        let up = format!("{UP} --yes");
        host.lab.butler(&up).exits(1, &["virsh pool-start tank"]);
        virsh("pool-start tank");
        host.lab.butler(&up).ok();
        assert_eq!(volumes(".qcow2").len(), 1);
        host.destroy(&before);
    });
}

#[test]
fn secure_boot_starts_with_no_keys_enrolled() {
    on_a_host(|mut host| {
        let before = inventory();
        host.edit(|file| {
            file["talos"] = json!({"secureBoot": true});
            file["pools"].as_array_mut().unwrap().pop();
        });
        host.lab.butler(UP).ok();
        assert_has("lab-cp-1", &["secure='yes'", "<smm state='on'", "pc-q35"]);
        let node = Subject::of(&host, "lab-cp-1");
        assert_eq!(node.hardware().board, node.wanted.board);
        let variables = fs::read(&firmware_state()[0]).unwrap();
        assert!(memchr::memmem::find(&variables, b"Microsoft").is_none());
        host.destroy(&before);
    });
}

#[test]
fn two_clusters_can_each_have_a_node_of_one_name_and_its_successor_keeps_that() {
    on_a_host(|mut host| {
        plant_pool("shared");
        host.set("pool", "shared");
        let before = inventory();
        host.edit(|file| {
            file["pools"][0]["nodes"] = json!(["hermes"]);
            file["pools"].as_array_mut().unwrap().pop();
        });
        host.lab.butler(UP).ok();
        let address = host.spec()["pools"][0]["nodes"][0]["address"].take();
        let uri = "qemu:///system".parse().unwrap();
        let survey = wait(butler_adapters::Libvirt::survey(&uri, "lab")).unwrap();
        assert_eq!(json!(survey.nodes), json!({"hermes": address}));

        let (first, disk) = (virsh("domuuid lab.hermes"), source_of("lab.hermes", "vda"));
        host.edit(|file| file["pools"][0]["chipset"] = "i440fx".into());
        host.lab.butler(&format!("{UP} --yes")).ok();
        assert_ne!(virsh("domuuid lab.hermes"), first);
        assert!(!volumes(".qcow2").contains(&disk));

        host.edit(|file| file["name"] = "den".into());
        host.lab.butler(&format!("{UP} --state-dir den")).ok();
        assert_eq!(running(), ["den.hermes", "lab.hermes"]);
        assert_eq!(volumes(".qcow2").len(), 2);
        host.lab.butler("destroy --yes --state-dir den").ok();
        assert_eq!(running(), ["lab.hermes"]);
        host.edit(|file| file["name"] = "lab".into());
        host.destroy(&before);
    });
}
