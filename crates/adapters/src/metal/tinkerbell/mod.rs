//! Booting through a Tinkerbell stack: Smee serves DHCP and iPXE from a Hardware object, and Rufio
//! talks to the BMC. No workflow runs, since Talos boots from the network and installs itself.

mod api;
mod hardware;
mod rufio;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::time::Instant;
use url::Url;
use uuid::Uuid;

use api::Api;
use hardware::Hardware;

use super::finder::Meeting;
use crate::credentials;
use crate::scrub::Scrubber;
use butler_model::{Claim, HostId, Mac};
use butler_ports::{Access, Kind, MachineStatus, PortError, Result};
use butler_spec::{self as spec, Host};

const HARDWARE: Kind = Kind::new("tinkerbell.org/v1alpha1", "Hardware", "hardware");
const MACHINE: Kind = Kind::new("bmc.tinkerbell.org/v1alpha1", "Machine", "machines");
const JOB: Kind = Kind::new("bmc.tinkerbell.org/v1alpha1", "Job", "jobs");
const SECRET: Kind = Kind::new("v1", "Secret", "secrets");

/// On all that butler makes for a claim, with the claim's UUID.
const MADE_FOR: &str = "butler/claim";

pub struct Tinkerbell {
    api: Api,
    /// The Hardware object of each MAC, whether or not it exists yet.
    names: BTreeMap<Mac, String>,
    /// The machines that the file lists, as opposed to the cluster.
    listed: BTreeSet<Mac>,
    /// The machines whose Hardware names DNS servers already.
    with_nameservers: BTreeSet<Mac>,
    /// Knows the BMCs' passwords, which Rufio's messages might repeat.
    scrubber: Scrubber,
    /// The claims whose BMC this run has registered, so that Rufio's verdict is on today's login.
    registered: Mutex<BTreeSet<Uuid>>,
    /// The job that this run last made for each claim.
    jobs: Mutex<BTreeMap<Uuid, (String, Instant)>>,
}

impl Tinkerbell {
    /// Connects, and adds to `inventory` the Hardware that is unclaimed or is `cluster`'s. Where
    /// both have a machine, the file's description of it counts.
    pub async fn join(inventory: &mut spec::Metal, cluster: &str) -> Result<Option<Self>> {
        let Some(settings) = &inventory.tinkerbell else {
            return Ok(None);
        };
        let api = Api::connect(settings).await?;
        let (mut names, mut scrubber) = (BTreeMap::new(), Scrubber::default());
        for host in &inventory.hardware {
            names.extend(host.mac.map(|mac| (mac, host.hostname.clone())));
            if let Some(bmc) = &host.bmc {
                scrubber.hide(credentials::read(&bmc.password)?.expose_secret());
            }
        }
        let listed: BTreeSet<_> = names.keys().copied().collect();
        let mut with_nameservers = BTreeSet::new();
        for hardware in api.list(&HARDWARE, "").await?.into_iter().map(Hardware) {
            let ours = hardware.claim().filter(|it| it.cluster.name == cluster);
            let is_taken = hardware.owner().is_some() && ours.is_none();
            let claimed = ours.and_then(|it| Some((it.node, it.placement.id.parse().ok()?)));
            inventory.claims.extend(claimed);
            for mac in hardware.macs() {
                names.insert(mac, hardware.name().to_owned());
                with_nameservers.extend(hardware.has_nameservers(mac).then_some(mac));
                inventory.taken.extend(is_taken.then_some(HostId::Mac(mac)));
            }
            if !is_taken && !hardware.macs().any(|mac| listed.contains(&mac)) {
                add(inventory, hardware.host())?;
            }
        }
        Ok(Some(Self {
            api,
            names,
            listed,
            with_nameservers,
            scrubber,
            registered: Mutex::default(),
            jobs: Mutex::default(),
        }))
    }

    pub(super) async fn marked(&self, cluster: &str) -> Result<Vec<Claim>> {
        let all = self.api.list(&HARDWARE, "").await?;
        let claims = all.into_iter().filter_map(|it| Hardware(it).claim());
        Ok(claims.filter(|it| it.cluster.name == cluster).collect())
    }

