//! Who founds, joins and leaves etcd. One real etcd holds each cluster's data; membership and
//! quorum are modelled here.

use std::fmt;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::boot::EtcdService;
use super::{Config, Fleet, Machine, MachineId};
use crate::kubernetes::Vip;
use crate::moment;

/// How long a learner takes to catch up.
const CATCH_UP: Duration = Duration::from_millis(300);
/// How long after its boot a control plane tries to join. Nothing makes it try again.
pub(super) const JOIN_TIMEOUT: Duration = Duration::from_mins(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EtcdId(u64);

pub struct Etcd {
    /// The founder's config.
    pub config: Arc<Config>,
    /// What the real etcd is to start from, until it has.
    pub snapshot: Option<Bytes>,
    pub members: Vec<EtcdMember>,
    /// How starting the real etcd went; unset until that is known.
    pub process: Option<Result<(), String>>,
    /// What kube-vip last raised.
    pub vip: Option<Vip>,
}

pub struct EtcdMember {
    pub id: u64,
    pub machine: MachineId,
    pub hostname: String,
    pub address: Ipv4Addr,
    learner_until: Option<Instant>,
}

/// What a node's etcd data says that the node is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Membership {
    pub cluster: EtcdId,
    member: u64,
}

impl EtcdMember {
    pub fn is_learner(&self) -> bool {
        self.learner_until.is_some()
    }
}

impl Fleet {
    /// The member that runs on this machine right now.
    pub fn etcd_member(&self, id: MachineId) -> Option<(EtcdId, &EtcdMember)> {
        let machine = self.machines.get(&id).filter(|it| it.can_serve())?;
        let Membership { cluster, member } = machine.data().etcd?;
        let etcd = self
            .etcd
            .get(&cluster)
            .filter(|etcd| etcd.process == Some(Ok(())))?;
        Some((cluster, etcd.members.iter().find(|it| it.id == member)?))
    }

    pub(super) fn is_running(&self, member: &EtcdMember) -> bool {
        self.etcd_member(member.machine)
            .is_some_and(|(_, running)| running.id == member.id)
    }

    /// Unset without quorum.
    pub fn leader(&self, cluster: EtcdId) -> Option<&EtcdMember> {
        let voters = self
            .etcd
            .get(&cluster)?
            .members
            .iter()
            .filter(|it| !it.is_learner());
        let mut running = voters.clone().filter(|member| self.is_running(member));
        if running.clone().count() > voters.count() / 2 {
            running.next()
        } else {
            None
        }
    }

    pub fn has_quorum(&self, cluster: EtcdId) -> bool {
        self.leader(cluster).is_some()
    }

    /// The VIP and its holder, who needs a working API to keep its lease.
    pub fn vip(&self, cluster: EtcdId) -> Option<(Ipv4Addr, &EtcdMember)> {
        let etcd = self
            .etcd
            .get(&cluster)
            .filter(|_| self.has_quorum(cluster))?;
        let vip = etcd.vip.as_ref()?;
        let holder = etcd
            .members
            .iter()
            .find(|member| member.hostname == vip.holder)?;
        self.is_running(holder).then_some((vip.address, holder))
    }

    /// A cluster lasts while any disk holds its data.
    pub(super) fn forget_erased_clusters(&mut self) {
        let stored = self
            .machines
            .values()
            .filter_map(|machine| machine.data().etcd);
        self.etcd
            .retain(|&id, _| stored.clone().any(|data| data.cluster == id));
    }

    /// Moves a control plane on; `reachable` is the working cluster behind its endpoint.
    pub(super) fn advance_etcd(&mut self, id: MachineId, reachable: Option<EtcdId>) {
        let Some(machine) = self.machines.get(&id).filter(|it| it.can_serve()) else {
            return;
        };
        let Some(boot) = machine.boot().filter(|boot| !boot.is_departing()) else {
            return;
        };
        match (machine.data().etcd, boot.etcd, reachable) {
            (Some(membership), ..) => self.promote(membership),
            (None, EtcdService::Founds { due, recovers }, _) if due <= Instant::now() => {
                // With nothing to recover from, the service keeps failing.
                if !recovers || boot.snapshot.is_some() {
                    self.found(id, boot.snapshot.clone().filter(|_| recovers));
                }
            }
            (None, EtcdService::Joins, Some(cluster)) if boot.since.elapsed() < JOIN_TIMEOUT => {
                self.join(id, cluster);
            }
            (None, ..) => {}
        }
    }

