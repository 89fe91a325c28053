//! The provider itself, for what butler asks of it only once a cluster is at work.

use butler_adapters::Libvirt;
use butler_manifests::hardware::Fit;
use butler_model::Claim;
use butler_ports::{Hypervisor, Provider};
use butler_spec::{Machine, Spec};

use crate::host::Host;

/// A node's machine, and what the host's file now asks of it.
pub struct Subject {
    pub libvirt: Libvirt,
    pub claim: Claim,
    pub wanted: Machine,
}

impl Subject {
    pub fn of(host: &Host, node: &str) -> Self {
        let spec: Spec = serde_json::from_value(host.spec()).unwrap();
        let libvirt = Libvirt::new(spec.libvirt().unwrap(), &spec, |_| {}).unwrap();
        let mut claims = wait(libvirt.marked(&spec.name)).unwrap().into_iter();
        let claim = claims.find(|it| it.node.as_str() == node).unwrap();
        Self {
            wanted: spec.profile_of(&claim).unwrap().machine.clone(),
            libvirt,
            claim,
        }
    }

    pub fn hardware(&self) -> Machine {
        wait(self.libvirt.hardware(&self.claim)).unwrap()
    }

    pub fn fit(&self) -> Fit {
        Fit::of(&self.hardware(), &self.wanted, &self.libvirt.usual_card())
    }
}

pub fn wait<T>(call: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build().unwrap().block_on(call)
}
