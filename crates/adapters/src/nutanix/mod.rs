//! Machines on Nutanix AHV, through the v4 API of Prism Central.

mod api;
mod assets;
mod catalog;
mod checks;
mod create;
mod lookup;
mod rejection;
mod task;
mod vm;

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use async_trait::async_trait;
use parking_lot::Mutex;
use reqwest::Method;
use url::Url;
use uuid::Uuid;

use api::{Api, Request, VMS, quoted};
use catalog::Catalog;
use lookup::{Lead, Sighting};
use vm::Vm;

use super::batcher::Batcher;
use super::scrub::Scrubber;
use butler_model::{Asset, Claim, Identity, NodeName, Placement};
use butler_ports::{ExtraDisk, MachineOrder, MachineStatus, PortError, Presence, Provider, Result};
use butler_spec::{self as spec, Spec};

const UNLISTED: &str = "Prism has created it, and does not list it yet";

pub struct Nutanix {
    api: Api,
    settings: spec::Nutanix,
    /// Where the images come from, unless Prism has one.
    image_urls: BTreeSet<Url>,
    /// The nodes whose names do not follow from the cluster's.
    named: Vec<NodeName>,
    catalog: Catalog,
    /// By BIOS UUID, as are `searches`.
    leads: Mutex<BTreeMap<Uuid, Lead>>,
    searches: Batcher<Uuid, Vec<String>>,
    /// Whether Prism gives a new VM the BIOS UUID that is asked for. Unset until one has shown it.
    keeps_uuids: tokio::sync::Mutex<Option<bool>>,
}

impl Nutanix {
    /// Reads the credentials and the CA file.
    pub fn new(settings: &spec::Nutanix, spec: &Spec) -> Result<Self> {
        let url = |image| (settings.image_url.clone()).unwrap_or_else(|| spec.image_url(&image));
        let image_urls = BTreeSet::from_iter(spec.images().into_iter().map(url));
        let mut scrubber = Scrubber::default();
        image_urls.iter().for_each(|it| scrubber.hide_url(it));
        Ok(Self {
            api: Api::new(settings, scrubber)?,
            settings: settings.clone(),
            image_urls,
            named: spec.named_nodes().map(|it| it.name.clone()).collect(),
            catalog: Catalog::default(),
            leads: Mutex::default(),
            searches: Batcher::new(),
            keeps_uuids: tokio::sync::Mutex::default(),
        })
    }

    /// The claim's VM with its mark read afresh, or `None` if there is none.
    async fn ours(&self, claim: &Claim) -> Result<Option<Vm>> {
        match self.find(claim).await? {
            Sighting::Nothing => Ok(None),
            Sighting::Ours(vm) => Ok(Some(vm)),
            Sighting::Unlisted => Err(PortError::Unavailable(UNLISTED.into())),
            Sighting::Stranger(vm) => Err(PortError::refused(
                unmarked(&vm),
                "butler leaves it alone; see whose it is in Prism Central",
            )),
        }
    }

    /// Changes the VM as it was just read. The task also fails if an earlier request got there
    /// first, which `is_done` can tell from what is there afterwards.
    async fn change(
        &self,
        claim: &Claim,
        (method, action): (Method, &[&str]),
        is_done: fn(Option<&Vm>) -> bool,
    ) -> Result<()> {
        let vm = self.ours(claim).await?;
        if is_done(vm.as_ref()) {
            return Ok(());
        }
        let vm = vm.ok_or_else(|| PortError::Unavailable(format!("{} has no VM", claim.node)))?;
        let request = Request::new(method, VMS, &[&[vm.ext_id.as_str()], action].concat());
        let outcome = task::perform(&self.api, &request.if_match(vm.etag)).await;
        if let Err(PortError::Refused { .. }) = outcome
            && (self.read_vm(&vm.ext_id, claim).await).is_ok_and(|now| is_done(now.as_ref()))
        {
            return Ok(());
        }
        outcome
    }
}

#[async_trait]
impl Provider for Nutanix {
    fn concurrency(&self) -> usize {
        self.settings.concurrency
    }

