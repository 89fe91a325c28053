//! Destroying a VM. A disk that cannot be freed is only a warning, and outlives it.

use super::call::{ApiError, Call};
use super::settings::Settings;
use super::storage::is_shared;
use super::tasks::{Job, Label, MOMENT, Outcome};
use super::{Host, Proxmox, Reply};
use crate::fleet::Fleet;

const DESTROYING: &str = "destroyed";

pub struct Removal {
    vmid: u32,
    /// Each with whether its storage's lock was to be had.
    volumes: Vec<(String, bool)>,
}

impl Proxmox {
    /// The shared storage is slow: while it frees one VM's disks, any other VM's wait times out.
    pub(super) fn destroy(
        &mut self,
        fleet: &mut Fleet,
        host: Host,
        vmid: u32,
        call: &Call,
    ) -> Reply {
        call.accept(&["purge", "destroy-unreferenced-disks"])?;
        let vm = self.unlocked(host, vmid).map_err(ApiError::failed)?;
        let obstacle = if vm.settings.get("protection") == Some("1") {
            Some(format!("can't remove VM {vmid} - protection mode enabled"))
        } else if vm.is_managed && call.get("purge") != Some("1") {
            Some(format!(
                "unable to remove VM {vmid} - used in HA resources and purge parameter not set."
            ))
        } else {
            (vm.is_running(fleet)).then(|| format!("VM {vmid} is running - destroy failed"))
        };
        obstacle.map_or(Ok(()), |it| Err(ApiError::failed(it)))?;
        fleet.count_change(Some(vm.machine));

        let is_locked =
            |it: &str| self.are_storages_locked || (is_shared(it) && self.freeing.is_some());
        let volumes = Vec::from_iter(
            vm.latest()
                .volumes()
                .map(|it| (it.to_owned(), !is_locked(it))),
        );
        self.are_storages_locked = false;
        let mut takes = MOMENT;
        if volumes
            .iter()
            .any(|(it, is_freed)| *is_freed && is_shared(it))
        {
            (self.freeing, takes) = (Some(vmid), 5 * MOMENT);
        }
        self.vms.entry(vmid).and_modify(|vm| {
            (vm.settings, vm.pending) = (Settings::default(), None);
            (vm.lock, vm.is_in_pool) = (Some(DESTROYING), false);
        });
        let label = Label::of_vm(host, "qmdestroy", vmid, call);
        Ok((self.tasks).start(label, takes, Job::Destroy(Removal { vmid, volumes })))
    }

    pub(super) fn finish_destroy(
        &mut self,
        fleet: &mut Fleet,
        host: Host,
        Removal { vmid, volumes }: Removal,
        log: &mut Vec<String>,
    ) -> Outcome {
        self.freeing.take_if(|it| *it == vmid);
        for (volume, is_freed) in volumes {
            if !is_freed {
                log.push(format!(
                    "WARN: Could not remove disk '{volume}', check manually: got lock request timeout"
                ));
                self.orphans.insert((host, volume));
            } else if is_shared(&volume) {
                log.extend((1..=100).map(|it| format!("Removing image: {it}% complete...")));
            }
        }
        if self.find(host, vmid)?.lock == Some(DESTROYING) {
            self.remove(fleet, vmid);
        }
        Ok(())
    }
}
