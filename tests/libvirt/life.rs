//! A cluster's network, storage and machines over time.

use std::fs;

use serde_json::json;

use crate::host::{Fault, Host, UP, inventory, listed, on_a_host, run, running, virsh, volumes};

/// The address that the network's DHCP server has for the domain's card.
fn reserved_for(domain: &str) -> String {
    let card = virsh(&format!("domiflist {domain}"));
    let card = Vec::from_iter(card.split_whitespace());
    let reservations = format!("/var/lib/libvirt/dnsmasq/{}.hostsfile", card[2]);
    let reservations = fs::read_to_string(reservations).unwrap();
    let mut entries = reservations.lines().filter_map(|it| it.split_once(','));
    entries.find(|(mac, _)| *mac == card[4]).unwrap().1.into()
}

/// Leaves what a reboot does: definitions, and nothing running.
fn reboot(host: &mut Host) {
    for domain in running() {
        virsh(&format!("destroy {domain}"));
    }
    virsh("net-destroy butler-lab; pool-destroy butler-lab");
    host.daemon.restart();
}

#[test]
fn the_file_of_init_gives_machines_that_come_back_after_a_reboot() {
    on_a_host(|mut host| {
        host.plant_network("default", "192.168.122.0/24");
        let before = inventory();
        fs::remove_file(host.lab.path("butler.yaml")).unwrap();
        host.lab.butler("init --provider libvirt").ok();
        let settings = "{libvirt: {emulate: true, image: talos.iso}}";
        let file = host.lab.read("butler.yaml");
        let file = file.replace("provider: libvirt", &format!("provider: {settings}"));
        host.lab.write("butler.yaml", &file);
        assert_eq!(
            host.changes_during(|| _ = host.lab.butler("plan").ok()),
            [""; 0]
        );
        host.lab.butler(UP).exits(0, &["emulated"]);

        let spec = host.spec();
        assert_eq!(reserved_for("lab-cp-1"), spec["pools"][0]["addresses"][0]);
        assert_eq!(
            reserved_for("lab-worker-1"),
            spec["pools"][1]["addresses"][0]
        );
        assert!(run("ip route").contains(&host.subnet()));
        let domain = virsh("dumpxml lab-cp-1");
        for unwanted in ["<graphics", "type='tcp'", "type='volume'", "type='kvm'"] {
            assert!(!domain.contains(unwanted), "{domain}");
        }
        for wanted in ["clearcpuid=cx16", "<tb-cache", "name='aes'"] {
            assert!(domain.contains(wanted), "{domain}");
        }

        host.lab.butler("render out").ok();
        let config = |node| host.lab.read(format!("out/talos/{node}.yaml"));
        assert!(config("lab-cp-1").contains("leader-elect-lease-duration: 60s"));
        for node in ["lab-cp-1", "lab-worker-1"] {
            assert!(config(node).contains("fs/cgroup/podruntime/cpu.weight"));
        }
        let kube_vip = host.lab.read("out/network/kube-vip.yaml");
        let (_, lease) = kube_vip.split_once("vip_leaseduration").unwrap();
        assert!(lease.lines().nth(1).unwrap().contains("60"), "{lease}");
        assert!(config("lab-worker-1").contains("disk: /dev/vda"));

        virsh("suspend lab-worker-1");
        let changes = host.changes_during(|| _ = host.lab.butler(UP).ok());
        assert_eq!(changes, ["resume"]);

        let built = (listed("list --uuid"), volumes(""));
        reboot(&mut host);
        host.lab.butler("plan").ok();
        host.lab.butler(UP).ok();
        assert_eq!((listed("list --uuid"), volumes("")), built);
        assert_eq!(host.spec(), spec);

        reboot(&mut host);
        host.destroy(&before);
    });
}

