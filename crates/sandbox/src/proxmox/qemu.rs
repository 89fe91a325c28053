//! VMs, and how they are listed and created.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::call::{ApiError, Call, vmid};
use super::property::option;
use super::settings::Settings;
use super::tasks::{Job, Label, MOMENT, Outcome};
use super::{DISK_STORAGE, HOSTS, Host, Proxmox, Reply, without_nulls};
use crate::fleet::{Fleet, Hardware, Machine, MachineId};

/// How many creates a host's storage lock lets through at once. The next one times out.
const PARALLEL_CREATES: usize = 4;
const CREATING: &str = "create";

pub struct Vm {
    pub host: Host,
    pub machine: MachineId,
    /// Those in force. Empty while the VM is locked: it has neither a name nor tags then.
    pub(super) settings: Settings,
    /// All that it will have after its next stop or start, if that differs.
    pub(super) pending: Option<Settings>,
    pub(super) lock: Option<&'static str>,
    pub(super) is_in_pool: bool,
    /// Its power is the HA manager's business.
    pub(super) is_managed: bool,
}

impl Vm {
    fn new(host: Host, machine: MachineId) -> Self {
        Self {
            host,
            machine,
            settings: Settings::default(),
            pending: None,
            lock: None,
            is_in_pool: false,
            is_managed: false,
        }
    }

    pub(super) fn latest(&self) -> &Settings {
        self.pending.as_ref().unwrap_or(&self.settings)
    }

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
            "{:?} {:?} {:?}",
            self.settings, self.pending, self.lock
        )));
        digest.truncate(40);
        digest
    }

    pub(super) fn is_running(&self, fleet: &Fleet) -> bool {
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
                settings,
                ..Vm::new(HOSTS[0], fleet.plant(hardware))
            },
        );
        Ok(id)
    }

    /// A VM on another host is as missing as one that does not exist.
    pub(super) fn find(&self, host: Host, vmid: u32) -> Result<&Vm, String> {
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
        let here = self.visible().filter(|(_, vm)| vm.host == host);
        Ok(here.map(|(vmid, vm)| vm.summary(vmid, fleet)).collect())
    }

    pub(super) fn status(&self, fleet: &Fleet, host: Host, vmid: u32, call: &Call) -> Reply {
        call.accept(&[])?;
        Ok(self
            .find(host, vmid)
            .map_err(ApiError::failed)?
            .summary(vmid, fleet))
    }

    /// Takes the VMID at once with a locked stub, which the task fills in or removes.
    pub(super) fn create(&mut self, fleet: &mut Fleet, host: Host, call: &Call) -> Reply {
        let vmid = vmid(call.require("vmid")?)?;
        self.check_creation(vmid, call)?;
        let settings = Settings::parse(vmid, call, &self.left_by(host, vmid))?;
        if let Some(Vm { host, .. }) = self.vms.get(&vmid) {
            let cause =
                format!("unable to create VM {vmid} - VM {vmid} already exists on node '{host}'");
            return Err(ApiError::failed(cause));
        }
        let source = call
            .params
            .values()
            .find_map(|it| option(it, "import-from"));
        let [iso, copied] =
            [settings.iso(), source].map(|it| it.map(|it| self.image(host, it)).transpose());
        let machine = fleet.add(settings.hardware(iso.clone().ok().flatten()));
        if let (Ok(Some(image)), Some(machine)) = (copied.clone(), fleet.machines.get_mut(&machine))
        {
            machine.write_image(image);
        }
        let obstacle = (iso.and(copied).err()).or_else(|| self.obstacle(host, vmid, &settings));
        self.vms.insert(
            vmid,
            Vm {
                lock: Some(CREATING),
                ..Vm::new(host, machine)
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
        Ok(self.tasks.start(
            Label::of_vm(host, "qmcreate", vmid, call),
            takes.max(MOMENT),
            job,
        ))
    }

    fn obstacle(&self, host: Host, vmid: u32, settings: &Settings) -> Option<String> {
        let busy = self
            .vms
            .values()
            .filter(|vm| vm.host == host && vm.lock == Some(CREATING));
        if busy.count() >= PARALLEL_CREATES {
            let lock = format!("/var/lock/pve-manager/pve-storage-{DISK_STORAGE}");
            return Some(format!("can't lock file '{lock}' - got timeout"));
        }
        // Only a cloud-init drive has a fixed name.
        let left = self.left_by(host, vmid);
        if let Some(volume) = settings.volumes().find(|it| left.contains(it)) {
            return Some(format!("volume '{volume}' already exists"));
        }
        // Last of all, but before the VM joins its pool.
        if let Some(refusal) = settings
            .get("tags")
            .and_then(|it| self.check_tags(vmid, it).err())
        {
            return Some(format!("{} {}", refusal.status.as_u16(), refusal.reason));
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
        let (start, host) = (settings.take("start").is_some_and(|it| it == "1"), vm.host);
        vm.is_in_pool = settings.take("pool").is_some();
        (vm.settings, vm.lock) = (settings, None);
        if start {
            // A failed start does not fail the create.
            let _ = self.start(fleet, host, vmid);
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, fleet: &mut Fleet, vmid: u32) {
        if let Some(vm) = self.vms.remove(&vmid) {
            fleet.machines.remove(&vm.machine);
        }
    }
}
