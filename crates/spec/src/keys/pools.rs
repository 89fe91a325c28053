//! `pools`.

use std::collections::HashSet;
use std::fmt::Display;
use std::net::Ipv4Addr;

use super::metal::LabelsForm;
use super::options::TAINT;
use super::patches::{self, PatchForm, TypedPatch};
use super::{Context, hetzner};
use crate::form::{Choice, Key, List, Nested, Required, Whole, address, block, label, size};
use crate::problem::Report;
use crate::{Labels, Pool, Size, Taint, limits};
use butler_model::{NodeName, Role};

pub const POOL: Nested<PoolKeys> = Nested::like("{name: cp, role: control-plane, count: 3}");

pub const ROLE: Choice<Role> = Choice(&[
    (
        Role::ControlPlane,
        &[
            "control-plane",
            "controlplane",
            "control-planes",
            "controller",
            "cp",
            "master",
        ],
    ),
    (Role::Worker, &["worker", "workers"]),
]);

/// Of a hostname.
const LONGEST_NAME: usize = 63;
const MOST_EXTRA_DISKS: usize = 32;

block! {
    pub struct PoolKeys {
        /// The pool's name. Its nodes are called `<cluster>-<pool>-<n>`.
        name: String = Required(label("cp")),
        /// What its nodes do.
        role: Role = Required(ROLE),
        /// How many nodes it has. Control planes must add up to an odd number.
        count: u32 = Whole(0..=limits::NODES),
        /// How many nodes of a worker pool are upgraded or removed at once.
        max_unavailable: u32 = Whole(1..=limits::NODES),
        /// Cores for each machine.
        cpu: u32 = Whole(1..=1024),
        /// Memory for each machine. GB means GiB.
        memory: Size = size("8GiB"),
        /// The size of each machine's disk. GB means GiB.
        disk: Size = size("50GiB"),
        /// On metal, the labels of the machines that it takes.
        selector: Labels = LabelsForm,
        /// On Nutanix, the sizes of further disks, which Talos leaves for your data.
        extra_disks: Vec<Key<Size>> = List(size("100GiB")),
        /// On Hetzner, the server type. `cpu`, `memory` and `disk` are then the least it must have.
        server_type: String = hetzner::name("cx33"),
        /// Static addresses, the first for node 1. Without them, nodes use DHCP.
        addresses: Vec<Key<Ipv4Addr>> = List(address("192.0.2.11")),
        /// Labels for its Nodes in Kubernetes.
        labels: Labels = LabelsForm,
        /// Taints for its Nodes, as in `dedicated=storage:NoSchedule`.
        taints: Vec<Key<Taint>> = List(TAINT),
        /// Machine config patches for this pool, applied after those under `talos`.
        patches: Vec<Key<TypedPatch>> = List(PatchForm),
    }
}

/// The pools that have a name and a role, cut short where they pass the limit on nodes.
pub fn resolve(
    list: &Key<Vec<Key<PoolKeys>>>,
    context: Context<'_>,
    report: &mut Report,
) -> Vec<Pool> {
    let mut pools = Vec::new();
    let mut names = HashSet::new();
    let mut nodes = 0;
    for (_, keys) in list.items() {
        if keys.name.get().is_some_and(|name| !names.insert(name)) {
            report.error(keys.name.problem(
                "is the name of an earlier pool",
                "give each pool its own name",
            ));
        }
        let Some(pool) = keys.resolve(context, report) else {
            continue;
        };
        nodes += pool.count;
        if nodes > limits::NODES {
            let what = format!("brings the cluster to more than {} nodes", limits::NODES);
            report.error(
                keys.count
                    .problem(&what, "Kubernetes supports no more; lower the counts"),
            );
            return pools;
        }
        pools.push(pool);
    }
    check_quorum(list, context, report);
    pools
}

fn check_quorum(list: &Key<Vec<Key<PoolKeys>>>, context: Context<'_>, report: &mut Report) {
    let pools = || list.items().map(|(_, keys)| keys);
    let voting = || pools().filter(|keys| keys.role.get() == Some(&Role::ControlPlane));
    if !list.is_sound()
        || pools().any(|keys| keys.role.is_faulty())
        || voting().any(|keys| keys.count.is_faulty())
    {
        return;
    }
    let count: u32 = voting().map(|keys| keys.count(context)).sum();
    let problem = match voting().last() {
        Some(keys) if count == 0 => keys
            .count
            .problem("leaves no control plane", "use 1, 3 or 5"),
        Some(keys) if count.is_multiple_of(2) => keys.count.problem(
            &format!("makes {count} control planes, an even number"),
            format!(
                "use {} or {}: etcd needs a majority, so {count} survive no more failures than {0}",
                count - 1,
                count + 1
            ),
        ),
        Some(_) => return,
        None => list.problem(
            "has no control plane",
            "add a pool with `role: control-plane`",
        ),
    };
    report.error(problem.provisional_if(voting().any(|keys| keys.count.is_unset())));
}

