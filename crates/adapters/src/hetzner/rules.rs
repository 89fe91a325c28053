//! The firewall's rules. It filters only the public interfaces, and drops all that no rule admits.

use std::collections::BTreeSet;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

/// Starts the description of each rule of ours. The others are the user's, and are kept.
const OURS: &str = "butler: ";
const PORTS: [(&str, &str); 2] = [("6443", "Kubernetes API"), ("50000", "Talos API")];

/// Our rules for these sources, and the user's among `live`.
pub fn wanted(sources: &[Ipv4Net], live: &[Value]) -> Vec<Value> {
    let ours = PORTS.map(|(port, what)| {
        json!({
            "description": format!("{OURS}{what}"),
            "direction": "in",
            "protocol": "tcp",
            "port": port,
            "source_ips": sources,
        })
    });
    let theirs = live.iter().filter(|rule| !is_ours(rule)).cloned();
    ours.into_iter().chain(theirs).collect()
}

pub fn are_met(sources: &[Ipv4Net], live: &[Value]) -> bool {
    effect(live) == effect(&wanted(sources, &[]))
}

fn is_ours(rule: &Value) -> bool {
    (rule["description"].as_str()).is_some_and(|text| text.starts_with(OURS))
}

/// What our rules admit, in whatever order Hetzner lists it.
fn effect(rules: &[Value]) -> BTreeSet<[Option<&str>; 4]> {
    let mut admitted = BTreeSet::new();
    for rule in rules.iter().filter(|rule| is_ours(rule)) {
        for source in rule["source_ips"].as_array().into_iter().flatten() {
            let parts = [&rule["direction"], &rule["protocol"], &rule["port"], source];
            admitted.insert(parts.map(Value::as_str));
        }
    }
    admitted
}
