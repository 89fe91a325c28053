//! This computer's IPv4 routes, from every table: a VPN keeps its own outside the main one.

use std::fs;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

/// A shorter prefix is a default route, or one of the halves that a VPN covers it with.
const SHORTEST_PREFIX: u8 = 8;

/// The destinations, apart from default routes. Only Linux, which alone hosts the machines, tells.
pub fn specific() -> Vec<Ipv4Net> {
    parse(&fs::read_to_string("/proc/net/fib_trie").unwrap_or_default())
}

/// A leaf of the trie is an address, followed by a line for each of its prefix lengths.
fn parse(trie: &str) -> Vec<Ipv4Net> {
    let (mut routes, mut leaf) = (Vec::new(), None::<Ipv4Addr>);
    for line in trie.lines() {
        match Vec::from_iter(line.split_whitespace())[..] {
            ["|--", address] => leaf = address.parse().ok(),
            [length, _, _, ..] => {
                let length = length.strip_prefix('/').and_then(|it| it.parse().ok());
                let route = leaf.zip(length.filter(|it| *it >= SHORTEST_PREFIX));
                routes.extend(route.and_then(|(leaf, length)| Ipv4Net::new(leaf, length).ok()));
            }
            _ => {}
        }
    }
    routes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_table_counts_and_default_routes_do_not() {
        let trie = "Id 52:\n  |-- 10.5.0.0\n     /16 universe UNICAST\nMain:\n  \
                    +-- 0.0.0.0/0 3 0 5\n     |-- 0.0.0.0\n        /1 universe UNICAST\n        \
                    /0 universe UNICAST\n     +-- 192.0.2.0/24 2 0 2\n        |-- 192.0.2.0\n           \
                    /24 link UNICAST\n        |-- 192.0.2.7\n           /32 host LOCAL\n";
        let routes = Vec::from_iter(parse(trie).iter().map(ToString::to_string));
        assert_eq!(routes, ["10.5.0.0/16", "192.0.2.0/24", "192.0.2.7/32"]);
    }
}
