//! The services of a configured node, each as the history that Talos keeps of it.

use tokio::time::Instant;

use super::boot::{Boot, EtcdService};
use super::etcd::JOIN_TIMEOUT;
use super::kubelet::RESTART;
use super::machine::WARM_UP;
use super::{Fleet, Machine, MachineId};
use butler_model::Role;

pub struct Service {
    pub id: &'static str,
    /// Oldest first, and never empty.
    pub events: Vec<Event>,
    /// Unset until its first check.
    pub healthy: Option<bool>,
}

pub struct Event {
    pub state: &'static str,
    pub at: Instant,
    pub message: String,
}

impl Service {
    fn starting(id: &'static str, at: Instant) -> Self {
        let (events, healthy) = (Vec::new(), None);
        Self {
            id,
            events,
            healthy,
        }
        .then("Starting", at, "Starting service")
    }

    fn then(mut self, state: &'static str, at: Instant, message: &str) -> Self {
        let message = message.to_owned();
        self.events.push(Event { state, at, message });
        self
    }

    fn running(mut self, at: Instant, healthy: bool) -> Self {
        self.healthy = Some(healthy);
        self.then("Running", at, "Started task")
    }

    pub fn is_up(&self) -> bool {
        self.healthy == Some(true)
    }
}

impl Fleet {
    pub fn services(&self, id: MachineId) -> Vec<Service> {
        let Some((machine, boot)) = (self.machines.get(&id)).and_then(|it| Some((it, it.boot()?)))
        else {
            return Vec::new();
        };
        let plain = |id, is_up: bool, since| match is_up {
            true => Service::starting(id, boot.since).running(since, true),
            false => waiting(Service::starting(id, boot.since)),
        };
        let warm = boot.since + WARM_UP;
        let mut services = vec![
            plain("apid", true, boot.since),
            plain("cri", machine.is_warm(), warm),
            plain("machined", true, boot.since),
            kubelet(machine, boot),
        ];
        if (boot.config.as_ref()).is_some_and(|it| it.role == Role::ControlPlane) {
            services.push(plain("trustd", machine.can_serve(), warm));
            services.push(self.etcd_service(id, machine, boot));
        }
        if machine.agent_waits() {
            let port = "Waiting for file \"/dev/virtio-ports/org.qemu.guest_agent.0\" to exist";
            let agent = Service::starting("ext-qemu-guest-agent", boot.since);
            services.push(agent.then("Waiting", boot.since, port));
        }
        services.sort_by_key(|service| service.id);
        services
    }

    fn etcd_service(&self, id: MachineId, machine: &Machine, boot: &Boot) -> Service {
        let started = boot.bootstrap_requested.unwrap_or(boot.since);
        let service = Service::starting("etcd", started);
        if !machine.can_serve() {
            return waiting(service);
        }
        let service = service.then("Preparing", started, "Running pre state");
        let failure = |cause| format!("Failed to run pre stage: {cause}");
        match (self.etcd_member(id), boot.etcd) {
            (Some((cluster, member)), _) => {
                service.running(started, self.has_quorum(cluster) && !member.is_learner())
            }
            _ if machine.data().etcd.is_some() => service,
            (None, EtcdService::Joins) if boot.since.elapsed() >= JOIN_TIMEOUT => {
                let cause = failure("failed to build initial etcd cluster: timeout");
                service.then("Failed", started + JOIN_TIMEOUT, &cause)
            }
            (None, EtcdService::Founds { recovers: true, .. }) if boot.snapshot.is_none() => {
                service.then("Failed", started, &failure("error verifying snapshot"))
            }
            (None, EtcdService::Stopped) => service.then("Finished", started, "Service finished"),
            (None, _) => service,
        }
    }
}

fn kubelet(machine: &Machine, boot: &Boot) -> Service {
    let Some(start) = boot.kubelet.start().filter(|_| machine.can_serve()) else {
        return waiting(Service::starting("kubelet", boot.since));
    };
    let service = Service::starting("kubelet", start.at);
    let service = service.then("Preparing", start.at, "Running pre state");
    let ready = start.at + RESTART;
    match &start.unknown_flag {
        _ if Instant::now() < ready => service,
        None => service.running(ready, true),
        Some(flag) => {
            let exit = format!(
                "Error running Containerd(kubelet), going to restart forever: task \"kubelet\" \
                 failed: exit code 1 (last log \"unknown flag: --{flag}\")"
            );
            service.running(ready, false).then("Waiting", ready, &exit)
        }
    }
}

fn waiting(service: Service) -> Service {
    let at = service.events.last().map_or_else(Instant::now, |it| it.at);
    service.then("Waiting", at, "Waiting for volumes, time sync")
}