    /// Like Talos, this asks no other node whether a cluster exists already.
    fn found(&mut self, id: MachineId, snapshot: Option<Bytes>) {
        let Some(config) = self.machines.get(&id).and_then(Machine::config).cloned() else {
            return;
        };
        let siblings = self
            .etcd
            .values()
            .filter(|it| it.config.shares_authority_with(&config));
        self.peak_etcd_clusters = self.peak_etcd_clusters.max(siblings.count() + 1);
        let cluster = EtcdId(self.next_serial());
        self.etcd.insert(
            cluster,
            Etcd {
                config,
                snapshot,
                members: Vec::new(),
                process: None,
                vip: None,
            },
        );
        self.enlist(id, cluster, None);
    }

    /// A joining node first removes any member of its own name. etcd takes one learner at a time.
    fn join(&mut self, id: MachineId, cluster: EtcdId) {
        let (Some(machine), Some(etcd)) = (self.machines.get(&id), self.etcd.get_mut(&cluster))
        else {
            return;
        };
        let hostname = machine.hostname();
        etcd.members.retain(|member| member.hostname != hostname);
        if !etcd.members.iter().any(EtcdMember::is_learner) {
            self.enlist(id, cluster, Some(Instant::now() + CATCH_UP));
        }
    }

    fn enlist(&mut self, id: MachineId, cluster: EtcdId, learner_until: Option<Instant>) {
        let (Some(machine), Some(etcd)) = (self.machines.get_mut(&id), self.etcd.get_mut(&cluster))
        else {
            return;
        };
        let (member, hostname) = (fastrand::u64(1..), machine.hostname());
        tracing::debug!(hostname, %cluster, "entered etcd");
        let address = machine.address().unwrap_or(Ipv4Addr::UNSPECIFIED);
        etcd.members.push(EtcdMember {
            id: member,
            machine: id,
            hostname,
            address,
            learner_until,
        });
        if let Some(installation) = &mut machine.installation {
            installation.data.etcd = Some(Membership { cluster, member });
        }
    }

    fn promote(&mut self, Membership { cluster, member }: Membership) {
        let quorum = self.has_quorum(cluster);
        let etcd = self.etcd.get_mut(&cluster).filter(|_| quorum);
        if let Some(member) =
            etcd.and_then(|etcd| etcd.members.iter_mut().find(|it| it.id == member))
            && (member
                .learner_until
                .take_if(|until| *until <= Instant::now()))
            .is_some()
        {
            moment::note("promoted", &member.hostname);
        }
    }

    /// Says whether there was such a member. The checks are etcd's own. The member keeps its data,
    /// and so never joins again.
    pub fn remove_member(&mut self, cluster: EtcdId, id: u64) -> Result<bool, &'static str> {
        let etcd = self.etcd.get(&cluster).filter(|_| self.has_quorum(cluster));
        let members = &etcd.ok_or("etcdserver: no leader")?.members;
        let others = members.iter().filter(|it| it.id != id && !it.is_learner());
        let running = others.clone().filter(|it| self.is_running(it)).count();
        match others.count() {
            0 => {
                return Err(
                    "etcdserver: re-configuration failed due to not enough started members",
                );
            }
            voters if running <= voters / 2 => return Err("etcdserver: unhealthy cluster"),
            _ => {}
        }
        let was_member = members.iter().any(|it| it.id == id);
        (self.etcd.entry(cluster)).and_modify(|etcd| etcd.members.retain(|it| it.id != id));
        Ok(was_member)
    }

    /// Removes the node's member and its data. It joins again at its next boot.
    pub fn leave_etcd(&mut self, id: MachineId) -> Result<(), &'static str> {
        let (cluster, member) = self.etcd_member(id).ok_or("etcd is not running")?;
        self.remove_member(cluster, member.id)?;
        self.machines.entry(id).and_modify(|machine| {
            if let Some(installation) = &mut machine.installation {
                installation.data.etcd = None;
            }
            if let Some(boot) = machine.boot_mut() {
                boot.etcd = EtcdService::Stopped;
            }
        });
        Ok(())
    }

    /// In the cluster that is worst off. One whose real etcd has not started has no voters yet.
    pub(super) fn voters_down(&self) -> usize {
        let is_down = |member: &&EtcdMember| !member.is_learner() && !self.is_running(member);
        let started = self.etcd.values().filter(|it| it.process == Some(Ok(())));
        let down = started.map(|etcd| etcd.members.iter().filter(is_down).count());
        down.max().unwrap_or_default()
    }
}

impl fmt::Display for EtcdId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
