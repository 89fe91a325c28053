//! What `plan` says of a host that is not ready, and who may use one that is.

use std::fs::{self, File};
use std::path::Path;

use serde_json::{Value as Json, json};

use crate::host::{Host, UP, inventory, on_a_host, plant_pool, run, running, virsh};
use crate::lab::{Outcome, tool};

/// Runs butler as `nobody`, with a home that QEMU's user cannot enter.
fn as_a_user(host: &Host, groups: &str, arguments: &str) -> Outcome {
    let user = format!("--reuid nobody --regid nogroup {groups} /run/bin/butler {arguments}");
    let mut command = host.lab.command(Path::new("/usr/bin/setpriv"), &user);
    command.env("PATH", "/run/bin:/usr/bin");
    command.env("HOME", host.lab.path(""));
    host.lab.start(command).finish()
}

#[test]
fn a_user_needs_the_libvirt_group_and_nothing_more() {
    on_a_host(|host| {
        // Where the programs lie, only root may be able to go.
        fs::create_dir("/run/bin").unwrap();
        for (name, program) in [("butler", crate::binary()), ("talosctl", tool("talosctl"))] {
            let path = format!("/run/bin/{name}");
            File::create(&path).unwrap();
            run(&format!("mount --bind {} {path}", program.display()));
        }
        let home = host.lab.path("");
        run(&format!("chown -hR nobody {}", home.display()));
        run(&format!("chmod 700 {}", home.display()));
        let before = inventory();

        let said = ["Permission denied", "sudo usermod -aG libvirt $USER"];
        as_a_user(&host, "--clear-groups", UP).exits(1, &said);
        as_a_user(&host, "--groups libvirt", UP).ok();
        assert_eq!(running().len(), 2);
        as_a_user(&host, "--groups libvirt", "destroy --yes").ok();
        assert_eq!(inventory(), before);
    });
}

#[test]
fn plan_says_what_is_missing_and_how_to_get_it() {
    on_a_host(|mut host| {
        host.set("emulate", Json::Null);
        assert!(host.lab.butler("plan").ok().contains("the host has no KVM"));

        host.use_a_bridge_and_a_pool();
        virsh("pool-destroy shared");
        host.set("emulate", false);
        host.set("bridge", "br1");
        host.set("image", "butler.yaml");
        host.edit(|file| file["pools"][1]["memory"] = "4TiB".into());
        let said = [
            "under KVM, and the host has none",
            "virsh pool-start shared",
            "has no bridge br1",
            "butler.yaml is not an ISO image",
            "lower the pools' `memory`",
        ];
        host.lab.butler("plan").exits(1, &said);

        host.daemon.stop();
        let said = ["sudo systemctl enable --now libvirtd"];
        host.lab.butler("plan").exits(1, &said);

        fs::remove_file(host.lab.path("bin/virsh")).unwrap();
        host.lab.set_env("PATH", host.lab.path("bin"));
        let said = ["virsh", "sudo apt install libvirt-daemon-system"];
        host.lab.butler("plan").exits(1, &said);
        host.lab.butler("validate").ok();
        host.lab.butler("render out").ok();
    });
}

#[test]
fn plan_says_what_a_richer_machine_lacks() {
    on_a_host(|mut host| {
        run("mount -t tmpfs tmpfs /usr/share/qemu/firmware");
        File::create("/run/nothing").unwrap();
        run("mount --bind /run/nothing /usr/bin/swtpm");
        host.daemon.restart();
        host.edit(|file| {
            file["pools"][1] = json!({
                "name": "worker", "role": "worker", "memory": "1GiB",
                "firmware": "uefi", "tpm": true,
                "extraDisks": [{"size": "1GiB", "storage": "tank"}],
                "cards": [{}, {"bridge": "br1", "mtu": 9000}],
            });
        });
        let said = [
            "lacks OVMF for UEFI, and swtpm",
            "sudo apt install ovmf swtpm swtpm-tools",
            "virsh pool-define-as tank",
            "ip link add br1 up type bridge",
        ];
        host.lab.butler("plan").exits(1, &said);

        run("umount /usr/share/qemu/firmware /usr/bin/swtpm");
        plant_pool("tank");
        run("ip link add br1 up type bridge");
        let plan = host.lab.butler("plan").ok();
        assert!(plan.contains("ip link set br1 mtu 9000"), "{plan}");

        host.edit(|file| file["pools"][1]["cards"][1]["vlan"] = 30.into());
        let version = run("/usr/bin/virsh --version");
        let said = match version.split('.').next().unwrap().parse().unwrap() {
            ..11_u32 => ["cannot put a card on VLAN 30 of br1", "type vlan id 30"],
            11.. => ["does not filter VLANs", "vlan_filtering 1"],
        };
        host.lab.butler("plan").exits(1, &said);
    });
}
