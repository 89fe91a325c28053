//! Machines on Proxmox VE.

mod api;
mod capacity;
mod checks;
mod disks;
mod image;
mod login;
mod lookup;
mod machine;
mod mark;
mod privileges;
mod rejection;
mod task;
#[cfg(test)]
mod tests;
mod vm_cache;

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;
use url::Url;

use api::{Api, Request};
use image::Image;
use lookup::{Guest, Occupant, Vm};
use vm_cache::VmCache;

use super::batcher::Batcher;
use super::scrub::Scrubber;
use butler_model::{Asset, Claim, Identity, Placement};
use butler_ports::{ExtraDisk, MachineOrder, MachineStatus, PortError, Presence, Provider, Result};
use butler_spec::{self as spec, BootFrom, Size};

const READS_AT_ONCE: usize = 8;

pub struct Proxmox {
    api: Api,
    settings: spec::Proxmox,
    image: Image,
    /// Proxmox reserves no VMID, and would offer the same one to every node.
    proposed: Mutex<BTreeSet<u32>>,
    /// The VMIDs in the cluster's list, which nodes that are placed together ask for together.
    listed: Batcher<(), Arc<BTreeSet<u32>>>,
    vm_cache: VmCache,
}

impl Proxmox {
    /// Reads the credentials and the CA file. The factory's image serves when `settings` name none.
    pub fn new(settings: &spec::Proxmox, (kind, url): (BootFrom, Url)) -> Result<Self> {
        let image = Image::new(settings, kind, url);
        let mut scrubber = Scrubber::default();
        if let Image::Download(download) = &image {
            scrubber.hide_url(&download.url);
        }
        Ok(Self {
            api: Api::new(settings, scrubber)?,
            settings: settings.clone(),
            image,
            proposed: Mutex::default(),
            listed: Batcher::new(),
            vm_cache: VmCache::new(),
        })
    }

    /// Why machines cannot boot from a disk image here, if they cannot.
    pub async fn disk_image_obstacle(&self) -> Result<Option<String>> {
        let hosts = checks::names(&self.usable_hosts().await?);
        image::import_obstacle(&self.api, &hosts, &self.settings.iso_storage).await
    }

    fn host_for(&self, ordinal: usize) -> Option<&String> {
        let hosts = &self.settings.hosts;
        hosts.get(ordinal.checked_rem(hosts.len())?)
    }

    /// The claim's VM, ready to be changed, or `None` if there provably is none.
    async fn unlocked(&self, claim: &Claim) -> Result<Option<Vm>> {
        match lookup::occupant(&self.api, claim).await? {
            Occupant::Nobody => Ok(None),
            Occupant::Stub(lock) => Err(PortError::Unavailable(lock)),
            Occupant::Ours(vm) => match vm.locked() {
                Some(lock) => Err(PortError::Unavailable(lock)),
                None => Ok(Some(*vm)),
            },
            Occupant::Stranger(guest) => Err(PortError::refused(
                format!("{guest} does not carry the mark of {}", claim.node),
                "butler leaves it alone; see whose it is in Proxmox",
            )),
        }
    }

    async fn existing(&self, claim: &Claim) -> Result<Vm> {
        self.unlocked(claim).await?.ok_or_else(|| {
            PortError::Unavailable(format!("VM {} does not exist", claim.placement.id))
        })
    }

    async fn stop(&self, vm: &Vm) -> Result<()> {
        if !machine::is_running(&self.api, vm).await? {
            return Ok(());
        }
        task::perform(&self.api, Request::post(&vm.path(&["status", "stop"]))).await
    }

    /// The claim on a guest that may belong to a cluster of this name.
    async fn claim_on(&self, guest: Guest, cluster: &str) -> Result<Option<Claim>> {
        let tags = guest.tags.as_deref().unwrap_or_default();
        let tagged = mark::has_tag(tags, &mark::name_tag(cluster));
        let name = guest.name.as_deref().unwrap_or_default();
        if !guest.is_vm() || !(tagged || name.starts_with(&format!("{cluster}-"))) {
            return Ok(None);
        }
        let vmid = guest.vmid.to_string();
        match lookup::config(&self.api, &guest.node, &vmid).await? {
            Ok(config) => Ok(config
                .own_claim(&vmid)
                .filter(|c| c.cluster.name == cluster)),
            Err(rejection) if tagged && !rejection.is_missing_vm() => Err(rejection.into()),
            Err(_) => Ok(None),
        }
    }
}

#[async_trait]
impl Provider for Proxmox {
    fn concurrency(&self) -> usize {
        self.settings.concurrency
    }

    async fn marked(&self, cluster: &str) -> Result<Vec<Claim>> {
        let claims: Vec<_> = stream::iter(lookup::guests(&self.api).await?)
            .map(|guest| self.claim_on(guest, cluster))
            .buffered(READS_AT_ONCE)
            .try_collect()
            .await?;
        Ok(claims.into_iter().flatten().collect())
    }

    async fn assets(&self, cluster: &Identity) -> Result<Vec<Asset>> {
        self.image
            .assets(&self.api, &self.settings.hosts, cluster)
            .await
    }

