//! Cheaper looks at the VMs whose whole mark has been read once in this run. No change relies on
//! them, and anything unexpected is left to a full lookup.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use serde::Deserialize;
use uuid::Uuid;

use super::api::{Api, Request};
use super::lookup::Vm;
use super::mark;
use crate::batcher::Batcher;
use butler_model::Claim;

/// A row of a host's own list, which unlike the cluster's is live.
#[derive(Clone, Deserialize)]
struct Row {
    vmid: u32,
    name: Option<String>,
    status: String,
    lock: Option<String>,
    #[serde(default)]
    tags: String,
}

pub struct VmCache {
    /// Those that were running, by the UUID in their claims.
    vms: Mutex<BTreeMap<Uuid, Arc<Vm>>>,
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

    pub fn remember(&self, claim: &Claim, vm: Vm) {
        self.vms.lock().insert(claim.uuid, Arc::new(vm));
    }

    pub fn forget(&self, claim: &Claim) {
        self.vms.lock().remove(&claim.uuid);
    }

    pub fn vm(&self, claim: &Claim) -> Option<Arc<Vm>> {
        self.vms.lock().get(&claim.uuid).cloned()
    }

    /// Whether it runs where it did, unlocked and with its name and tag. All who ask at about the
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
            row.status == "running"
                && row.lock.is_none()
                && row.name == vm.config.name
                && mark::has_tag(&row.tags, &mark::id_tag(claim))
        })
    }
}

/// None, if the host does not answer.
async fn rows_of(api: &Api, host: String) -> Vec<((String, String), Row)> {
    let rows = api
        .call::<Vec<Row>>(Request::get(&["nodes", &host, "qemu"]))
        .await;
    let keyed = |row: Row| ((host.clone(), row.vmid.to_string()), row);
    rows.into_iter().flatten().map(keyed).collect()
}
