//! The state that every server shares, and the one gate through which calls meet planned faults.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use super::addresses::Block;
use super::factory::Factory;
use super::fault::{Mishap, Operation, Plan};
use super::fleet::{EtcdId, Fleet};
use super::git::Rules;
use super::https::HangUp;
use super::kubernetes::Cluster;
use super::proxmox::Proxmox;

#[derive(Clone)]
pub struct Datacenter(Arc<Mutex<State>>);

pub struct State {
    pub fleet: Fleet,
    pub proxmox: Proxmox,
    pub plan: Plan,
    pub git: Rules,
    /// The real processes behind each etcd cluster.
    pub kubernetes: BTreeMap<EtcdId, Weak<Cluster>>,
}

impl Datacenter {
    pub fn new(block: Block) -> Self {
        let mut fleet = Fleet::new(block.leases());
        fleet.factory = Factory::at(block.factory());
        Self(Arc::new(Mutex::new(State {
            fleet,
            proxmox: Proxmox::default(),
            plan: Plan::default(),
            git: Rules::default(),
            kubernetes: BTreeMap::new(),
        })))
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// Runs `call`, as far as the fault planned for `operation` lets it. `None` is a planned
    /// failure, which the caller words as its API would.
    pub async fn admit<T: Send + 'static>(
        &self,
        operation: Option<Operation>,
        call: impl Future<Output = T> + Send + 'static,
    ) -> Result<Option<T>, HangUp> {
        let mishap = operation.and_then(|operation| self.lock().plan.strike(operation));
        match mishap {
            None => Ok(Some(call.await)),
            Some(Mishap::Fail) => Ok(None),
            Some(Mishap::LoseReply) => {
                call.await;
                Err(HangUp)
            }
            Some(Mishap::Delay(delay)) => {
                // A task of its own, so that the call lands even if its client is gone by then.
                let late = tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    call.await
                });
                late.await.map(Some).map_err(|_| HangUp)
            }
        }
    }
}

impl State {
    /// Lets everything that is due happen.
    pub fn advance(&mut self) {
        self.proxmox.advance(&mut self.fleet);
        self.fleet.advance();
    }
}
