//! The disk that Talos is installed on, where its name does not tell.

use serde_json::{Value, json};

use butler_spec::{Pool, Provider, Spec, Talos};
use butler_talos_config::pointer::{INSTALL_DISK, INSTALL_DISK_SELECTOR};

/// Linux names SCSI disks in the order in which they turn up, so `/dev/sda` may be an extra disk.
/// A disk that the user names stands.
pub fn needs_selector(spec: &Spec, pool: &Pool) -> bool {
    matches!(spec.provider, Provider::Nutanix(_))
        && !pool.extra_disks.is_empty()
        && spec.talos.install_disk == Talos::USUAL_DISK
        && patched(spec, pool).is_none()
}

/// The disk that the pool's patches name, or their selector, which Talos prefers.
pub fn patched(spec: &Spec, pool: &Pool) -> Option<Value> {
    let patches = spec.patches(pool);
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
