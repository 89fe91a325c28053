//! What the one account may do. It holds all that butler needs, until a fault takes some away.

use std::collections::BTreeSet;

use http::StatusCode;
use serde_json::{Value, json};

use super::call::{ApiError, Call};
use super::property::option;
use super::schema::is_drive;
use super::{Proxmox, Reply, Vm};

const POOL: &str = "butler";

const PRIVILEGES: &str = "Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate \
    Datastore.Audit Mapping.Use Pool.Audit SDN.Audit SDN.Use Sys.AccessNetwork Sys.Audit \
    VM.Allocate VM.Audit VM.Config.CDROM VM.Config.CPU VM.Config.Cloudinit VM.Config.Disk \
    VM.Config.HWType VM.Config.Memory VM.Config.Network VM.Config.Options VM.GuestAgent.Audit \
    VM.PowerMgmt";

#[derive(Default)]
pub struct Rules {
    /// Its rights to VMs are granted on the pool alone.
    pub is_confined: bool,
    /// The datacenter's `user-tag-access` is `none`.
    pub are_tags_reserved: bool,
    withheld: BTreeSet<String>,
}

impl Rules {
    pub fn withhold(&mut self, privilege: &str) -> Result<String, String> {
        if !PRIVILEGES.split(' ').any(|it| it == privilege) {
            return Err(format!("{privilege} is not one of: {PRIVILEGES}"));
        }
        self.withheld.insert(privilege.into());
        Ok(format!("The account no longer holds {privilege}."))
    }
}

impl Proxmox {
    fn holds(&self, path: &str, privilege: &str) -> bool {
        let is_in_pool = || match path
            .strip_prefix("/vms/")
            .and_then(|it| it.parse::<u32>().ok())
        {
            Some(vmid) => self.vms.get(&vmid).is_some_and(|vm| vm.is_in_pool),
            None => path.strip_prefix("/pool/") == Some(POOL),
        };
        !self.rules.withheld.contains(privilege)
            && (!self.rules.is_confined || !privilege.starts_with("VM.") || is_in_pool())
    }

    pub(super) fn require(&self, path: &str, privilege: &str) -> Result<(), ApiError> {
        match self.holds(path, privilege) {
            true => Ok(()),
            false => Err(forbidden(&format!("{path}, {privilege}"))),
        }
    }

    /// Lists leave out the others.
    pub(super) fn visible(&self) -> impl Iterator<Item = (u32, &Vm)> {
        let may_audit = !self.rules.withheld.contains("VM.Audit");
        (self.vms()).filter(move |(_, vm)| may_audit && (vm.is_in_pool || !self.rules.is_confined))
    }

    pub(super) fn may_use_mapping(&self, name: &str) -> Result<(), ApiError> {
        self.require(&format!("/mapping/pci/{name}"), "Mapping.Use")
    }

    pub(super) fn permissions(&self, call: &Call) -> Reply {
        call.accept(&["path", "userid"])?;
        let held = |path| {
            let held = PRIVILEGES.split(' ').filter(|it| self.holds(path, it));
            (path, Value::from_iter(held.map(|it| (it, 1))))
        };
        let roots = vec![
            "/", "/access", "/nodes", "/pool", "/sdn", "/storage", "/vms",
        ];
        let paths = call.get("path").map_or(roots, |path| vec![path]);
        Ok(paths.into_iter().map(held).collect())
    }

    pub(super) fn pools(&self, call: &Call) -> Reply {
        call.accept(&[])?;
        let is_listed = self.holds(&format!("/pool/{POOL}"), "Pool.Audit");
        Ok(is_listed
            .then(|| json!({"poolid": POOL}))
            .into_iter()
            .collect())
    }

    pub(super) fn check_creation(&self, vmid: u32, call: &Call) -> Result<(), ApiError> {
        match call.get("pool") {
            Some(POOL) => self.require(&format!("/pool/{POOL}"), "VM.Allocate")?,
            Some(other) => return Err(ApiError::failed(format!("pool '{other}' does not exist"))),
            None => self.require(&format!("/vms/{vmid}"), "VM.Allocate")?,
        }
        self.check_resources(call)
    }

    /// The storages and the devices that a call gives a VM.
    pub(super) fn check_resources(&self, call: &Call) -> Result<(), ApiError> {
        for (key, value) in &call.params {
            let is_new = |rest: &str| rest.starts_with(|c: char| c.is_ascii_digit());
            if let Some((storage, _)) = value
                .split_once(':')
                .filter(|it| is_drive(key) && is_new(it.1))
            {
                self.require(&format!("/storage/{storage}"), "Datastore.AllocateSpace")?;
            }
            if let Some(mapping) = option(value, "mapping").filter(|_| key.starts_with("hostpci")) {
                self.may_use_mapping(mapping)?;
            }
        }
        Ok(())
    }

    /// Whatever pool a create call names, this goes by the one that the VM is in.
    pub(super) fn check_tags(&self, vmid: u32, tags: &str) -> Result<(), ApiError> {
        self.require(&format!("/vms/{vmid}"), "VM.Config.Options")?;
        match tags
            .split(';')
            .next()
            .filter(|_| self.rules.are_tags_reserved)
        {
            Some(tag) => Err(forbidden(&format!(
                "/, Sys.Modify for modifying tag '{tag}'"
            ))),
            None => Ok(()),
        }
    }
}

fn forbidden(what: &str) -> ApiError {
    ApiError::new(
        StatusCode::FORBIDDEN,
        format!("Permission check failed ({what})"),
    )
}
