//! etcd's membership, and who can reach the Kubernetes API that rests on it.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use super::{Boot, Store, VIP, Vm, World};
use butler_model::Role;
use butler_model::{Event, Status, StepKind};
use butler_ports::EtcdMember;

#[derive(Clone)]
pub struct Etcd {
    pub members: Vec<EtcdMember>,
    pub store: Store,
    /// The node that kube-vip has raised the VIP on.
    pub vip_holder: Option<String>,
    /// A snapshot has been saved, or the journal says why not.
    pub is_accounted_for: bool,
    pub is_restored: bool,
    /// Since when the kubelet of each of these Nodes has not reported.
    pub silences: BTreeMap<String, Duration>,
}

impl World {
    pub fn found_etcd(&mut self, vm: u32, snapshot: Option<&Store>) {
        self.judge_founding(vm);
        let config = self.vms[&vm].config.clone().unwrap();
        let id = self.serial();
        let founder = EtcdMember {
            id,
            hostname: self.vm(vm).name.clone(),
            peer: None,
            learner: false,
        };
        let etcd = Etcd {
            members: vec![founder],
            store: snapshot.cloned().unwrap_or_else(|| Store::new(&config)),
            vip_holder: None,
            is_restored: snapshot.is_some(),
            is_accounted_for: self.is_etcd_written_off(),
            silences: BTreeMap::new(),
        };
        self.etcds.insert(id, etcd);
        self.vm(vm).etcd = Some(id);
    }

    /// Whether a wipe has begun before the bootstrap that it takes back has come to anything.
    fn is_etcd_written_off(&self) -> bool {
        let last = self.journal.last().map(|it| &it.event);
        matches!(last, Some(Event::SnapshotSkipped { .. }))
            || self.journaled.status(&StepKind::Etcd.id()) == Some(Status::Undoing)
    }

    /// The members of this etcd that are running.
    pub fn running_members(&self, etcd: u64) -> impl Iterator<Item = &Vm> {
        (self.vms.values()).filter(move |vm| vm.running_etcd() == Some(etcd))
    }

    pub fn has_quorum(&self, etcd: u64) -> bool {
        self.is_quorum(etcd, &self.etcds[&etcd].members)
    }

    fn is_quorum(&self, etcd: u64, members: &[EtcdMember]) -> bool {
        let voters = members.iter().filter(|it| !it.learner);
        let running = voters.clone().filter(|it| self.is_running(etcd, it));
        running.count() * 2 > voters.count()
    }

    fn is_running(&self, etcd: u64, member: &EtcdMember) -> bool {
        self.running_members(etcd)
            .any(|vm| vm.name == member.hostname)
    }

    /// The checks that Talos makes before it upgrades a member.
    pub fn allows_upgrade(&self, etcd: u64) -> Result<(), &'static str> {
        let members = &self.etcds[&etcd].members;
        if members.len() == 2 {
            return Err("two etcd members are too few to keep a quorum");
        }
        let is_healthy = |it: &EtcdMember| !it.learner && self.is_running(etcd, it);
        (members.iter().all(is_healthy).then_some(())).ok_or("an etcd member is not healthy")
    }

    /// As etcd does, keeps a running voter that the quorum cannot do without.
    pub fn remove_member(&mut self, etcd: u64, id: u64) -> Result<(), &'static str> {
        if !self.has_quorum(etcd) {
            return Err("etcd has no leader");
        }
        let mut members = self.etcds[&etcd].members.clone();
        let Some(member) = members.extract_if(.., |it| it.id == id).next() else {
            return Ok(());
        };
        if !self.is_quorum(etcd, &members) {
            return Err("etcd would lose its quorum");
        }
        self.etcds.get_mut(&etcd).unwrap().members = members;
        for vm in self.vms.values_mut() {
            vm.is_expelled |= vm.etcd == Some(etcd) && vm.name == member.hostname;
        }
        Ok(())
    }

    /// The machine that has the VIP, while its API works.
    pub fn vip_holder(&self) -> Option<&Vm> {
        self.etcds.iter().find_map(|(id, etcd)| {
            let holder = etcd.vip_holder.as_ref()?;
            let vm = self.running_members(*id).find(|vm| vm.name == *holder)?;
            self.has_quorum(*id).then_some(vm)
        })
    }

    /// The etcd behind the Kubernetes API that answers at `address`.
    pub fn api_at(&self, address: Ipv4Addr) -> Option<u64> {
        let vm = match address {
            VIP => self.vip_holder()?,
            _ if Some(address) == self.balancer => {
                return self.ours().find_map(|vm| self.api_at(vm.address));
            }
            _ => self.at(address)?.1,
        };
        (vm.running_etcd()).filter(|etcd| vm.services.has_api_server && self.has_quorum(*etcd))
    }

    /// Nodes find the cluster only through the endpoint in their configs. Says whether anything changed.
    pub(super) fn tend_etcd(&mut self) -> bool {
        let vms = &self.vms;
        (self.etcds).retain(|id, _| vms.values().any(|vm| vm.etcd == Some(*id)));
        let mut changed = false;
        for id in Vec::from_iter(self.vms.keys().copied()) {
            let vm = &self.vms[&id];
            if vm.boot != Boot::Up || vm.mark.is_none() || vm.config.is_none() {
                continue;
            }
            let behind_endpoint = || self.api_at(vm.config.as_ref()?.endpoint);
            let cluster = self.api_at(vm.address).or_else(behind_endpoint);
            let may_join = |etcd: &u64| {
                let has_other_data = vm.is_expelled || vm.etcd.is_some_and(|own| own != *etcd);
                vm.role() == Some(Role::ControlPlane)
                    && !has_other_data
                    && !vm.has_given_up_joining(self.now)
            };
            if let Some(etcd) = cluster.filter(may_join) {
                changed |= self.admit(id, etcd);
            }
            let holds_vip = |vm: &Vm| (vm.config.iter()).any(|it| it.addresses.contains(&VIP));
            if self.ours().any(|vm| vm.boot == Boot::Up && holds_vip(vm)) {
                changed |= !std::mem::replace(&mut self.vm(id).has_certificate, true);
            }
            let vm = self.vm(id);
            if cluster.is_some() && (vm.kubelet != cluster || !vm.has_certificate) {
                (vm.kubelet, vm.has_certificate) = (cluster, true);
                changed = true;
            }
        }
        changed
    }

    /// Takes a control plane one step towards voting. A wiped one takes its old seat.
    fn admit(&mut self, vm: u32, etcd: u64) -> bool {
        let (hostname, id) = (self.vm(vm).name.clone(), self.serial());
        let was_empty = self.vm(vm).etcd.replace(etcd).is_none();
        let members = &mut self.etcds.get_mut(&etcd).unwrap().members;
        match members.iter_mut().find(|it| it.hostname == hostname) {
            Some(member) => std::mem::take(&mut member.learner) || was_empty,
            None => {
                members.push(EtcdMember {
                    id,
                    hostname,
                    peer: None,
                    learner: true,
                });
                true
            }
        }
    }
}