    pub(super) async fn observe(&self, claim: &Claim, meeting: &Meeting) -> Result<MachineStatus> {
        let hardware = match self.read(claim).await? {
            Some((hardware, _)) if is_marked(&hardware, claim) => hardware,
            Some((hardware, mac)) => {
                let obstacle = obstacle(&hardware, mac);
                return Ok(obstacle.map_or(MachineStatus::Unclaimed, MachineStatus::Foreign));
            }
            None => return Ok(MachineStatus::Unclaimed),
        };
        match (hardware.bmc(), meeting) {
            // A cluster that answers does not depend on its BMCs.
            (None, _) | (_, Meeting::Itself(_, Access::Configured)) => Ok(MachineStatus::On),
            (Some(bmc), _) => match self.power(claim, bmc).await? {
                MachineStatus::Off if matches!(meeting, Meeting::Itself(..)) => {
                    Ok(MachineStatus::On)
                }
                MachineStatus::Off => self.progress_of_power(claim).await,
                other => Ok(other),
            },
        }
    }

    /// The write is conditional on the version that was read, so only one of two claimants wins.
    pub(super) async fn claim(
        &self,
        claim: &Claim,
        host: &Host,
        script: &Url,
        nameservers: &[Ipv4Addr],
    ) -> Result<()> {
        let Some((mac, name)) = self.locate(claim) else {
            return Ok(());
        };
        let found = self.read(claim).await?.map(|(hardware, _)| hardware);
        let others = found.as_ref().filter(|it| !is_marked(it, claim));
        if let Some(obstacle) = others.and_then(|it| obstacle(it, mac)) {
            return Err(PortError::Unavailable(obstacle));
        }
        let mut hardware = found.unwrap_or_else(|| Hardware::named(name));
        if self.listed.contains(&mac) {
            hardware.describe(host, mac, nameservers);
        }
        let made = made_name(claim);
        if let (Some(bmc), true) = (&host.bmc, hardware.bmc().is_none_or(|it| it == made)) {
            self.register(claim, bmc).await?;
            hardware.set_bmc(&made);
        }
        // One write, since a machine without a BMC is started by hand and gets no other.
        if !is_marked(&hardware, claim) {
            hardware.mark(claim, mac);
            hardware.set_netboot(mac, Some(script));
        }
        self.api.save(&HARDWARE, hardware.0).await?;
        self.registered.lock().insert(claim.uuid);
        Ok(())
    }

    pub(super) async fn netboot(&self, claim: &Claim, script: Option<&Url>) -> Result<()> {
        let (mut hardware, mac) = self.ours(claim).await?;
        let before = hardware.0.clone();
        hardware.set_netboot(mac, script);
        if hardware.0 != before {
            self.api.save(&HARDWARE, hardware.0).await?;
        }
        Ok(())
    }

    pub(super) async fn is_held(&self, claim: &Claim) -> Result<bool> {
        let is_marked = (self.read(claim).await?).is_some_and(|(it, _)| is_marked(&it, claim));
        // The Secret is made first and deleted last.
        Ok(is_marked || self.api.get(&SECRET, &made_name(claim)).await?.is_some())
    }

    /// The Hardware stays, since Smee gives the wiped machine its address from it.
    pub(super) async fn release(&self, claim: &Claim) -> Result<()> {
        for job in self.made(&JOB, claim).await? {
            let name = job["metadata"]["name"].as_str().unwrap_or_default();
            self.api.delete(&JOB, name).await?;
        }
        let made = made_name(claim);
        if let Some((mut hardware, mac)) = self.read(claim).await?
            && is_marked(&hardware, claim)
        {
            hardware.unmark(mac, &made);
            self.api.save(&HARDWARE, hardware.0).await?;
        }
        if self.api.get(&SECRET, &made).await?.is_some() {
            self.api.delete(&MACHINE, &made).await?;
            self.api.delete(&SECRET, &made).await?;
        }
        Ok(())
    }

