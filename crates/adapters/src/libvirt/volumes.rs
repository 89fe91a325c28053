//! The volumes that butler makes for one machine, which are known by their names.

use std::collections::BTreeMap;

use super::domain::Domain;
use super::pool::Pool;
use super::{Libvirt, storage};
use butler_model::Claim;
use butler_ports::{ExtraDisk, Result};

const DATA: &str = "data-";

pub struct Volumes {
    /// A successor has its predecessor's name, and never its placement.
    stem: String,
}

impl Volumes {
    pub fn of(claim: &Claim) -> Self {
        let prefix = storage::prefix(claim.cluster.id);
        Self {
            stem: format!("{prefix}{}-{}.", claim.node, claim.placement.id),
        }
    }

    pub fn boot(&self) -> String {
        format!("{}qcow2", self.stem)
    }

    pub fn seed(&self) -> String {
        format!("{}cidata.iso", self.stem)
    }

    /// Of the `index`th data disk, from 0.
    pub fn data(&self, index: usize) -> String {
        format!("{}{DATA}{}.qcow2", self.stem, index + 1)
    }

    pub fn include(&self, name: &str) -> bool {
        name == self.boot() || name == self.seed() || self.is_data(name)
    }

    fn is_data(&self, name: &str) -> bool {
        let number = || {
            let rest = name.strip_prefix(&self.stem)?.strip_prefix(DATA)?;
            rest.strip_suffix(".qcow2")?.parse::<u8>().ok()
        };
        number().is_some()
    }
}

impl Libvirt {
    /// Those that the domain has, and those that somebody has detached from it.
    pub(super) async fn data_volumes(&self, claim: &Claim) -> Result<Vec<ExtraDisk>> {
        let Some(domain) = self.ours(claim).await? else {
            return Ok(Vec::new());
        };
        let (volumes, mut sizes) = (Volumes::of(claim), BTreeMap::new());
        for pool in (Pool::all(&self.virsh).await?.iter()).filter(|it| it.is_usable()) {
            let names = pool.volumes().await?.into_iter();
            sizes.extend(names.map(|it| (it, None)));
        }
        // A domain that has lost a disk's file cannot be measured, and can still be deleted.
        let domain = Domain::measure(&self.virsh, claim).await.unwrap_or(domain);
        for disk in domain.disks() {
            let size = Some(disk.size).filter(|it| it.mib() > 0);
            sizes.insert(disk.volume().to_owned(), size);
        }
        let data = sizes.into_iter().filter(|(name, _)| volumes.is_data(name));
        Ok(data.map(|(id, size)| ExtraDisk { id, size }).collect())
    }
}
