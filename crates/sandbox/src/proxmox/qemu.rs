//! Creating, reading, switching and destroying VMs.

use std::net::Ipv4Addr;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::call::{ApiError, Call, vmid};
use super::settings::{self, Settings};
use super::tasks::{Job, Label, MOMENT, Outcome};
use super::{BRIDGE, DISK_STORAGE, HOSTS, Host, Proxmox, Reply, without_nulls};
use crate::addresses::PREFIX_LENGTH;
use crate::fleet::{Fleet, Hardware, Machine, MachineId};

/// How many creates a host's storage lock lets through at once. The next one times out.
const PARALLEL_CREATES: usize = 4;
const CREATING: &str = "create";
const DESTROYING: &str = "destroyed";

pub struct Vm {
    pub host: Host,
    pub machine: MachineId,
    /// Empty while the VM is locked: it has neither a name nor tags then.
    pub(super) settings: Settings,
    pub(super) lock: Option<&'static str>,
}

impl Vm {
    /// What a task is doing to it.
    pub fn transition(&self) -> Option<&'static str> {
        self.lock.map(|lock| {
            if lock == CREATING {
                "creating"
            } else {
                "deleting"
            }
        })
    }

    pub(super) fn name(&self, vmid: u32) -> String {
        self.settings
            .get("name")
            .map_or_else(|| format!("VM {vmid}"), str::to_owned)
    }

    pub(super) fn digest(&self) -> String {
        let mut digest = hex::encode(Sha256::digest(format!(
            "{:?} {:?}",
            self.settings, self.lock
        )));
        digest.truncate(40);
        digest
    }

    fn is_running(&self, fleet: &Fleet) -> bool {
        fleet
            .machines
            .get(&self.machine)
            .is_some_and(Machine::is_on)
    }

    pub(super) fn state(&self, fleet: &Fleet) -> &'static str {
        if self.is_running(fleet) {
            "running"
        } else {
            "stopped"
        }
    }

    fn summary(&self, vmid: u32, fleet: &Fleet) -> Value {
        without_nulls(json!({
            "vmid": vmid,
            "name": self.name(vmid),
            "status": self.state(fleet),
            "tags": self.settings.get("tags"),
            "lock": self.lock,
        }))
    }
}

impl Proxmox {
    pub fn vms(&self) -> impl Iterator<Item = (u32, &Vm)> {
        self.vms.iter().map(|(&vmid, vm)| (vmid, vm))
    }

    /// Drops the VM around a machine that was deleted by hand.
    pub fn forget(&mut self, machine: MachineId) {
        self.vms.retain(|_, vm| vm.machine != machine);
    }

    /// Adds somebody else's VM, running something that is not Talos.
    pub fn plant(&mut self, fleet: &mut Fleet, name: &str, id: Option<u32>) -> Result<u32, String> {
        let id = id.unwrap_or_else(|| self.lowest_free_id());
        if vmid(&id.to_string()).is_err() || self.vms.contains_key(&id) {
            return Err(format!("{id} is not a free VMID"));
        }
        let hardware = Hardware::bare(name);
        let mut settings = Settings::default();
        settings.set("name", name);
        settings.set("smbios1", &format!("uuid={}", hardware.uuid));
        self.statistics.insert(id, (name.into(), "running"));
        self.vms.insert(
            id,
            Vm {
                host: HOSTS[0],
                machine: fleet.plant(hardware),
                settings,
                lock: None,
            },
        );
        Ok(id)
    }

    /// A VM on another host is as missing as one that does not exist.
    fn find(&self, host: Host, vmid: u32) -> Result<&Vm, String> {
        self.vms
            .get(&vmid)
            .filter(|vm| vm.host == host)
            .ok_or_else(|| {
                format!("Configuration file 'nodes/{host}/qemu-server/{vmid}.conf' does not exist")
            })
    }

    pub(super) fn unlocked(&self, host: Host, vmid: u32) -> Result<&Vm, String> {
        let vm = self.find(host, vmid)?;
        vm.lock
            .map_or(Ok(vm), |lock| Err(format!("VM is locked ({lock})")))
    }

    pub(super) fn list(&self, fleet: &Fleet, host: Host, call: &Call) -> Reply {
        call.accept(&["full"])?;
        let here = self.vms().filter(|(_, vm)| vm.host == host);
        Ok(here.map(|(vmid, vm)| vm.summary(vmid, fleet)).collect())
    }

