//! Starting and stopping VMs.

use std::time::Duration;

use super::call::Call;
use super::tasks::{Job, Label, MOMENT, Outcome};
use super::{Host, Proxmox, Reply};
use crate::fleet::{Fleet, Machine, MachineId};

/// What a guest gets to shut down, unless the call says.
const GRACE_SECONDS: u64 = 60;
/// Until the HA manager acts on a request.
const HA_ROUND: Duration = Duration::from_secs(1);

impl Proxmox {
    pub fn manage(&mut self, machine: MachineId) -> Result<(), &'static str> {
        let vm = self.vms.values_mut().find(|vm| vm.machine == machine);
        vm.ok_or("that machine is no VM")?.is_managed = true;
        Ok(())
    }

    /// Everything that can go wrong here goes wrong in the task.
    pub(super) fn switch(
        &mut self,
        fleet: &mut Fleet,
        host: Host,
        vmid: u32,
        action: &str,
        call: &Call,
    ) -> Reply {
        call.accept(match action {
            "start" => &["timeout"][..],
            "stop" => &["timeout", "keepActive", "overrule-shutdown"],
            _ => &["timeout", "keepActive", "forceStop"],
        })?;
        self.require(&format!("/vms/{vmid}"), "VM.PowerMgmt")?;
        let vm = self.find(host, vmid).ok();
        let (id, is_managed) = (vm.map(|it| it.machine), vm.is_some_and(|it| it.is_managed));
        // Only a Talos that runs heeds the power button.
        let is_deaf = (id.and_then(|it| fleet.machines.get(&it)))
            .is_some_and(|it| it.is_on() && it.boot().is_none());
        let (takes, job) = match action {
            "start" => (MOMENT, Job::Start(vmid)),
            "shutdown" if is_deaf => (
                Duration::from_secs(
                    call.number::<u32>("timeout")?
                        .map_or(GRACE_SECONDS, u64::from),
                ),
                match is_managed || call.get("forceStop") == Some("1") {
                    true => Job::Stop(vmid),
                    false => Job::Fail("VM quit/powerdown failed - got timeout"),
                },
            ),
            _ => (MOMENT, Job::Stop(vmid)),
        };
        fleet.count_change(id);
        let label = |kind: &str| Label::of_vm(host, kind, vmid, call);
        let own = label(&format!("qm{action}"));
        if !is_managed {
            return Ok(self.tasks.start(own, takes, job));
        }
        let request = label(if action == "start" {
            "hastart"
        } else {
            "hastop"
        });
        let later = Job::Delegate(
            Label {
                user: "root@pam",
                ..own
            },
            HA_ROUND + takes,
            job.into(),
        );
        Ok(self.tasks.start(request, MOMENT, later))
    }

    pub(super) fn start(&mut self, fleet: &mut Fleet, host: Host, vmid: u32) -> Outcome {
        if self.unlocked(host, vmid)?.is_running(fleet) {
            return Err(format!("VM {vmid} already running"));
        }
        self.apply_pending(fleet, vmid);
        let vm = self.unlocked(host, vmid)?;
        self.check_start(fleet, host, &vm.settings)?;
        (fleet.machines.entry(vm.machine)).and_modify(|machine| machine.power_on(fleet.pace));
        Ok(())
    }

    pub(super) fn stop(&mut self, fleet: &mut Fleet, host: Host, vmid: u32) -> Outcome {
        let vm = self.unlocked(host, vmid)?;
        (fleet.machines.entry(vm.machine)).and_modify(Machine::power_off);
        self.apply_pending(fleet, vmid);
        Ok(())
    }
}
