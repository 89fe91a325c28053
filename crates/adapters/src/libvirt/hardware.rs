//! A domain's hardware, in the file's terms.

use super::domain::{Disk, Domain};
use super::pool::Pool;
use super::{Libvirt, own_name};
use butler_model::Claim;
use butler_ports::Result;
use butler_spec::{DataDisk, Machine};

impl Libvirt {
    pub(super) async fn read_hardware(&self, claim: &Claim) -> Result<Machine> {
        let domain = Domain::measure(&self.virsh, claim).await?;
        let mut machine = Machine {
            cpu: domain.cores(),
            memory: domain.memory(),
            host: Some(self.virsh.host().to_owned()),
            cards: domain.cards(&own_name(&claim.cluster.name)),
            board: domain.board(),
            ..Machine::default()
        };
        if let Some(disk) = domain.boot_disk() {
            (machine.disk, machine.storage) = (disk.size, self.pool_of(disk).await?);
        }
        let last = domain.disks().iter().filter_map(Disk::data_index).max();
        for index in 0..last.map_or(0, |it| it + 1) {
            machine.extra_disks.push(match domain.data_disk(index) {
                Some(disk) => DataDisk {
                    size: disk.size,
                    storage: self.pool_of(disk).await?,
                    options: disk.options(),
                },
                None => DataDisk::default(),
            });
        }
        Ok(machine)
    }

    /// Every run asks this for every node, and most disks share a few folders.
    async fn pool_of(&self, disk: &Disk) -> Result<Option<String>> {
        let known = self.pools_by_folder.lock().get(disk.folder()).cloned();
        if let Some(name) = known {
            return Ok(name);
        }
        let mut pools = Pool::all(&self.virsh).await?.into_iter();
        let name = (pools.find(|it| it.has_folder_of(disk))).map(|it| it.info.name);
        (self.pools_by_folder.lock()).insert(disk.folder().to_owned(), name.clone());
        Ok(name)
    }
}
