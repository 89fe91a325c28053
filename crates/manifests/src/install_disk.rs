//! The disk that Talos is installed on, where its name does not tell.

use serde_json::{Value, json};

use butler_spec::{Node, Spec};
use butler_talos_config::pointer::{INSTALL_DISK, INSTALL_DISK_SELECTOR};

/// Linux names SCSI disks in the order in which they turn up, so `/dev/sda` may be an extra disk.
/// A disk that the user names stands.
pub fn needs_selector(spec: &Spec, node: &Node<'_>) -> bool {
    spec.abilities().mixes_disks
        && !node.profile().machine.extra_disks.is_empty()
        && spec.install_disk(node) == spec.abilities().install_disk
        && patched(spec, node).is_none()
}

/// The disk that the node's patches name, or their selector, which Talos prefers.
pub fn patched(spec: &Spec, node: &Node<'_>) -> Option<Value> {
    let patches = spec.patches(node);
    (patches.setting(INSTALL_DISK_SELECTOR)).or_else(|| patches.setting(INSTALL_DISK))
}

/// In Talos 1.14's layout talosctl compares a disk's name with its device, which a link is not.
pub fn by_link(disk: &str) -> Option<Value> {
    (disk.starts_with("/dev/disk/")).then(|| json!({"machine": {"install": {"disk": disk}}}))
}

/// The disk at SCSI index 0, which the machine boots from. A bus path ends in
/// `host:channel:target:lun`, and Talos' selector leaves CD-ROMs out.
pub fn selector() -> Value {
    json!({"machine": {"install": {"diskSelector": {"busPath": "*:0:0:0"}}}})
}
