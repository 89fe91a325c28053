//! A lab on a libvirt host, and what that host holds.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::{Value as Json, json};

use crate::daemon::{Daemon, isolated};
use crate::lab::{Lab, eventually};

/// The guests boot nothing, so this is as far as a cluster gets.
pub const UP: &str = "up --until provisioned";

const IMAGES: &str = "/var/lib/libvirt/images";

pub fn on_a_host(test: impl FnOnce(Host)) {
    isolated(|daemon| test(Host::new(daemon)));
}

/// What virsh.sh does to one command.
#[derive(Clone, Copy)]
pub enum Fault {
    NoConnection,
    LostReply,
    HangBefore,
    HangAfter,
}

pub struct Host {
    pub daemon: Daemon,
    pub lab: Lab,
    pub file: Json,
}

impl Host {
    fn new(daemon: Daemon) -> Self {
        let mut lab = Lab::new("");
        for (name, script) in [
            ("bin/virsh", include_str!("virsh.sh")),
            ("bin/ssh", include_str!("ssh.sh")),
        ] {
            lab.write(name, script);
            fs::set_permissions(lab.path(name), Permissions::from_mode(0o755)).unwrap();
        }
        let talosctl = lab.path("bin/talosctl");
        std::os::unix::fs::symlink(crate::lab::tool("talosctl"), talosctl).unwrap();
        lab.set_env(
            "PATH",
            format!("{}:/usr/bin:/bin", lab.path("bin").display()),
        );
        lab.set_env("BUTLER_CACHE_DIR", lab.path("cache"));
        fs::write(lab.path("talos.iso"), iso("talos")).unwrap();
        let file = json!({
            "name": "lab",
            "provider": {"libvirt": {"emulate": true, "image": "talos.iso"}},
            "network": {"cni": "flannel"},
            "pools": [
                {"name": "cp", "role": "control-plane", "memory": "2GiB"},
                {"name": "worker", "role": "worker", "memory": "1GiB"},
            ],
            "timeouts": {"settle": "1s", "machine": "3m"},
        });
        let mut host = Self { daemon, lab, file };
        host.edit(|_| {});
        host
    }

    pub fn edit(&mut self, edit: impl FnOnce(&mut Json)) {
        edit(&mut self.file);
        self.lab.write("butler.yaml", &format!("{:#}", self.file));
    }

    /// Sets a key of the provider's block, or with `null` removes it.
    pub fn set(&mut self, key: &str, value: impl Into<Json>) {
        self.edit(|file| file["provider"]["libvirt"][key] = value.into());
    }

    /// The spec, with what the cluster has recorded.
    pub fn spec(&self) -> Json {
        self.lab.butler("validate -o json --show-secrets").json()
    }

    pub fn subnet(&self) -> String {
        self.spec()["network"]["subnet"].as_str().unwrap().into()
    }

    pub fn plan_fault(&self, command: &str, fault: Fault) {
        let word = match fault {
            Fault::NoConnection => "no-connection",
            Fault::LostReply => "lost-reply",
            Fault::HangBefore => "hang-before",
            Fault::HangAfter => "hang-after",
        };
        self.lab.write(format!("bin/faults/{command}"), word);
    }

    #[track_caller]
    pub fn assert_faults_fired(&self) {
        assert_eq!(files_in(&self.lab.path("bin/faults")), [""; 0]);
    }

    /// Runs butler until virsh hangs at `command`, and kills it there.
    pub fn kill_at(&self, arguments: &str, command: &str, fault: Fault) {
        self.plan_fault(command, fault);
        let butler = self.lab.spawn(arguments);
        eventually(|| fs::remove_file(self.lab.path("bin/hanging")).is_ok());
        butler.kill();
    }

    /// The commands that butler gives virsh during `work`, apart from those that only read.
    pub fn changes_during(&self, work: impl FnOnce()) -> Vec<String> {
        const READS: [&str; 8] = [
            "list",
            "version",
            "dumpxml",
            "domstate",
            "capabilities",
            "uri",
            "hostname",
            "nodememstats",
        ];
        self.lab.write("bin/calls", "");
        work();
        let calls = self.lab.read("bin/calls");
        let is_change = |call: &&str| !READS.iter().any(|it| call.ends_with(it));
        calls.lines().filter(is_change).map(str::to_owned).collect()
    }

    /// Destroys the cluster, after which the host must hold exactly `left`.
    #[track_caller]
    pub fn destroy(&self, left: &BTreeSet<String>) {
        self.lab.butler("destroy --yes").ok();
        assert_eq!(&inventory(), left);
        assert_eq!(self.lab.phase(), "empty");
    }

