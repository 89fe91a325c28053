//! Growing a VM's disk.

use super::call::{ApiError, Call};
use super::tasks::{Job, Label, MOMENT, Outcome};
use super::{Host, Proxmox, Reply, property};
use crate::fleet::Fleet;

pub struct Resize {
    vmid: u32,
    disk: String,
    bytes: u64,
    /// It is added to the size that the disk has.
    is_relative: bool,
    digest: Option<String>,
}

impl Proxmox {
    /// All but a malformed call goes wrong only in the task.
    pub(super) fn resize(
        &mut self,
        fleet: &mut Fleet,
        host: Host,
        vmid: u32,
        call: &Call,
    ) -> Reply {
        call.accept(&["disk", "size", "digest"])?;
        let size = call.require("size")?;
        let malformed = || ApiError::parameter("size", "value does not match the regex pattern");
        let resize = Resize {
            vmid,
            disk: call.require("disk")?.into(),
            bytes: property::bytes(size.trim_start_matches('+')).ok_or_else(malformed)?,
            is_relative: size.starts_with('+'),
            digest: call.get("digest").map(Into::into),
        };
        fleet.count_change(self.vms.get(&vmid).map(|vm| vm.machine));
        let label = Label::of_vm(host, "resize", vmid, call);
        Ok(self.tasks.start(label, MOMENT, Job::Resize(resize)))
    }

    /// A guest that runs sees the new size at once.
    pub(super) fn finish_resize(
        &mut self,
        fleet: &mut Fleet,
        host: Host,
        resize: &Resize,
    ) -> Outcome {
        let Resize { vmid, disk, .. } = resize;
        let vm = self.unchanged(host, *vmid, resize.digest.as_deref())?;
        let old =
            (vm.settings.size_of(disk)).ok_or_else(|| format!("disk '{disk}' does not exist"))?;
        let new = (resize.bytes).saturating_add(if resize.is_relative { old } else { 0 });
        if new < old {
            return Err("shrinking disks is not supported".into());
        }
        if let Some(vm) = self.vms.get_mut(vmid) {
            vm.settings.set_size(disk, new);
            if let Some(pending) = &mut vm.pending {
                pending.set_size(disk, new);
            }
        }
        self.refit(fleet, *vmid);
        Ok(())
    }
}
