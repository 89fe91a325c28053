//! Finding out what holds a VMID.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::api::{Api, Reply, Request};
use super::config::Config;
use super::{mark, task};
use butler_model::Claim;
use butler_ports::{PortError, Result};

/// A row of the cluster's list of guests. It omits those that we may not audit.
#[derive(Deserialize)]
pub struct Guest {
    pub vmid: u32,
    pub node: String,
    r#type: String,
    /// Up to ten seconds late.
    name: Option<String>,
    tags: Option<String>,
}

impl Guest {
    pub fn is_vm(&self) -> bool {
        self.r#type == "qemu"
    }

    pub fn is_tagged(&self, cluster: &str) -> bool {
        let tags = self.tags.as_deref().unwrap_or_default();
        mark::has_tag(tags, &mark::name_tag(cluster))
    }

    /// Unless the list has yet to learn it, or its host is down.
    pub fn known_name(&self) -> Option<&str> {
        let placeholder = format!("VM {}", self.vmid);
        self.name.as_deref().filter(|it| *it != placeholder)
    }
}

/// A row of a host's own list, which unlike the cluster's is live.
#[derive(Clone, Deserialize)]
pub struct Row {
    pub vmid: u32,
    pub name: Option<String>,
    status: String,
    pub lock: Option<String>,
    #[serde(default)]
    pub tags: String,
}

impl Row {
    pub fn is_running(&self) -> bool {
        self.status == "running"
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
    /// As it is in force, unless [`Self::with_pending`] gave it.
    pub config: Config,
}

impl Vm {
    /// The API path of something that belongs to this VM.
    pub fn path<'a>(&'a self, rest: &[&'a str]) -> Vec<&'a str> {
        [&["nodes", &self.host, "qemu", &self.id], rest].concat()
    }

    /// A call that fails if the config has changed since it was read.
    pub fn change(&self, method: fn(&[&str]) -> Request, what: &str) -> Request {
        method(&self.path(&[what])).with("digest", self.config.text("digest"))
    }

    /// As it would be after its next start.
    pub async fn with_pending(self, api: &Api) -> Result<Self> {
        let config: Config = api.call(Request::get(&self.path(&["config"]))).await?;
        if config.get("digest") != self.config.get("digest") {
            let cause = format!("VM {} on {} is being changed", self.id, self.host);
            return Err(PortError::Unavailable(cause));
        }
        Ok(Self { config, ..self })
    }

    /// Describes its lock, if it has one.
    pub fn locked(&self) -> Option<String> {
        let lock = self.config.get("lock")?;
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

pub async fn vms_on(api: &Api, host: &str) -> Result<Vec<Row>> {
    api.call(Request::get(&["nodes", host, "qemu"])).await
}

/// Without `current`, changes that wait for the next start would pass for made.
pub async fn config(api: &Api, host: &str, vmid: &str) -> Result<Reply<Config>> {
    let request = Request::get(&["nodes", host, "qemu", vmid, "config"]);
    api.ask(request.with("current", 1)).await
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
        None if rejection.is_forbidden() => hidden(api, claim).await,
        None => Err(PortError::Unavailable(format!(
            "VMID {id} is taken by a guest that Proxmox does not list"
        ))),
    }
}

/// A VM joins its pool last and leaves it first, so an account with rights on the pool alone is
/// blind to it while it is made or deleted. It does see its own tasks.
async fn hidden(api: &Api, claim: &Claim) -> Result<Occupant> {
    let (id, host) = (&claim.placement.id, &claim.placement.host);
    if let Some(kind) = task::running(api, host, ("vmid", id), id).await? {
        let cause = format!("VM {id} on {host} is in the midst of the task {kind}");
        return Ok(Occupant::Stub(cause));
    }
    // The task may just have ended.
    match config(api, host, id).await? {
        Ok(config) => Ok(identify(claim, host, config)),
        Err(_) if is_free(api, id).await? => Ok(Occupant::Nobody),
        Err(rejection) if rejection.is_forbidden() => Err(PortError::refused(
            format!(
                "the account may not see whether the guest at VMID {id} is {}",
                claim.node
            ),
            format!(
                "grant VM.Audit on /vms/{id}, or if the VM has left butler's pool, put it back"
            ),
        )),
        Err(rejection) => Err(rejection.into()),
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
            let name = vm.config.get("name").unwrap_or("unnamed");
            Occupant::Stranger(format!("VM {} ({name}) on {host}", vm.id))
        }
    }
}
