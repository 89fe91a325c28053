//! Making a VM, with its tags if the account may set them.

use std::sync::atomic::Ordering;

use serde::de::IgnoredAny;

use super::api::Request;
use super::config::Config;
use super::{Proxmox, machine, mark, task};
use crate::mentions;
use butler_model::Claim;
use butler_ports::{MachineOrder, PortError, Result};

impl Proxmox {
    /// Proxmox itself refuses a VMID that is taken, with no gap between check and act.
    pub(super) async fn make(&self, claim: &Claim, order: &MachineOrder) -> Result<()> {
        let volume = self.images.volume_id(&order.image, &claim.cluster);
        let config =
            machine::new_config(&self.settings, claim, order, (self.images.kind, &volume))?;
        let request = || {
            Request::post(&["nodes", &claim.placement.host, "qemu"])
                .with("vmid", &claim.placement.id)
                .with_all(config.changes_from(&Config::default()))
        };
        if let Some(pool) = &self.settings.pool {
            // Proxmox checks the right to tag a VM before that is in the pool which grants it.
            task::perform(&self.api, request().with("pool", pool)).await?;
            if let Err(error) = self.tag(claim).await {
                tracing::debug!(%error, "the VM stays without tags");
            }
            return Ok(());
        }
        if self.may_tag.load(Ordering::Relaxed) {
            match task::perform(&self.api, request().with("tags", mark::tags(claim))).await {
                Err(error) if forbids_tags(&error) => self.may_tag.store(false, Ordering::Relaxed),
                outcome => return outcome,
            }
        }
        task::perform(&self.api, request()).await
    }

    async fn tag(&self, claim: &Claim) -> Result<IgnoredAny> {
        let request = self.existing(claim).await?.change(Request::put, "config");
        self.api.call(request.with("tags", mark::tags(claim))).await
    }
}

/// A datacenter can keep new tags for its admins, with `user-tag-access`.
fn forbids_tags(error: &PortError) -> bool {
    matches!(error, PortError::Refused { cause, .. } if mentions(cause, &["for modifying tag"]))
}
