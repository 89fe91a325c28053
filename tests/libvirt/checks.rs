//! What `plan` says of a host that is not ready, and who may use one that is.

use std::fs::{self, File};
use std::path::Path;

use serde_json::Value as Json;

use crate::host::{Host, UP, inventory, on_a_host, run, running, virsh};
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