    async fn observe_asset(&self, asset: &Asset) -> Result<Presence> {
        image::observe(&self.api, asset).await
    }

    async fn create_asset(&self, asset: &Asset) -> Result<()> {
        self.image.create(&self.api, asset).await
    }

    async fn delete_asset(&self, asset: &Asset) -> Result<()> {
        image::delete(&self.api, asset).await
    }

    async fn place(&self, ordinal: usize, avoid: &BTreeSet<String>) -> Result<Placement> {
        let host = self.host_for(ordinal);
        let host = host.ok_or_else(|| PortError::refused("there is no host", "fill in `hosts`"))?;
        let list = |_| async {
            let guests = lookup::guests(&self.api).await?;
            let ids = guests.iter().map(|guest| guest.vmid);
            Ok([((), Arc::new(ids.collect()))].into())
        };
        let listed = (self.listed.ask((), Duration::ZERO, list).await?).unwrap_or_default();

        let spec::VmIds { from, to } = self.settings.vm_ids;
        let mut proposed = self.proposed.lock().await;
        for vmid in from..=to {
            let id = vmid.to_string();
            let spoken_for =
                listed.contains(&vmid) || proposed.contains(&vmid) || avoid.contains(&id);
            if !spoken_for && lookup::is_free(&self.api, &id).await? {
                proposed.insert(vmid);
                let host = host.clone();
                return Ok(Placement { id, host });
            }
        }
        let cause = format!("no VMID from {from} to {to} is free");
        Err(PortError::refused(cause, "widen `vmIds`"))
    }

    async fn observe(&self, claim: &Claim) -> Result<MachineStatus> {
        if self.vm_cache.runs_still(&self.api, claim).await {
            return Ok(MachineStatus::On);
        }
        self.vm_cache.forget(claim);
        Ok(match lookup::occupant(&self.api, claim).await? {
            Occupant::Nobody => MachineStatus::Absent,
            Occupant::Stub(lock) => MachineStatus::Busy(lock),
            Occupant::Stranger(guest) => MachineStatus::Foreign(guest),
            Occupant::Ours(vm) => match vm.locked() {
                Some(lock) => MachineStatus::Busy(lock),
                None if machine::is_running(&self.api, &vm).await? => {
                    self.vm_cache.remember(claim, *vm);
                    MachineStatus::On
                }
                None => MachineStatus::Off,
            },
        })
    }

    async fn create(&self, claim: &Claim, order: &MachineOrder) -> Result<()> {
        // Proxmox itself refuses a VMID that is taken, with no gap between check and act.
        let request = machine::creation(&self.settings, claim, order, &self.image);
        task::perform(&self.api, request).await
    }

    async fn disk_size(&self, claim: &Claim) -> Result<Option<Size>> {
        Ok(disks::boot_size(&self.existing(claim).await?))
    }

    async fn grow_disk(&self, claim: &Claim, size: Size) -> Result<()> {
        disks::grow(&self.api, &self.existing(claim).await?, size).await
    }

    async fn power_on(&self, claim: &Claim) -> Result<()> {
        let vm = self.existing(claim).await?;
        if machine::is_running(&self.api, &vm).await? {
            return Ok(());
        }
        let started = task::perform(&self.api, Request::post(&vm.path(&["status", "start"]))).await;
        // The task fails if an earlier request started the VM first.
        if started.is_err() && machine::is_running(&self.api, &vm).await == Ok(true) {
            return Ok(());
        }
        started
    }

    async fn power_off(&self, claim: &Claim) -> Result<()> {
        self.stop(&self.existing(claim).await?).await
    }

    async fn extra_disks(&self, claim: &Claim) -> Result<Vec<ExtraDisk>> {
        match lookup::occupant(&self.api, claim).await? {
            Occupant::Ours(vm) => disks::extra(&self.api, &vm).await,
            Occupant::Nobody | Occupant::Stub(_) | Occupant::Stranger(_) => Ok(Vec::new()),
        }
    }

    async fn delete(&self, claim: &Claim) -> Result<()> {
        let Some(vm) = self.unlocked(claim).await? else {
            return Ok(());
        };
        if api::is_set(&vm.config.protection) {
            return Err(PortError::refused(
                format!("VM {} ({}) on {} is protected", vm.id, claim.node, vm.host),
                "to have butler delete it, turn off Protection in the VM's options",
            ));
        }
        self.stop(&vm).await?;
        // Stopping takes long enough for the VMID to change hands.
        match self.unlocked(claim).await? {
            Some(vm) => {
                task::perform(&self.api, Request::delete(&vm.path(&[])).with("purge", 1)).await
            }
            None => Ok(()),
        }
    }

    async fn addresses(&self, claim: &Claim) -> Result<Vec<Ipv4Addr>> {
        // A machine that boots is asked many times, and has nothing to say.
        if let Some(vm) = self.vm_cache.vm(claim)
            && machine::addresses(&self.api, &vm).await == Ok(Vec::new())
        {
            return Ok(Vec::new());
        }
        match lookup::occupant(&self.api, claim).await? {
            Occupant::Ours(vm) => machine::addresses(&self.api, &vm).await,
            _ => Ok(Vec::new()),
        }
    }
}
