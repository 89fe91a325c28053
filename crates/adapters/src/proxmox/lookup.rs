//! Finding out what holds a VMID.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::api::{Api, Reply, Request};
use super::mark::Config;
use butler_model::Claim;
use butler_ports::{PortError, Result};

/// A row of the cluster's list of guests. It omits those that we may not audit.
#[derive(Deserialize)]
pub struct Guest {
    pub vmid: u32,
    pub node: String,
    r#type: String,
    /// Up to ten seconds late.
    pub name: Option<String>,
    pub tags: Option<String>,
}

impl Guest {
    pub fn is_vm(&self) -> bool {
        self.r#type == "qemu"
    }
}

pub enum Occupant {
    Nobody,
    /// A VM that is being created, and has no mark yet.
    Stub(String),
    Stranger(String),
    Ours(Box<Vm>),
}

/// A VM whose mark was just read.
pub struct Vm {
    pub id: String,
    /// Where it is now.
    pub host: String,
    pub config: Config,
}

impl Vm {
    /// The API path of something that belongs to this VM.
    pub fn path<'a>(&'a self, rest: &[&'a str]) -> Vec<&'a str> {
        [&["nodes", &self.host, "qemu", &self.id], rest].concat()
    }

    /// Describes its lock, if it has one.
    pub fn locked(&self) -> Option<String> {
        let lock = self.config.lock.as_ref()?;
        Some(format!(
            "VM {} on {} is locked ({lock})",
            self.id, self.host
        ))
    }
}

pub async fn guests(api: &Api) -> Result<Vec<Guest>> {
    api.call(Request::get(&["cluster", "resources"]).with("type", "vm"))
        .await
}

pub async fn config(api: &Api, host: &str, vmid: &str) -> Result<Reply<Config>> {
    api.ask(Request::get(&["nodes", host, "qemu", vmid, "config"]))
        .await
}

/// The only call that also knows of guests that we may not see, and so the only proof of absence.
pub async fn is_free(api: &Api, vmid: &str) -> Result<bool> {
    let request = Request::get(&["cluster", "nextid"]).with("vmid", vmid);
    match api.ask::<IgnoredAny>(request).await? {
        Ok(_) => Ok(true),
        Err(rejection) if rejection.mentions(&["already exists"]) => Ok(false),
        Err(rejection) => Err(rejection.into()),
    }
}

pub async fn occupant(api: &Api, claim: &Claim) -> Result<Occupant> {
    let (id, host) = (&claim.placement.id, &claim.placement.host);
    let rejection = match config(api, host, id).await? {
        Ok(config) => return Ok(identify(claim, host, config)),
        Err(rejection) if rejection.is_unauthorized() => return Err(rejection.into()),
        Err(rejection) => rejection,
    };
    if is_free(api, id).await? {
        return Ok(Occupant::Nobody);
    }
    let guests = guests(api).await?;
    match guests.iter().find(|guest| guest.vmid.to_string() == *id) {
        Some(guest) if guest.is_vm() => {
            let config = config(api, &guest.node, id).await??;
            Ok(identify(claim, &guest.node, config))
        }
        Some(guest) => Ok(Occupant::Stranger(format!(
            "container {id} on {}",
            guest.node
        ))),
        None if rejection.is_forbidden() => Err(rejection.into()),
        None => Err(PortError::Unavailable(format!(
            "VMID {id} is taken by a guest that Proxmox does not list"
        ))),
    }
}

fn identify(claim: &Claim, host: &str, config: Config) -> Occupant {
    let vm = Vm {
        id: claim.placement.id.clone(),
        host: host.to_owned(),
        config,
    };
    if vm.config.carries(claim) {
        return Occupant::Ours(vm.into());
    }
    match vm.locked() {
        Some(lock) if vm.config.is_stub() => Occupant::Stub(lock),
        _ => {
            let name = vm.config.name.as_deref().unwrap_or("unnamed");
            Occupant::Stranger(format!("VM {} ({name}) on {host}", vm.id))
        }
    }
}
