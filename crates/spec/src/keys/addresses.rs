//! Checks every host address in the file against the others and against the ranges.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::Context;
use super::network::NetworkKeys;
use super::pools::PoolKeys;
use crate::Abilities;
use crate::form::{Key, Place};
use crate::problem::Report;

type Address<'a> = (&'a Place, &'a Ipv4Addr);

pub fn check(
    network: &NetworkKeys,
    pools: &Key<Vec<Key<PoolKeys>>>,
    context: Context<'_>,
    report: &mut Report,
) {
    let of_nodes = || pools.items().flat_map(|(_, pool)| pool.all_addresses());
    let singles = [&network.gateway, &network.vip].map(|key| Some((&key.place, key.get()?)));
    let on_link: Vec<Address<'_>> = singles.into_iter().flatten().chain(of_nodes()).collect();

    if of_nodes().next().is_some() && context.nat.is_none() {
        let fix = "static addresses need it: add `subnet` under `network`, as in `192.0.2.0/24`";
        network.subnet.or_missing(None, fix, report);
        let fix = "static addresses need it: add `gateway` under `network`";
        network.gateway.or_missing(None, fix, report);
    }
    check_distinct(&on_link, report);
    if let Some(subnet) = network.subnet.get() {
        check_inside(&on_link, subnet, report);
    }
    let everywhere = || on_link.iter().copied().chain(network.nameservers.items());
    for range in network
        .ranges(context)
        .iter()
        .filter(|range| !range.key.is_faulty())
    {
        // One address is enough to show that the range has to move.
        if let Some((place, _)) = everywhere().find(|(_, address)| range.net.contains(*address)) {
            let what = format!("is inside {}", range.describe());
            let fix = format!(
                "set `{}` to a range that your network does not use",
                range.key.place.path
            );
            report.error(
                place
                    .problem(&what, fix)
                    .provisional_if(range.key.is_unset()),
            );
        }
    }
    if context.is_on(&Abilities::SANDBOX) {
        let subnet = network
            .subnet
            .get()
            .map(|net| (&network.subnet.place, net.addr()));
        let addresses = everywhere().map(|(place, address)| (place, *address));
        for (place, _) in addresses
            .chain(subnet)
            .filter(|(_, address)| !address.is_loopback())
        {
            let what = "is not on loopback, and the sandbox never leaves this computer";
            report.error(place.problem(what, "remove it, or stay inside 127.0.0.0/8"));
        }
    }
}

fn check_distinct(addresses: &[Address<'_>], report: &mut Report) {
    let mut owners = HashMap::new();
    for (place, address) in addresses {
        if let Some(owner) = owners.insert(address, place) {
            let what = format!("is the same address as `{}`", owner.path);
            report.error(place.problem(&what, "give each its own address"));
        }
    }
}

fn check_inside(addresses: &[Address<'_>], subnet: &Ipv4Net, report: &mut Report) {
    for &(place, address) in addresses {
        let what = if !subnet.contains(address) {
            format!("is outside `network.subnet` ({subnet})")
        } else if [subnet.network(), subnet.broadcast()].contains(address) {
            format!("is the first or last address of {subnet}, which no host can have")
        } else {
            continue;
        };
        report.error(place.problem(
            &what,
            "use a host address in the subnet, or correct the subnet",
        ));
    }
}
