//! Checks the machines against one another, the network and the pools.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use super::host::HostKeys;
use crate::form::Key;
use crate::keys::machine::MachineKeys;
use crate::keys::network::NetworkKeys;
use crate::keys::pools::PoolKeys;
use crate::keys::{Context, FileKeys};
use crate::problem::Report;
use crate::{Host, Labels, Node, Pool};
use butler_model::Role;

type Listed<'a> = (&'a HostKeys, Host);

pub fn check(file: &FileKeys, pools: &[Pool], context: Context<'_>, report: &mut Report) {
    let provider = file.provider.keys();
    let of_pools = || file.pools.items().map(|(_, keys)| keys);
    let Some(metal) = provider.metal.get() else {
        return;
    };
    of_pools().for_each(|keys| check_pool_keys(keys, report));
    let profiles = || of_pools().flat_map(PoolKeys::profiles);
    for keys in profiles().map(|it| &it.machine).chain(file.machines.get()) {
        check_sizes(keys, report);
    }
    // Their own mistakes have been reported already.
    let hosts: Vec<Listed<'_>> = metal.hosts(&mut Report::default()).collect();
    let keys = || hosts.iter().map(|(keys, _)| *keys);

    let network = file.network.keys();
    let waiting = (hosts.iter()).filter_map(|(keys, host)| host.maintenance_ip.and(Some(*keys)));
    let addresses = [&network.vip]
        .into_iter()
        .chain(keys().map(|it| &it.ip_address));
    check_distinct(
        addresses.chain(waiting.map(|it| &it.maintenance_ip)),
        report,
    );
    check_distinct(keys().map(|it| &it.hostname), report);
    check_distinct(keys().map(|it| &it.mac), report);
    let by_address = keys().filter(|it| it.bmc_url.is_unset());
    check_distinct(by_address.map(|it| &it.bmc_ip), report);
    // One controller may serve several machines, each of which is then found by its MAC.
    let names_system = |it: &&HostKeys| {
        it.bmc_url
            .get()
            .is_some_and(|url| url.path().contains("/Systems/"))
    };
    check_distinct(keys().filter(names_system).map(|it| &it.bmc_url), report);

    for listed in &hosts {
        check_network(listed, &network, pools, context, report);
        check_selectors(listed, pools, report);
        if !metal.tinkerbell.is_unset() {
            check_for_tinkerbell(listed, &hosts, report);
        }
    }
    let is_whole = metal.hardware.get().is_some()
        && metal.hardware.is_sound()
        && hosts.len() == metal.hardware.items().count()
        && !keys().any(|it| it.labels.is_faulty())
        && !profiles().any(|it| it.selector.is_faulty());
    if is_whole && metal.tinkerbell.is_unset() {
        check_supply(file, &hosts, pools, context, report);
    }
}

fn check_pool_keys(keys: &PoolKeys, report: &mut Report) {
    if keys.addresses.get().is_some() {
        let what = "is for machines that butler creates";
        report.error((keys.addresses).problem(what, "remove it: each machine brings its address"));
    }
}

fn check_sizes(keys: &MachineKeys, report: &mut Report) {
    let sizes = [keys.memory.typed(), keys.disk.typed(), keys.cpu.typed()];
    for place in sizes.into_iter().flatten() {
        let what = "has no effect on machines that exist already";
        report.warn(place.problem(what, "remove it, and choose machines with `selector`"));
    }
}

fn check_distinct<'a, T: Eq + Hash + 'a>(
    keys: impl IntoIterator<Item = &'a Key<T>>,
    report: &mut Report,
) {
    let mut owners = HashMap::new();
    for key in keys {
        if let Some(owner) = key.get().and_then(|value| owners.insert(value, &key.place)) {
            let what = format!("is the same as `{}`", owner.path);
            report.error(key.problem(&what, "give each its own"));
        }
    }
}