#[test]
fn a_subnet_is_taken_once_and_nodes_keep_their_addresses() {
    on_a_host(|mut host| {
        // In a table of its own, as a VPN has it.
        let routed = host.subnet();
        run(&format!("ip route add {routed} dev lo table 52"));
        host.kill_at(UP, "net-define", Fault::HangBefore);
        let lost = host.subnet();
        host.plant_network("quicker", &lost);
        host.lab.butler(UP).ok();
        assert!(routed != lost && ![routed, lost].contains(&host.subnet()));

        run("ip route flush table 52");
        let (subnet, worker) = (host.subnet(), reserved_for("lab-worker-1"));
        let extra = json!({"name": "extra", "role": "worker", "memory": "1GiB"});
        host.edit(|file| file["pools"].as_array_mut().unwrap().insert(0, extra));
        host.lab.butler(UP).ok();
        assert_eq!(running(), ["lab-cp-1", "lab-extra-1", "lab-worker-1"]);
        assert_eq!(host.subnet(), subnet);
        assert_eq!(host.spec()["pools"][2]["addresses"], json!([worker]));
        assert_ne!(reserved_for("lab-extra-1"), worker);

        host.edit(|file| _ = file["pools"].as_array_mut().unwrap().remove(0));
        host.lab.butler(&format!("{UP} --yes")).ok();
        assert_eq!((running().len(), volumes(".qcow2").len()), (2, 2));

        let before = inventory();
        host.edit(|file| {
            file["name"] = "second".into();
            file["network"]["subnet"] = subnet.as_str().into();
        });
        let second = format!("{UP} --state-dir second");
        let said = ["overlaps libvirt's network butler-lab"];
        host.lab.butler(&second).exits(1, &said);
        host.edit(|file| _ = file["network"]["subnet"].take());
        host.lab.butler(&second).ok();
        assert_eq!(running().len(), 4);
        host.lab.butler("destroy --yes --state-dir second").ok();
        assert_eq!(inventory(), before);
    });
}

#[test]
fn a_named_bridge_and_pool_are_used_and_left_as_they_were() {
    on_a_host(|mut host| {
        host.use_a_bridge_and_a_pool();
        host.edit(|file| {
            file["network"]["subnet"] = "192.0.2.0/24".into();
            file["network"]["gateway"] = "192.0.2.1".into();
            file["pools"][0]["addresses"] = json!(["192.0.2.11"]);
        });
        let before = inventory();
        host.kill_at(UP, "define", Fault::HangBefore);
        host.destroy(&before);

        host.lab.butler(UP).ok();
        assert_eq!(run("ip -oneline link show master br0").lines().count(), 2);
        assert_eq!(listed("net-list --all"), [""; 0]);
        assert_eq!(listed("pool-list --all --name"), ["shared"]);
        let seeds = volumes(".cidata.iso");
        assert_eq!(seeds.len(), 1);
        assert!(virsh("domblklist lab-cp-1").contains(&seeds[0]));
        assert_eq!(
            run(&format!("blkid -p -s LABEL -o value {}", seeds[0])),
            "CIDATA"
        );
        let config = run(&format!("bsdtar -xOf {} NETWORK-CONFIG", seeds[0]));
        let config: serde_json::Value = serde_json::from_str(&config).unwrap();
        assert_eq!(
            config["ethernets"]["eth0"]["addresses"],
            json!(["192.0.2.11/24"])
        );
        assert_eq!(config["ethernets"]["eth0"]["gateway4"], "192.0.2.1");

        host.set("pool", "other");
        host.lab
            .butler(UP)
            .exits(2, &["provider.libvirt.pool was shared"]);
        host.lab.butler("rollback --to provisioned --yes").ok();
        host.destroy(&before);
    });
}

#[test]
fn over_ssh_only_a_network_that_this_computer_reaches_will_do() {
    on_a_host(|mut host| {
        host.set("uri", "qemu+ssh://ops@hypervisor.test/system");
        let said = ["cannot reach a NAT network on hypervisor.test"];
        host.lab.butler("plan").exits(1, &said);

        host.use_a_bridge_and_a_pool();
        host.edit(|file| file["network"]["vip"] = "198.51.100.10".into());
        host.lab
            .butler("plan")
            .exits(1, &["no route to 198.51.100.10"]);

        host.edit(|file| file["network"]["vip"] = "192.0.2.10".into());
        let before = inventory();
        host.lab.butler(UP).ok();
        assert_eq!(running().len(), 2);
        host.destroy(&before);
        let logins = host.lab.read("bin/logins");
        let is_unattended = |it: &str| it.contains("-l ops") && it.contains("BatchMode=yes");
        assert!(logins.lines().all(is_unattended), "{logins}");
    });
}
