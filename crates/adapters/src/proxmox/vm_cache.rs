//! Cheaper looks at the VMs whose whole mark has been read once in this run. No change relies on
//! them, and anything unexpected is left to a full lookup.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use super::api::Api;
use super::lookup::{self, Row, Vm};
use crate::batcher::Batcher;
use butler_model::Claim;

/// For how long a config stands for the VM's hardware: one pass over the largest cluster.
const FRESH: Duration = Duration::from_secs(10);

pub struct VmCache {
    /// Those that were running, and when, by the UUID in their claims.
    vms: Mutex<BTreeMap<Uuid, (Instant, Arc<Vm>)>>,
    /// By host and VMID.
    rows: Batcher<(String, String), Row>,
}

impl VmCache {
    pub fn new() -> Self {
        Self {
            vms: Mutex::default(),
            rows: Batcher::new(),
        }
    }

    pub fn remember(&self, claim: &Claim, vm: Arc<Vm>) {
        self.vms.lock().insert(claim.uuid, (Instant::now(), vm));
    }

    pub fn forget(&self, claim: &Claim) {
        self.vms.lock().remove(&claim.uuid);
    }

    pub fn vm(&self, claim: &Claim) -> Option<Arc<Vm>> {
        self.vms.lock().get(&claim.uuid).map(|it| it.1.clone())
    }

    /// If it was read only just now.
    pub fn fresh(&self, claim: &Claim) -> Option<Arc<Vm>> {
        let (read, vm) = self.vms.lock().get(&claim.uuid).cloned()?;
        (read.elapsed() < FRESH).then_some(vm)
    }

    /// Whether it runs where it did, unlocked and with its name and tags. All who ask at about the
    /// same time share one request to each host.
    pub async fn runs_still(&self, api: &Api, claim: &Claim) -> bool {
        let Some(vm) = self.vm(claim) else {
            return false;
        };
        let fetch = |keys: Vec<(String, String)>| async move {
            let mut hosts = Vec::from_iter(keys.into_iter().map(|(host, _)| host));
            hosts.dedup();
            let lists = join_all(hosts.into_iter().map(|host| rows_of(api, host))).await;
            Ok(lists.into_iter().flatten().collect())
        };
        let key = (vm.host.clone(), vm.id.clone());
        let row = self.rows.ask(key, Duration::ZERO, fetch).await;
        row.ok().flatten().is_some_and(|row| {
            row.is_running()
                && row.lock.is_none()
                && row.name.as_deref() == vm.config.get("name")
                && row.tags == vm.config.text("tags")
        })
    }
}

/// None, if the host does not answer.
async fn rows_of(api: &Api, host: String) -> Vec<((String, String), Row)> {
    let rows = lookup::vms_on(api, &host).await;
    let keyed = |row: Row| ((host.clone(), row.vmid.to_string()), row);
    rows.into_iter().flatten().map(keyed).collect()
}
