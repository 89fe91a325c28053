//! A forecast changes nothing and waits for nothing, so what has answered one of its steps need not
//! be asked again by the next. A run asks every time.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use butler_ports::{Kube, NodeStatus, Result, Talos};

#[derive(Default)]
pub struct Seen(RefCell<Option<Answers>>);

#[derive(Default)]
struct Answers {
    nodes: BTreeMap<Ipv4Addr, NodeStatus>,
    ready_apis: BTreeSet<Ipv4Addr>,
}

/// Dropping it forgets all that was seen.
struct Keeping<'a>(&'a Seen);

impl Drop for Keeping<'_> {
    fn drop(&mut self) {
        self.0.0.take();
    }
}

impl Seen {
    /// Keeps answers for as long as the guard lives.
    pub fn keep(&self) -> impl Drop {
        self.0.replace(Some(Answers::default()));
        Keeping(self)
    }

    pub async fn probe(&self, talos: &dyn Talos, address: Ipv4Addr) -> Result<NodeStatus> {
        if let Some(Some(status)) = self.if_kept(|it| it.nodes.get(&address).cloned()) {
            return Ok(status);
        }
        let status = talos.probe(address).await?;
        self.if_kept(|it| it.nodes.insert(address, status.clone()));
        Ok(status)
    }

    pub async fn ready(&self, kube: &dyn Kube, address: Ipv4Addr) -> Result<()> {
        if self.if_kept(|it| it.ready_apis.contains(&address)) != Some(true) {
            kube.ready(address).await?;
            self.if_kept(|it| it.ready_apis.insert(address));
        }
        Ok(())
    }

    fn if_kept<T>(&self, then: impl FnOnce(&mut Answers) -> T) -> Option<T> {
        self.0.borrow_mut().as_mut().map(then)
    }
}
