//! The disk that Talos is installed on, where its name does not tell.

use serde_json::{Value, json};

use super::patches;
use butler_spec::{Pool, Provider, Spec, Talos};

/// Linux names SCSI disks in the order in which they turn up, so `/dev/sda` may be an extra disk.
/// A disk that the user names stands.
pub fn needs_selector(spec: &Spec, pool: &Pool) -> bool {
    let chosen = ["/machine/install/disk", "/machine/install/diskSelector"];
    matches!(spec.provider, Provider::Nutanix(_))
        && !pool.extra_disks.is_empty()
        && spec.talos.install_disk == Talos::USUAL_DISK
        && (chosen.iter()).all(|it| patches::setting(spec, pool, it).is_none())
}

/// The disk at SCSI index 0, which the machine boots from. A bus path ends in
/// `host:channel:target:lun`, and Talos' selector leaves CD-ROMs out.
pub fn selector() -> Value {
    json!({"machine": {"install": {"diskSelector": {"busPath": "*:0:0:0"}}}})
}
