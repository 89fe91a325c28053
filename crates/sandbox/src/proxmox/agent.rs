//! Guest agents, and the API's few workers, one of which each query to a silent agent holds.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::call::{ApiError, Call};
use super::{HOSTS, Host, Proxmox, Reply};
use crate::addresses::PREFIX_LENGTH;
use crate::datacenter::Datacenter;
use crate::fleet::Fleet;

const WORKERS: usize = 3;
/// An agent that starts within this time finds the query waiting, and answers it.
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const GLANCE: Duration = Duration::from_millis(10);

/// Those of one host.
pub struct Workers {
    free: Arc<Semaphore>,
    /// Each that waits for an agent holds a copy.
    waiting: Arc<()>,
}

impl Default for Workers {
    fn default() -> Self {
        Self {
            free: Arc::new(Semaphore::new(WORKERS)),
            waiting: Arc::default(),
        }
    }
}

/// Returns once a worker of the call's host could answer it.
pub async fn take_worker(call: &Call, datacenter: &Datacenter) {
    let segments = call.segments();
    let ["nodes", name, path @ ..] = &segments[..] else {
        return;
    };
    let Some(host) = HOSTS.iter().position(|it| it == name) else {
        return;
    };
    let free = datacenter.lock().proxmox.workers[host].free.clone();
    let _worker = free.acquire().await;
    let ["qemu", vmid, "agent", ..] = path else {
        return;
    };
    let is_silent = || {
        let state = datacenter.lock();
        (vmid.parse().ok()).is_some_and(|it| state.proxmox.is_silent(&state.fleet, HOSTS[host], it))
    };
    if !is_silent() {
        return;
    }
    let _waiting = datacenter.lock().proxmox.count_waiting(host);
    let deadline = Instant::now() + PING_TIMEOUT;
    while Instant::now() < deadline && is_silent() {
        sleep(GLANCE).await;
    }
}

impl Proxmox {
    fn count_waiting(&mut self, host: usize) -> Arc<()> {
        let waiting = &self.workers[host].waiting;
        self.peak_agent_queries = self.peak_agent_queries.max(Arc::strong_count(waiting));
        waiting.clone()
    }

    fn is_silent(&self, fleet: &Fleet, host: Host, vmid: u32) -> bool {
        let vm = (self.find(host, vmid).ok()).filter(|it| it.settings.has_agent());
        (vm.and_then(|it| fleet.machines.get(&it.machine)))
            .is_some_and(|it| it.is_on() && !it.agent_answers())
    }

    pub(super) fn interfaces(&self, fleet: &Fleet, host: Host, vmid: u32) -> Reply {
        self.require(&format!("/vms/{vmid}"), "VM.GuestAgent.Audit")?;
        let vm = self.find(host, vmid).map_err(ApiError::failed)?;
        if !vm.settings.has_agent() {
            return Err(ApiError::failed("No QEMU guest agent configured"));
        }
        if !vm.is_running(fleet) {
            return Err(ApiError::failed(format!("VM {vmid} is not running")));
        }
        let machine = (fleet.machines.get(&vm.machine)).filter(|it| it.agent_answers());
        let machine = machine.ok_or_else(|| ApiError::failed("QEMU guest agent is not running"))?;
        let v4 = |address: Ipv4Addr, prefix: u8| json!({"ip-address-type": "ipv4", "ip-address": address, "prefix": prefix});
        let link_local = json!({"ip-address-type": "ipv6", "ip-address": "fe80::1", "prefix": 64});
        let own = machine.address().map(|own| v4(own, PREFIX_LENGTH));
        let vip = fleet.vip_of(vm.machine).map(|vip| v4(vip, 32));
        let addresses = Value::from_iter(own.into_iter().chain(vip).chain([link_local]));
        let mut links = vec![
            json!({"name": "lo", "hardware-address": "00:00:00:00:00:00", "ip-addresses": [v4(Ipv4Addr::LOCALHOST, 8)]}),
            json!({"name": "sit0", "hardware-address": "00:00:00:00:00:00"}),
            json!({"name": "eth0", "hardware-address": machine.hardware.mac, "ip-addresses": addresses}),
        ];
        let others = (1..).zip(&machine.hardware.other_cards);
        links.extend(
            others.map(|(n, mac)| json!({"name": format!("eth{n}"), "hardware-address": mac})),
        );
        Ok(json!({"result": links}))
    }
}
