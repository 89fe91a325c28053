//! The few files of a node that tell something about it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tonic::Status;

use super::node::Node;
use butler_talos_api::machine::{FileInfo, ListRequest, ReadRequest};

/// Go's mode bit for a directory.
const DIRECTORY: u32 = 1 << 31;

/// Every path, with its contents unless it is a directory.
#[derive(Default)]
struct Tree(BTreeMap<PathBuf, Option<String>>);

pub fn read(node: &Node, request: &ReadRequest) -> Result<String, Status> {
    let path = &request.path;
    match Tree::of(node).0.remove(Path::new(path)) {
        Some(Some(contents)) => Ok(contents),
        Some(None) => Err(Status::unknown("path must be a regular file")),
        None => Err(Status::not_found(format!(
            "stat {path}: no such file or directory"
        ))),
    }
}

pub fn list(node: &Node, request: &ListRequest) -> Result<Vec<FileInfo>, Status> {
    let root = Path::new("/").join(request.root.trim_end_matches('/'));
    let Tree(tree) = Tree::of(node);
    if !tree.contains_key(&root) {
        let cause = format!("lstat {}: no such file or directory", root.display());
        return Err(Status::unknown(cause));
    }
    let entry = |(path, contents): (&PathBuf, &Option<String>)| {
        let below = path.strip_prefix(&root).ok()?;
        let relative = match (below.components().count(), contents) {
            (0, None) => Path::new("."),
            (0, Some(_)) => path.file_name()?.as_ref(),
            (2.., _) if !request.recurse => return None,
            _ => below,
        };
        Some(FileInfo {
            name: path.display().to_string(),
            relative_name: relative.display().to_string(),
            size: contents
                .as_ref()
                .and_then(|it| it.len().try_into().ok())
                .unwrap_or_default(),
            mode: if contents.is_some() {
                0o600
            } else {
                DIRECTORY | 0o700
            },
            is_dir: contents.is_none(),
            ..Default::default()
        })
    };
    Ok(tree.iter().filter_map(entry).collect())
}

impl Tree {
    fn of(node: &Node) -> Self {
        let machine = node.machine;
        let mut tree = Self::default();
        tree.file(
            "/proc/sys/kernel/random/boot_id",
            format!("{}\n", node.post.boot),
        );
        tree.file(
            "/proc/sys/kernel/hostname",
            format!("{}\n", machine.hostname()),
        );
        if let Some(boot) = machine.boot() {
            tree.file("/proc/cmdline", boot.image.command_line() + "\n");
        }
        tree.file("/proc/net/fib_trie", fib_trie(node));
        let mut mounts = String::from("/dev/loop0 / squashfs ro,relatime 0 0\n");
        tree.directory("/var");
        // Until EPHEMERAL is mounted, /var looks empty whatever the disk holds.
        if let Some(disk) = machine.system_disk().filter(|_| machine.is_warm()) {
            mounts += &format!("{disk}6 /var xfs rw,relatime 0 0\n");
            tree.mount_ephemeral(node);
        }
        tree.file("/proc/self/mounts", mounts.clone());
        tree.file("/proc/mounts", mounts);
        tree
    }

    fn mount_ephemeral(&mut self, node: &Node) {
        let data = node.machine.data();
        self.directory("/var/log");
        self.directory("/var/lib/containerd");
        if node.is_control_plane() {
            self.directory("/var/lib/etcd");
        }
        if data.etcd.is_some() {
            self.file("/var/lib/etcd/member/snap/db", "");
            self.directory("/var/lib/etcd/member/wal");
        }
        // A kubelet signs its own serving certificate as it starts, before it has joined anything.
        if node.machine.can_serve() || data.kubelet {
            self.file("/var/lib/kubelet/pki/kubelet.crt", "");
            self.file("/var/lib/kubelet/pki/kubelet.key", "");
        }
        if data.kubelet {
            self.file("/var/lib/kubelet/pki/kubelet-client-current.pem", "");
        }
    }

    fn directory(&mut self, path: impl AsRef<Path>) {
        self.0.extend(
            path.as_ref()
                .ancestors()
                .map(|directory| (directory.into(), None)),
        );
    }

    fn file(&mut self, path: &str, contents: impl Into<String>) {
        self.directory(path);
        self.0.insert(path.into(), Some(contents.into()));
    }
}

fn fib_trie(node: &Node) -> String {
    let leaves: String = (node.addresses().iter())
        .map(|(_, address)| format!("     |-- {}\n        /32 host LOCAL\n", address.addr()))
        .collect();
    ["Main", "Local"]
        .map(|table| format!("{table}:\n  +-- 0.0.0.0/0 3 0 5\n{leaves}"))
        .concat()
}