fn check_network(
    (keys, host): &Listed<'_>,
    network: &NetworkKeys,
    pools: &[Pool],
    context: Context<'_>,
    report: &mut Report,
) {
    let address = &keys.ip_address;
    for range in network.ranges(context) {
        if !range.key.is_faulty() && range.net.contains(&host.ip_address) {
            let what = format!("is inside {}", range.describe());
            let path = &range.key.place.path;
            let fix = format!("set `{path}` to a range that your network does not use");
            report.error((address.problem(&what, fix)).provisional_if(range.key.is_unset()));
        }
    }
    if let Some(subnet) = (network.subnet.get()).filter(|it| !it.contains(&host.ip_address)) {
        let what = format!("is outside `network.subnet` ({subnet})");
        report.error(address.problem(&what, "correct the address, or the subnet"));
    }
    let Some(vip) = network.vip.get() else { return };
    if host.link.is_some_and(|link| link.gateway == *vip) {
        let what = "is the gateway of a machine";
        report.error(network.vip.problem(what, "use an address that is free"));
    }
    let is_control_plane = |pool: &Pool| pool.role == Role::ControlPlane && host.suits(pool, pools);
    if let Some(own) = host.static_address().filter(|own| !own.contains(vip))
        && pools.iter().any(is_control_plane)
    {
        let what = format!("is outside {}, the subnet of a control plane", own.trunc());
        let fix = "kube-vip announces it by ARP, so use a free address in that subnet";
        report.warn(network.vip.problem(&what, fix));
    }
}

fn check_for_tinkerbell((keys, host): &Listed<'_>, all: &[Listed<'_>], report: &mut Report) {
    if keys.netmask.is_unset() && keys.gateway.is_unset() {
        let fix = "add it and `gateway`: Tinkerbell's DHCP hands out both";
        report.error(keys.netmask.problem("is missing", fix));
    }
    let Some(url) = keys.bmc_url.get() else {
        return;
    };
    let shares = |(_, other): &Listed<'_>| {
        other != host
            && other
                .bmc
                .as_ref()
                .is_some_and(|it| it.url.origin() == url.origin())
    };
    if url.path().contains("/Systems/") || all.iter().any(shares) {
        let what = "is a BMC of several machines, and Rufio would switch on the wrong one";
        let fix = "remove it and boot the machine yourself, or do without Tinkerbell";
        report.error(keys.bmc_url.problem(what, fix));
    }
}

fn check_selectors((keys, host): &Listed<'_>, pools: &[Pool], report: &mut Report) {
    if let Some([first, second]) = host.rival_pools(pools) {
        let what = format!("matches the selectors of both `{first}` and `{second}`");
        let fix = "label the machine for one of them, or narrow the selectors";
        report.error(keys.labels.problem(&what, fix));
    }
}

/// Pools with the same selector draw on the same machines. A cluster that is not growing has its
/// machines already, whatever has become of their rows.
fn check_supply(
    file: &FileKeys,
    hosts: &[Listed<'_>],
    pools: &[Pool],
    context: Context<'_>,
    report: &mut Report,
) {
    let mut by_selector: BTreeMap<&Labels, Vec<&Pool>> = BTreeMap::new();
    for pool in pools {
        by_selector
            .entry(&pool.profile.selector)
            .or_default()
            .push(pool);
    }
    let samples = || pools.iter().flat_map(|it| it.samples(""));
    let is_reserved = |host: &Host| samples().any(|it| host.is_reserved_for(&it));
    // The nodes that take whatever suits their pool.
    let drawing = |pool: &Pool| {
        let chooses = |node: &Node<'_>| {
            node.has_own_selector() || hosts.iter().any(|(_, it)| it.is_reserved_for(node))
        };
        (pool.count as usize).saturating_sub(pool.samples("").filter(chooses).count())
    };
    let earlier = context.recorded.map_or(&[][..], |spec| &spec.pools);
    let is_unchanged = |pool: &&Pool| {
        let same =
            |was: &Pool| (&was.name, &was.profile.selector) == (&pool.name, &pool.profile.selector);
        earlier
            .iter()
            .any(|was| same(was) && was.count >= pool.count)
    };
    for sharing in by_selector.values() {
        let Some(&last) = sharing.last() else {
            continue;
        };
        let wanted: usize = sharing.iter().map(|pool| drawing(pool)).sum();
        let offered = (hosts.iter())
            .filter(|(_, host)| host.suits(last, pools) && !is_reserved(host))
            .count();
        if offered >= wanted || sharing.iter().all(is_unchanged) {
            continue;
        }
        let mut listed = file.pools.items();
        let Some((place, _)) = listed.find(|(_, keys)| keys.name.get() == Some(&last.name)) else {
            continue;
        };
        let together = match sharing.len() {
            1 => "",
            _ => ", with the other pools that choose alike,",
        };
        let supply = match last.profile.selector.is_empty() {
            true => "are not chosen by a selector",
            false => "have its selector's labels",
        };
        let what = format!("needs{together} {wanted} of the machines, and {offered} {supply}");
        let fix = "add or label machines in `provider.metal.hardware`, or lower the count";
        report.error(place.problem(&what, fix).provisional_if(true));
    }
}