    async fn marked(&self, cluster: &str) -> Result<Vec<Claim>> {
        let prefix = format!("{cluster}-");
        let others = self
            .named
            .iter()
            .filter(|it| !it.as_str().starts_with(&prefix));
        let filters = others.map(|it| api::equals("name", it.as_str()));
        let mut listed = Vec::new();
        for filter in filters.chain([format!("startswith(name,{})", quoted(&prefix))]) {
            listed.extend(self.api.list::<Vm>(VMS, Some(filter)).await?);
        }
        let mut claims = Vec::new();
        for vm in listed {
            // A list still shows what has just been deleted.
            if let Some(claim) = vm.own_claim().filter(|it| it.cluster.name == cluster)
                && self.read_vm(&vm.ext_id, &claim).await?.is_some()
            {
                claims.push(claim);
            }
        }
        Ok(claims)
    }

    async fn assets(&self, cluster: &Identity) -> Result<Vec<Asset>> {
        let mut assets = vec![assets::category(cluster)];
        if self.settings.image.is_none() {
            assets.extend(self.image_urls.iter().map(|it| assets::image(cluster, it)));
        }
        Ok(assets)
    }

    async fn observe_asset(&self, asset: &Asset) -> Result<Presence> {
        self.presence(asset).await
    }

    async fn create_asset(&self, asset: &Asset) -> Result<()> {
        self.build(asset).await
    }

    async fn delete_asset(&self, asset: &Asset) -> Result<()> {
        self.remove(asset).await
    }

    /// Prism deduplicates on the id of the request, and picks the host itself.
    async fn place(&self, _: usize, _: &BTreeSet<String>) -> Result<Placement> {
        Ok(Placement {
            id: Uuid::new_v4().to_string(),
            host: self.cluster().await?.name().to_owned(),
        })
    }

    async fn observe(&self, claim: &Claim) -> Result<MachineStatus> {
        Ok(match self.find(claim).await? {
            Sighting::Nothing => MachineStatus::Absent,
            Sighting::Unlisted => MachineStatus::Busy(UNLISTED.into()),
            Sighting::Stranger(vm) => MachineStatus::Foreign(unmarked(&vm)),
            Sighting::Ours(vm) => match vm.power_state.as_str() {
                "ON" | "PAUSED" => MachineStatus::On,
                "OFF" => MachineStatus::Off,
                other => MachineStatus::Busy(format!("its power state is {other}")),
            },
        })
    }

    async fn create(&self, claim: &Claim, order: &MachineOrder) -> Result<()> {
        self.order(claim, order).await
    }

    async fn power_on(&self, claim: &Claim) -> Result<()> {
        let is_on = |vm: Option<&Vm>| vm.is_some_and(|vm| vm.power_state == "ON");
        (self.change(claim, (Method::POST, &["$actions", "power-on"]), is_on)).await
    }

    async fn power_off(&self, claim: &Claim) -> Result<()> {
        let is_off = |vm: Option<&Vm>| vm.is_some_and(|vm| vm.power_state == "OFF");
        (self.change(claim, (Method::POST, &["$actions", "power-off"]), is_off)).await
    }

    async fn extra_disks(&self, claim: &Claim) -> Result<Vec<ExtraDisk>> {
        Ok(match self.find(claim).await? {
            Sighting::Ours(vm) => vm.extra_disks(),
            Sighting::Unlisted => return Err(PortError::Unavailable(UNLISTED.into())),
            Sighting::Nothing | Sighting::Stranger(_) => Vec::new(),
        })
    }

    async fn delete(&self, claim: &Claim) -> Result<()> {
        (self.change(claim, (Method::DELETE, &[]), |vm| vm.is_none())).await
    }

    async fn addresses(&self, claim: &Claim) -> Result<Vec<Ipv4Addr>> {
        Ok(match self.find(claim).await? {
            Sighting::Ours(vm) => vm.addresses(),
            _ => Vec::new(),
        })
    }
}

fn unmarked(vm: &Vm) -> String {
    format!("VM {} ({}) has lost butler's mark", vm.ext_id, vm.name)
}
