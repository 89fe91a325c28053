//! The network links that patches configure, and adding to one of them.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::Patches;
use super::tree::items;
use butler_model::Mac;

const INTERFACES: &str = "/machine/network/interfaces";

pub struct Link {
    pub id: LinkId,
    pub addresses: Vec<Ipv4Net>,
    pub has_dhcp: bool,
    /// It is a bond or a bridge, or a VLAN on one, so the cards below it can hold no address.
    pub is_aggregate: bool,
}

/// How a patch refers to a link, which is how another has to if Talos is to merge the two.
#[derive(Clone, PartialEq)]
pub enum LinkId {
    /// An entry of `machine.network.interfaces`, by a map with its `interface` or `deviceSelector`.
    Entry {
        key: Value,
        vlan: Option<u64>,
    },
    Document {
        kind: String,
        name: String,
    },
}

impl Patches<'_> {
    pub fn links(&self) -> Vec<Link> {
        let entries = self.items(INTERFACES);
        let documents = self.documents(&[
            "BondConfig",
            "BridgeConfig",
            "DHCPv4Config",
            "LinkConfig",
            "VLANConfig",
        ]);
        let own = documents
            .iter()
            .filter_map(|it| Link::of_document(it, &documents));
        let listed = entries.iter().flat_map(|it| Link::of_entry(it, &entries));
        listed.chain(own).collect()
    }

    /// The bond whose selectors are sure to take in this card, or a VLAN on that bond.
    pub fn bond_over(&self, card: Mac, vlan: Option<u16>) -> Option<LinkId> {
        let fits = |(name, value): (&String, &Value)| match name.as_str() {
            "physical" => *value == true,
            "hardwareAddr" | "permanentAddr" => {
                value.as_str().and_then(|it| it.parse().ok()) == Some(card)
            }
            _ => false,
        };
        let selects = |selector: &Value| selector.as_object().is_some_and(|it| it.iter().all(fits));
        let entries = self.items(INTERFACES);
        let bond =
            (entries.iter()).find(|it| items(&it["bond"]["deviceSelectors"]).any(selects))?;
        Some(LinkId::Entry {
            key: key_of(bond),
            vlan: vlan.map(u64::from),
        })
    }

    /// The links that may be on the network of `neighbour`: those with an address there, or else
    /// the aggregates on DHCP.
    pub fn links_near(&self, neighbour: Ipv4Addr) -> Vec<Link> {
        let is_near = |it: &Link| it.addresses.iter().any(|it| it.contains(&neighbour));
        let (near, mut others): (Vec<_>, Vec<_>) = self.links().into_iter().partition(is_near);
        others.retain(|it| it.is_aggregate && it.has_dhcp);
        let mut links = if near.is_empty() { others } else { near };
        links.dedup_by(|a, b| a.id == b.id);
        links
    }

    /// Whether they have Talos raise this VIP.
    pub fn raise(&self, vip: Ipv4Addr) -> bool {
        let (vip, entries) = (vip.to_string(), self.items(INTERFACES));
        let mut links = entries
            .iter()
            .flat_map(|it| items(&it["vlans"]).chain([it]));
        links.any(|it| it["vip"]["ip"] == vip)
            || self
                .documents(&["Layer2VIPConfig"])
                .iter()
                .any(|it| it["name"] == vip)
    }
}

impl Link {
    /// Talos merges the entries for one link, so another of `all` may be the one that makes it a bond.
    fn of_entry<'a>(entry: &'a Value, all: &[Value]) -> impl Iterator<Item = Self> + use<'a> {
        let key = key_of(entry);
        let mut namesakes = all.iter().filter(|it| key_of(it) == key);
        let is_aggregate = namesakes.any(|it| it.get("bond").or(it.get("bridge")).is_some());
        [entry]
            .into_iter()
            .chain(items(&entry["vlans"]))
            .map(move |link| Self {
                id: LinkId::Entry {
                    key: key.clone(),
                    vlan: link["vlanId"].as_u64(),
                },
                addresses: items(&link["addresses"]).filter_map(subnet).collect(),
                has_dhcp: link["dhcp"] == true,
                is_aggregate,
            })
    }

    fn of_document(document: &Value, all: &[Value]) -> Option<Self> {
        let (kind, name) = (document["kind"].as_str()?, document["name"].as_str()?);
        let has = |kind: &str, name: &Value| {
            all.iter()
                .any(|it| it["kind"] == kind && it["name"] == *name)
        };
        let is_aggregate = match kind {
            "BondConfig" | "BridgeConfig" => true,
            "VLANConfig" => {
                has("BondConfig", &document["parent"]) || has("BridgeConfig", &document["parent"])
            }
            "LinkConfig" => false,
            _ => return None,
        };
        Some(Self {
            id: LinkId::Document {
                kind: kind.into(),
                name: name.into(),
            },
            addresses: items(&document["addresses"])
                .filter_map(|it| subnet(&it["address"]))
                .collect(),
            has_dhcp: has("DHCPv4Config", &document["name"]),
            is_aggregate,
        })
    }
}

impl LinkId {
    /// `None` if a selector finds it.
    pub fn name(&self) -> Option<String> {
        match self {
            Self::Entry { key, vlan: None } => Some(key["interface"].as_str()?.to_owned()),
            Self::Entry {
                key,
                vlan: Some(vlan),
            } => Some(format!("{}.{vlan}", key["interface"].as_str()?)),
            Self::Document { name, .. } => Some(name.clone()),
        }
    }

    /// A patch that has Talos raise the VIP on it.
    pub fn with_vip(&self, vip: Ipv4Addr) -> Value {
        match self {
            Self::Entry { key, vlan } => entry(key, *vlan, json!({"vip": {"ip": vip}})),
            Self::Document { name, .. } => {
                json!({"apiVersion": "v1alpha1", "kind": "Layer2VIPConfig", "name": vip, "link": name})
            }
        }
    }

    /// A patch that gives it a static address, and with a gateway the default route.
    pub fn with_address(&self, address: Ipv4Net, gateway: Option<Ipv4Addr>) -> Value {
        let address = address.to_string();
        let routes = |route: fn(Ipv4Addr) -> Value| Value::from_iter(gateway.map(route));
        match self {
            Self::Entry { key, vlan } => {
                let routes = routes(|it| json!({"network": "0.0.0.0/0", "gateway": it}));
                entry(
                    key,
                    *vlan,
                    json!({"addresses": [address], "routes": routes}),
                )
            }
            Self::Document { kind, name } => json!({
                "apiVersion": "v1alpha1",
                "kind": kind,
                "name": name,
                "addresses": [{"address": address}],
                "routes": routes(|it| json!({"gateway": it})),
            }),
        }
    }
}

fn key_of(entry: &Value) -> Value {
    match &entry["interface"] {
        Value::Null => json!({"deviceSelector": entry["deviceSelector"]}),
        name => json!({"interface": name}),
    }
}

fn entry(key: &Value, vlan: Option<u64>, mut settings: Value) -> Value {
    if let Some(vlan) = vlan {
        settings["vlanId"] = vlan.into();
        settings = json!({"vlans": [settings]});
    }
    for (name, value) in key.as_object().into_iter().flatten() {
        settings[name] = value.clone();
    }
    json!({"machine": {"network": {"interfaces": [settings]}}})
}

fn subnet(address: &Value) -> Option<Ipv4Net> {
    address.as_str()?.parse().ok()
}
