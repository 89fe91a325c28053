//! Reading and changing the configuration of a VM that exists.

use http::Method;
use serde_json::Value;

use super::call::{ApiError, Call};
use super::settings::Settings;
use super::tasks::{Job, Label, MOMENT};
use super::{Host, Proxmox, Reply, Vm};
use crate::fleet::Fleet;

impl Proxmox {
    /// Unless `current` is set, pending changes look as if they were in force.
    pub(super) fn config(&self, host: Host, vmid: u32, call: &Call) -> Reply {
        call.accept(&["current"])?;
        let vm = self.find(host, vmid).map_err(ApiError::failed)?;
        let mut config = match call.get("current") {
            Some("1") => vm.settings.to_json(),
            _ => vm.latest().to_json(),
        };
        config.extend(vm.lock.map(|lock| ("lock".into(), lock.into())));
        config.insert("digest".into(), vm.digest().into());
        Ok(config.into())
    }

    /// A PUT changes it at once. A POST is checked, and checked again by the task that it starts.
    pub(super) fn configure(
        &mut self,
        fleet: &mut Fleet,
        host: Host,
        vmid: u32,
        call: &Call,
    ) -> Reply {
        self.changed(host, vmid, call)?;
        fleet.count_change(self.vms.get(&vmid).map(|vm| vm.machine));
        if call.method == Method::PUT {
            return self.change(fleet, host, vmid, call).map(|()| Value::Null);
        }
        let label = Label::of_vm(host, "qmconfig", vmid, call);
        Ok((self.tasks).start(label, MOMENT, Job::Configure(vmid, call.clone())))
    }

    pub(super) fn change(
        &mut self,
        fleet: &mut Fleet,
        host: Host,
        vmid: u32,
        call: &Call,
    ) -> Result<(), ApiError> {
        let next = self.changed(host, vmid, call)?;
        if let Some(vm) = self.vms.get_mut(&vmid) {
            match vm.is_running(fleet) {
                true => vm.settings.hotplug(&next),
                false => vm.settings = next.clone(),
            }
            vm.pending = (next != vm.settings).then_some(next);
        }
        self.refit(fleet, vmid);
        Ok(())
    }

    fn changed(&self, host: Host, vmid: u32, call: &Call) -> Result<Settings, ApiError> {
        self.check_resources(call)?;
        let vm = (self.unchanged(host, vmid, call.get("digest"))).map_err(ApiError::failed)?;
        if let Some(tags) = call.get("tags") {
            self.check_tags(vmid, tags)?;
        }
        let mut next = vm.latest().clone();
        next.change(vmid, call)?;
        Ok(next)
    }

    pub(super) fn unchanged(
        &self,
        host: Host,
        vmid: u32,
        digest: Option<&str>,
    ) -> Result<&Vm, String> {
        let vm = self.unlocked(host, vmid)?;
        match digest.is_some_and(|it| it != vm.digest()) {
            true => Err("checksum mismatch (file change by other user?)".into()),
            false => Ok(vm),
        }
    }

    pub(super) fn apply_pending(&mut self, fleet: &mut Fleet, vmid: u32) {
        if let Some(vm) = self.vms.get_mut(&vmid)
            && let Some(pending) = vm.pending.take()
        {
            vm.settings = pending;
            self.refit(fleet, vmid);
        }
    }

    /// Gives the guest the hardware that is in force. What is on its disks stays.
    pub(super) fn refit(&self, fleet: &mut Fleet, vmid: u32) {
        if let Some(vm) = self.vms.get(&vmid)
            && let Some(machine) = fleet.machines.get_mut(&vm.machine)
        {
            let cdrom = (vm.settings.iso()).and_then(|it| self.image(vm.host, it).ok());
            machine.hardware = vm.settings.hardware(cdrom);
        }
    }
}