impl PoolKeys {
    fn recorded<'a>(&self, context: Context<'a>) -> Option<&'a Pool> {
        let mut pools = context.recorded?.pools.iter();
        pools.find(|pool| Some(&pool.name) == self.name.get())
    }

    fn count(&self, context: Context<'_>) -> u32 {
        match self.addresses.get().map_or(0, Vec::len) {
            0 => self
                .count
                .or_recorded(self.recorded(context).map(|was| &was.count), 1u32),
            listed => self
                .count
                .or(u32::try_from(listed).unwrap_or(limits::NODES)),
        }
    }

    fn resolve(&self, context: Context<'_>, report: &mut Report) -> Option<Pool> {
        let was = self.recorded(context);
        let count = self.count(context);
        self.check_size(report);
        self.check_max_unavailable(report);
        self.check_addresses(count, report);
        let name = self.name.value()?;
        let longest = NodeName::new(context.cluster, &name, count.max(1));
        if longest.as_str().len() > LONGEST_NAME {
            let what =
                format!("makes the hostname `{longest}`, of more than {LONGEST_NAME} characters");
            report.error(
                self.name
                    .problem(&what, "shorten the pool's name or the cluster's"),
            );
        }
        let extra_disks = self.extra_disks(context, report);
        let server_type = self.server_type(context, report);
        let role = self.role.value()?;
        let (cpu, gib, disk) = match (context.on_hetzner, role) {
            // One of each leaves a laptop with 8 GiB room for its own work.
            (false, Role::ControlPlane) if context.on_libvirt => (2, 3, 20),
            (false, Role::Worker) if context.on_libvirt => (2, 2, 20),
            (false, _) => (4u32, 8, 50),
            (true, Role::ControlPlane) => (2, 2, 10),
            (true, Role::Worker) => (1, 1, 10),
        };
        let was = was.filter(|was| was.server_type.is_some() == context.on_hetzner);
        Some(Pool {
            role,
            count,
            max_unavailable: self.max_unavailable.or(1u32),
            cpu: self.cpu.or_recorded(was.map(|was| &was.cpu), cpu),
            memory: self
                .memory
                .or_recorded(was.map(|was| &was.memory), Size::from_gib(gib)),
            disk: self
                .disk
                .or_recorded(was.map(|was| &was.disk), Size::from_gib(disk)),
            extra_disks,
            server_type,
            selector: self.selector.value().unwrap_or_default(),
            labels: self.labels.value().unwrap_or_default(),
            taints: self.taints(report),
            addresses: self.addresses.values(),
            patches: patches::resolve(&self.patches, &format!("pools.{name}")),
            name,
        })
    }

    fn taints(&self, report: &mut Report) -> Vec<Taint> {
        let mut seen = HashSet::new();
        for (place, _) in
            (self.taints.items()).filter(|(_, it)| !seen.insert((&it.key, &it.effect)))
        {
            report.error(place.problem("repeats a key and an effect", "keep one of them"));
        }
        self.taints.values()
    }

    fn extra_disks(&self, context: Context<'_>, report: &mut Report) -> Vec<Size> {
        let (key, sizes) = (&self.extra_disks, self.extra_disks.values());
        if !sizes.is_empty() && !context.on_nutanix && !context.in_doubt {
            report.error(key.problem("is for Nutanix only", "remove it, and raise `disk`"));
        } else if sizes.len() > MOST_EXTRA_DISKS {
            let what = format!("lists more than {MOST_EXTRA_DISKS} disks");
            report.error(key.problem(&what, "list fewer and larger ones"));
        }
        for (place, _) in key.items().filter(|(_, size)| size.mib() == 0) {
            report.error(place.problem("holds nothing", "use 1GiB or more"));
        }
        sizes
    }

    fn server_type(&self, context: Context<'_>, report: &mut Report) -> Option<String> {
        let key = &self.server_type;
        if context.on_hetzner {
            return key.or_missing(None, "add it, as in `serverType: cx33`", report);
        }
        if key.get().is_some() && !context.in_doubt {
            let fix = "remove it, and set `cpu`, `memory` and `disk`";
            report.error(key.problem("is for Hetzner only", fix));
        }
        None
    }

    /// Against the least that Talos documents.
    fn check_size(&self, report: &mut Report) {
        let (node, least) = match self.role.get() {
            Some(Role::ControlPlane) => ("a control plane", 2),
            _ => ("a node", 1),
        };
        check_least(&self.cpu, least, node, report);
        check_least(&self.memory, Size::from_gib(least.into()), node, report);
        check_least(&self.disk, Size::from_gib(10), node, report);
    }

    fn check_max_unavailable(&self, report: &mut Report) {
        if self.role.get() == Some(&Role::ControlPlane) && self.max_unavailable.or(1u32) > 1 {
            let fix = "remove it: control planes change one at a time, so that etcd keeps quorum";
            report.error(self.max_unavailable.problem("is more than 1", fix));
        }
    }

    fn check_addresses(&self, count: u32, report: &mut Report) {
        let listed = self.addresses.get().map_or(0, Vec::len);
        if listed > 0 && listed < count as usize {
            let what = format!("lists {listed} for {count} nodes");
            let fix = "give each node an address, or remove the list to use DHCP";
            report.error(self.addresses.problem(&what, fix));
        }
    }
}

fn check_least<T: PartialOrd + Display>(key: &Key<T>, least: T, node: &str, report: &mut Report) {
    if key.get().is_some_and(|value| *value < least) {
        let what = format!("is too small for Talos on {node}");
        report.error(key.problem(&what, format!("use {least} or more")));
    }
}