    /// Defines somebody else's domain.
    pub fn plant(&self, name: &str, devices: &str) {
        self.define(
            "define",
            &format!(
                "<domain type='qemu'><name>{name}</name><memory unit='MiB'>32</memory>\
                 <os><type arch='x86_64'>hvm</type></os><devices>{devices}</devices></domain>"
            ),
        );
    }

    /// Defines somebody else's network, and leaves it stopped.
    pub fn plant_network(&self, name: &str, subnet: &str) {
        let gateway = subnet.replace(".0/24", ".1");
        self.define(
            "net-define",
            &format!(
                "<network><name>{name}</name><forward mode='nat'/>\
                 <ip address='{gateway}' netmask='255.255.255.0'/></network>"
            ),
        );
    }

    /// Adds the bridge br0, with 192.0.2.0/24, and the pool `shared`, and names both in the file.
    pub fn use_a_bridge_and_a_pool(&mut self) {
        run("ip link add br0 up type bridge");
        run("ip address add 192.0.2.1/24 dev br0");
        plant_pool("shared");
        self.set("bridge", "br0");
        self.set("pool", "shared");
        self.edit(|file| file["network"]["vip"] = "192.0.2.10".into());
    }

    pub fn define(&self, command: &str, xml: &str) {
        self.lab.write("object.xml", xml);
        virsh(&format!(
            "{command} {}",
            self.lab.path("object.xml").display()
        ));
    }
}

/// Starts somebody else's pool, with a volume of theirs.
pub fn plant_pool(name: &str) {
    virsh(&format!(
        "pool-define-as {name} dir --target {IMAGES}/{name}; pool-start {name} --build; \
         vol-create-as {name} theirs.img 1M"
    ));
}

/// Enough of an ISO image to pass for one.
pub fn iso(content: &str) -> Vec<u8> {
    let mut iso = [&[0; 0x8000][..], b"\x01CD001", content.as_bytes()].concat();
    iso.resize(1 << 20, 0);
    iso
}

#[track_caller]
pub fn virsh(commands: &str) -> String {
    output(Command::new("/usr/bin/virsh").args(["-q", "-c", "qemu:///system", commands]))
}

/// Runs a program, whose arguments are split at spaces.
#[track_caller]
pub fn run(line: &str) -> String {
    let mut words = line.split(' ');
    output(Command::new(words.next().unwrap()).args(words))
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// The lines that a `list` command prints, sorted.
pub fn listed(command: &str) -> Vec<String> {
    let mut lines = Vec::from_iter(virsh(command).lines().map(|it| it.trim().to_owned()));
    lines.sort();
    lines
}

pub fn running() -> Vec<String> {
    listed("list --name")
}

/// The path of the file in one of a domain's drives.
#[track_caller]
pub fn source_of(domain: &str, target: &str) -> String {
    let rows = listed(&format!("domblklist {domain}"));
    let mut rows = rows.iter().filter_map(|row| row.split_once(' '));
    rows.find(|(it, _)| *it == target).unwrap().1.trim().into()
}

/// The paths of the volumes whose names end so, from the file system.
pub fn volumes(ending: &str) -> Vec<String> {
    let mut paths = files_in(Path::new(IMAGES));
    paths.retain(|it| it.ends_with(ending));
    paths
}

/// The paths of the domains' NVRAM, and of what their TPMs keep.
pub fn firmware_state() -> Vec<String> {
    let folders = ["/var/lib/libvirt/qemu/nvram", "/var/lib/libvirt/swtpm"];
    folders.map(|it| files_in(Path::new(it))).concat()
}

/// Everything that a cluster could leave behind, each with its state.
pub fn inventory() -> BTreeSet<String> {
    let objects = ["list", "net-list", "pool-list"].map(|it| listed(&format!("{it} --all")));
    let links = run("ip -oneline link");
    let links = links.lines().filter_map(|it| it.split(": ").nth(1));
    let words = |row: String| Vec::from_iter(row.split_whitespace()).join(" ");
    (objects.into_iter().flatten().map(words))
        .chain(links.map(str::to_owned))
        .chain(volumes(""))
        .chain(firmware_state())
        .collect()
}

/// Folders too, and all that is in them.
fn files_in(folder: &Path) -> Vec<String> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry.unwrap().path();
        paths.extend(files_in(&path));
        paths.push(path.display().to_string());
    }
    paths.sort();
    paths
}
