//! The mark that proves a VM ours.
//!
//! A clone copies tags and notes but gets a new SMBIOS UUID, and a restored backup keeps all three
//! but gets another VMID. So the mark counts only together with both.

use uuid::Uuid;

use super::config::Config;
use crate::claim_line;
use butler_model::Claim;

/// What marks a new VM, but for its [`tags`].
pub fn write(config: &mut Config, claim: &Claim) {
    config.set("description", claim_line::notes(claim));
    config.set("smbios1", format!("uuid={}", claim.uuid));
}

/// Not every account may set them, and the mark holds without.
pub fn tags(claim: &Claim) -> String {
    format!("{};{}", name_tag(&claim.cluster.name), id_tag(claim))
}

pub fn name_tag(cluster: &str) -> String {
    format!("butler-{cluster}")
}

fn id_tag(claim: &Claim) -> String {
    format!("butler.{}", claim.cluster.id)
}

pub fn has_tag(tags: &str, wanted: &str) -> bool {
    tags.split([';', ',', ' '])
        .any(|tag| tag.eq_ignore_ascii_case(wanted))
}

impl Config {
    /// Whether the VM at `claim`'s VMID is the one made for it. Either the notes or the tag will
    /// do, so that editing one does not cost a cluster its node.
    pub fn carries(&self, claim: &Claim) -> bool {
        let in_cluster = match claim_line::find(self.text("description")) {
            Some(noted) => noted.cluster.id == claim.cluster.id && noted.uuid == claim.uuid,
            None => has_tag(self.text("tags"), &id_tag(claim)),
        };
        in_cluster && self.uuid() == Some(claim.uuid)
    }

    /// The claim that this very VM was made for, by any butler.
    pub fn own_claim(&self, vmid: &str) -> Option<Claim> {
        claim_line::find(self.text("description"))
            .filter(|claim| claim.placement.id == vmid && self.carries(claim))
    }

    /// Proxmox writes a lock first and everything else when the VM is ready.
    pub fn is_stub(&self) -> bool {
        self.get("lock").is_some() && self.uuid().is_none()
    }

    fn uuid(&self) -> Option<Uuid> {
        self.properties("smbios1")?.get("uuid")?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{claim, marked_config};
    use super::*;

    fn edited(changes: &[(&str, &str)]) -> Config {
        let mut config = marked_config(&claim());
        for &(key, value) in changes {
            config[key] = value.into();
        }
        serde_json::from_value(config).unwrap()
    }

    #[test]
    fn the_whole_claim_can_be_read_back() {
        assert_eq!(edited(&[]).own_claim("800"), Some(claim()));
    }

    #[test]
    fn a_clone_or_a_restored_copy_is_not_ours() {
        let clone = edited(&[("smbios1", "uuid=00000000-0000-0000-0000-000000000009")]);
        assert!(!clone.carries(&claim()));
        assert_eq!(clone.own_claim("800"), None);
        assert_eq!(edited(&[]).own_claim("801"), None);
    }

    #[test]
    fn losing_the_notes_or_the_tags_is_survived_but_not_both() {
        assert!(edited(&[("description", "my notes")]).carries(&claim()));
        assert!(edited(&[("tags", "prod")]).carries(&claim()));
        assert!(!edited(&[("description", ""), ("tags", "butler-lab")]).carries(&claim()));
    }

    #[test]
    fn a_namesake_cluster_is_not_ours() {
        let mut namesake = claim();
        namesake.cluster.id = Uuid::from_u128(99);
        assert!(!edited(&[]).carries(&namesake));
    }
}