    pub(super) fn status(&self, fleet: &Fleet, host: Host, vmid: u32, call: &Call) -> Reply {
        call.accept(&[])?;
        Ok(self
            .find(host, vmid)
            .map_err(ApiError::failed)?
            .summary(vmid, fleet))
    }

    pub(super) fn config(&self, host: Host, vmid: u32, call: &Call) -> Reply {
        call.accept(&["current"])?;
        let vm = self.find(host, vmid).map_err(ApiError::failed)?;
        let mut config = vm.settings.to_json();
        config.extend(vm.lock.map(|lock| ("lock".into(), lock.into())));
        config.insert("digest".into(), vm.digest().into());
        Ok(config.into())
    }

    /// The guest does not notice.
    pub(super) fn change_drives(&mut self, host: Host, vmid: u32, call: &Call) -> Reply {
        let vm = self.unlocked(host, vmid).map_err(ApiError::failed)?;
        let mut settings = vm.settings.clone();
        settings.change_drives(vmid, call)?;
        self.vms.entry(vmid).and_modify(|vm| vm.settings = settings);
        Ok(Value::Null)
    }

    pub(super) fn interfaces(&self, fleet: &Fleet, host: Host, vmid: u32) -> Reply {
        let vm = self.find(host, vmid).map_err(ApiError::failed)?;
        if !vm.settings.has_agent() {
            return Err(ApiError::failed("No QEMU guest agent configured"));
        }
        if !vm.is_running(fleet) {
            return Err(ApiError::failed(format!("VM {vmid} is not running")));
        }
        let machine = fleet
            .machines
            .get(&vm.machine)
            .filter(|it| it.agent_answers());
        let machine = machine.ok_or_else(|| ApiError::failed("QEMU guest agent is not running"))?;
        let v4 = |address: Ipv4Addr, prefix: u8| json!({"ip-address-type": "ipv4", "ip-address": address, "prefix": prefix});
        let link_local = json!({"ip-address-type": "ipv6", "ip-address": "fe80::1", "prefix": 64});
        let addresses: Value = (machine
            .address()
            .map(|own| v4(own, PREFIX_LENGTH))
            .into_iter())
        .chain(fleet.vip_of(vm.machine).map(|vip| v4(vip, 32)))
        .chain([link_local])
        .collect();
        Ok(json!({"result": [
            {"name": "lo", "hardware-address": "00:00:00:00:00:00", "ip-addresses": [v4(Ipv4Addr::LOCALHOST, 8)]},
            {"name": "sit0", "hardware-address": "00:00:00:00:00:00"},
            {"name": "eth0", "hardware-address": vm.settings.mac().map(str::to_lowercase), "ip-addresses": addresses},
        ]}))
    }

    /// Takes the VMID at once with a locked stub, which the task fills in or removes.
    pub(super) fn create(&mut self, fleet: &mut Fleet, host: Host, call: &Call) -> Reply {
        let vmid = vmid(call.require("vmid")?)?;
        let settings = Settings::parse(vmid, call)?;
        if let Some(Vm { host, .. }) = self.vms.get(&vmid) {
            let cause =
                format!("unable to create VM {vmid} - VM {vmid} already exists on node '{host}'");
            return Err(ApiError::failed(cause));
        }
        let source = call
            .params
            .values()
            .find_map(|it| settings::import_source(it));
        let [iso, copied] =
            [settings.iso(), source].map(|it| it.map(|it| self.image(host, it)).transpose());
        let machine = fleet.add(settings.hardware(iso.clone().ok().flatten()));
        if let (Ok(Some(image)), Some(machine)) = (copied.clone(), fleet.machines.get_mut(&machine))
        {
            machine.write_image(image);
        }
        let obstacle = (iso.and(copied).err()).or_else(|| self.obstacle(host, &settings));
        self.vms.insert(
            vmid,
            Vm {
                host,
                machine,
                settings: Settings::default(),
                lock: Some(CREATING),
            },
        );

        fleet.count_change(Some(machine));
        let pace = fleet.pace.of(settings.get("name").unwrap_or_default());
        let takes = pace.create + source.map(|_| pace.copy()).unwrap_or_default();
        let job = Job::Create {
            vmid,
            settings,
            obstacle,
        };
        Ok(self
            .tasks
            .start(label(host, "create", vmid, call), takes.max(MOMENT), job))
    }