    pub(super) async fn check_permissions(&self, hosts: &[&Host]) -> Result<String> {
        let mut needs = vec![(HARDWARE, "get create update"), (JOB, "list create delete")];
        needs.extend(match hosts.iter().any(|host| host.bmc.is_some()) {
            true => [MACHINE, SECRET].map(|kind| (kind, "get create delete")),
            false => [MACHINE, SECRET].map(|kind| (kind, "get")),
        });
        let mut lacking = Vec::new();
        for (kind, verbs) in &needs {
            for verb in verbs.split(' ') {
                if !self.api.allows(verb, kind).await? {
                    lacking.push(format!("{verb} {}", kind.plural));
                }
            }
        }
        let namespace = &self.api.namespace;
        match lacking.is_empty() {
            true => Ok(format!(
                "the kubeconfig may claim and boot machines in {namespace}"
            )),
            false => Err(PortError::refused(
                format!(
                    "in {namespace}, the kubeconfig may not {}",
                    lacking.join(", ")
                ),
                "give its user the Role in docs/metal.md",
            )),
        }
    }

    /// Whether its Hardware will name DNS servers once it is claimed, given the cluster's.
    pub(super) fn gives_nameservers(&self, host: &Host, nameservers: &[Ipv4Addr]) -> bool {
        let has_any = !host.nameservers.is_empty() || !nameservers.is_empty();
        host.mac.is_some_and(|mac| {
            self.with_nameservers.contains(&mac) || (self.listed.contains(&mac) && has_any)
        })
    }

    fn locate(&self, claim: &Claim) -> Option<(Mac, &str)> {
        let mac = claim.placement.id.parse().ok()?;
        Some((mac, self.names.get(&mac)?))
    }

    /// The Hardware at a claim's place, whoever has it.
    async fn read(&self, claim: &Claim) -> Result<Option<(Hardware, Mac)>> {
        let Some((mac, name)) = self.locate(claim) else {
            return Ok(None);
        };
        match self.api.get(&HARDWARE, name).await?.map(Hardware) {
            Some(hardware) if !hardware.is_well_formed() => Err(PortError::refused(
                format!("the Hardware {name} does not have the shape that Tinkerbell gives it"),
                "check that the cluster runs Tinkerbell's v1alpha1 API",
            )),
            found => Ok(found.map(|hardware| (hardware, mac))),
        }
    }

    async fn ours(&self, claim: &Claim) -> Result<(Hardware, Mac)> {
        let found = self
            .read(claim)
            .await?
            .filter(|(it, _)| is_marked(it, claim));
        found.ok_or_else(|| PortError::Unavailable("its Hardware does not carry the claim".into()))
    }

    async fn made(&self, kind: &Kind, claim: &Claim) -> Result<Vec<Value>> {
        self.api
            .list(kind, &format!("{MADE_FOR}={}", claim.uuid))
            .await
    }
}

fn add(inventory: &mut spec::Metal, host: Option<Host>) -> Result<()> {
    let Some(host) = host else { return Ok(()) };
    let clashes = |other: &&Host| other.ip_address == host.ip_address || other.mac == host.mac;
    if let Some(other) = inventory.hardware.iter().find(clashes) {
        return Err(PortError::refused(
            format!(
                "the Hardware {} has the address or the MAC of {}",
                host.hostname, other.hostname
            ),
            "give each machine its own",
        ));
    }
    inventory.hardware.push(host);
    Ok(())
}

fn is_marked(hardware: &Hardware, claim: &Claim) -> bool {
    hardware.claim().as_ref() == Some(claim)
}

/// Why Hardware that does not carry our claim cannot be given it.
fn obstacle(hardware: &Hardware, mac: Mac) -> Option<String> {
    let name = hardware.name();
    match hardware.owner() {
        Some(owner) => Some(format!("the Hardware {name} is claimed by {owner}")),
        None if hardware.macs().any(|it| it == mac) => None,
        None => Some(format!("the Hardware {name} is a machine with another MAC")),
    }
}

/// Of the Machine and the Secret for a BMC that the file lists. No other object can have it.
fn made_name(claim: &Claim) -> String {
    format!("butler-{}", claim.uuid)
}
