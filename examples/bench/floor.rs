//! The critical path through what the infrastructure took, for a client that loses no time at all.

use crate::lab::Lab;
use crate::moments::{Moments, Schedule, any, is_cni, is_control_plane, is_flux};
use crate::setting::CONCURRENCY;

/// When a machine waits for its config, and how long it then takes to start its services.
struct Machine {
    is_control_plane: bool,
    in_maintenance: f64,
    installing: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    /// Each machine goes on as soon as it can, and the first control plane to be up founds etcd.
    Free,
    /// As butler's phases demand: no config before every machine has answered, and no etcd before
    /// every control plane has.
    Phased,
}

pub fn of(lab: &Lab, log: &Moments, order: Order) -> Schedule {
    let downloads = log.each("download-began");
    let downloads = downloads.map(|(_, image)| log.task("download", image));
    let image = latest(downloads);
    let machines = machines(lab, log, image);
    let healthy = latest(machines.iter().map(|it| it.in_maintenance));
    let installed = |machine: &Machine| match order {
        Order::Free => machine.in_maintenance + machine.installing,
        Order::Phased => healthy + machine.installing,
    };
    let control_planes = machines.iter().filter(|it| it.is_control_plane);
    let first = control_planes
        .clone()
        .map(installed)
        .fold(f64::MAX, f64::min);
    let bootstrap = match order {
        Order::Free => first,
        Order::Phased => latest(control_planes.map(installed)),
    };

    let api = bootstrap + log.api_ready() - log.first("bootstrap-accepted", any);
    let vip = api + log.vip_up() - log.first("workload-created", |it| it.contains("kube-vip"));
    let joining = log.joined() - log.vip_up().max(log.last("services-started", any));
    let joined = vip.max(latest(machines.iter().map(installed))) + joining;
    let networked = joined + log.networked() - log.first("workload-created", is_cni);
    let flux = networked + log.flux_running() - log.first("workload-created", is_flux);
    let applied = flux + log.applied() - log.first("flux-noticed", any);
    [
        image, healthy, first, api, vip, joined, networked, flux, applied, applied,
    ]
}

/// Control planes go first, and each machine takes the first of the provider's slots to be free.
fn machines(lab: &Lab, log: &Moments, image: f64) -> Vec<Machine> {
    let mut listed = lab.sandbox().machines;
    listed.sort_by_key(|it| (!is_control_plane(&it.name), it.vmid));
    let mut slots = [image; CONCURRENCY];
    let mut machines = Vec::new();
    for machine in &listed {
        let (name, host) = (&machine.name, machine.host.as_ref().unwrap());
        let vm = format!("{host}/{}", machine.vmid.unwrap());
        slots.sort_by(f64::total_cmp);
        slots[0] += log.task("qmcreate", &vm) + log.task("resize", &vm) + log.task("qmstart", &vm);
        let booting =
            log.first("maintenance", |it| it == name) - log.first("qmstart-ended", |it| it == vm);
        machines.push(Machine {
            is_control_plane: is_control_plane(name),
            in_maintenance: slots[0] + booting,
            installing: log.between("config-accepted", "services-started", name),
        });
    }
    machines
}

fn latest(times: impl Iterator<Item = f64>) -> f64 {
    times.fold(0.0, f64::max)
}