    fn obstacle(&self, host: Host, settings: &Settings) -> Option<String> {
        let busy = self
            .vms
            .values()
            .filter(|vm| vm.host == host && vm.lock == Some(CREATING));
        if busy.count() >= PARALLEL_CREATES {
            let lock = format!("/var/lock/pve-manager/pve-storage-{DISK_STORAGE}");
            return Some(format!("can't lock file '{lock}' - got timeout"));
        }
        let device = settings.missing_boot_device()?;
        Some(format!(
            "invalid bootorder: device '{device}' does not exist"
        ))
    }

    pub(super) fn finish_create(
        &mut self,
        fleet: &mut Fleet,
        vmid: u32,
        mut settings: Settings,
        obstacle: Option<String>,
    ) -> Outcome {
        let failed = |cause: &str| format!("unable to create VM {vmid} - {cause}");
        let stub = self
            .vms
            .get_mut(&vmid)
            .filter(|vm| vm.lock == Some(CREATING));
        let vm = stub.ok_or_else(|| failed("its configuration was removed"))?;
        if let Some(obstacle) = obstacle {
            self.remove(fleet, vmid);
            return Err(failed(&obstacle));
        }
        let (start, host) = (settings.take_flag("start"), vm.host);
        (vm.settings, vm.lock) = (settings, None);
        if start {
            // A failed start does not fail the create.
            let _ = self.start(fleet, host, vmid);
        }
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
        let (job, parameters): (_, &[&str]) = match action {
            "start" => (Job::Start(vmid), &["timeout"]),
            "stop" => (
                Job::Stop(vmid),
                &["timeout", "keepActive", "overrule-shutdown"],
            ),
            _ => (Job::Stop(vmid), &["timeout", "keepActive", "forceStop"]),
        };
        call.accept(parameters)?;
        fleet.count_change(self.find(host, vmid).ok().map(|vm| vm.machine));
        Ok(self
            .tasks
            .start(label(host, action, vmid, call), MOMENT, job))
    }

    pub(super) fn start(&self, fleet: &mut Fleet, host: Host, vmid: u32) -> Outcome {
        let vm = self.unlocked(host, vmid)?;
        if vm.is_running(fleet) {
            return Err(format!("VM {vmid} already running"));
        }
        if let Some(bridge) = vm.settings.bridge().filter(|&bridge| bridge != BRIDGE) {
            return Err(format!("bridge '{bridge}' does not exist"));
        }
        vm.settings
            .iso()
            .map(|volume| self.image(host, volume))
            .transpose()?;
        fleet
            .machines
            .entry(vm.machine)
            .and_modify(|machine| machine.power_on(fleet.pace));
        Ok(())
    }

    pub(super) fn stop(&self, fleet: &mut Fleet, host: Host, vmid: u32) -> Outcome {
        let vm = self.unlocked(host, vmid)?;
        fleet
            .machines
            .entry(vm.machine)
            .and_modify(Machine::power_off);
        Ok(())
    }

    pub(super) fn destroy(
        &mut self,
        fleet: &mut Fleet,
        host: Host,
        vmid: u32,
        call: &Call,
    ) -> Reply {
        call.accept(&["purge", "destroy-unreferenced-disks"])?;
        let vm = self.unlocked(host, vmid).map_err(ApiError::failed)?;
        if vm.settings.get("protection") == Some("1") {
            return Err(ApiError::failed(format!(
                "can't remove VM {vmid} - protection mode enabled"
            )));
        }
        if vm.is_running(fleet) {
            return Err(ApiError::failed(format!(
                "VM {vmid} is running - destroy failed"
            )));
        }
        fleet.count_change(Some(vm.machine));
        self.vms
            .entry(vmid)
            .and_modify(|vm| (vm.settings, vm.lock) = (Settings::default(), Some(DESTROYING)));
        Ok(self.tasks.start(
            label(host, "destroy", vmid, call),
            MOMENT,
            Job::Destroy(vmid),
        ))
    }

    pub(super) fn finish_destroy(&mut self, fleet: &mut Fleet, host: Host, vmid: u32) -> Outcome {
        if self.find(host, vmid)?.lock == Some(DESTROYING) {
            self.remove(fleet, vmid);
        }
        Ok(())
    }

    fn remove(&mut self, fleet: &mut Fleet, vmid: u32) {
        if let Some(vm) = self.vms.remove(&vmid) {
            fleet.machines.remove(&vm.machine);
        }
    }
}

fn label(host: Host, action: &str, vmid: u32, call: &Call) -> Label {
    Label {
        host,
        kind: format!("qm{action}"),
        subject: vmid.to_string(),
        user: call.caller,
    }
}
