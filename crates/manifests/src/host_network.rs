//! The part of a machine config that gives a machine its addresses.
//!
//! It is written in `machine.network.interfaces`, which every supported Talos reads.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use butler_model::Mac;
use butler_spec::{Host, Link, Patch};
use butler_talos_config::{LinkId, Patches};

/// The card that has a node's address.
pub struct Card<'a> {
    /// Unset for a machine that butler made with only one.
    pub mac: Option<Mac>,
    pub host: Option<&'a Host>,
    /// It is given a static address before it has a config.
    pub has_platform_address: bool,
}

/// A node's static address and Talos' own VIP, as parts of its config.
pub struct Addresses {
    pub on_card: Option<Value>,
    /// On links that the user has chosen. They follow the patches that make those links.
    pub elsewhere: Vec<Value>,
}

impl Card<'_> {
    /// `vip` is Talos' own, with the link that the file names for it.
    pub fn addresses(
        &self,
        patches: &Patches<'_>,
        vip: Option<(Ipv4Addr, Option<&str>)>,
    ) -> Addresses {
        let near = |address| {
            let mut links = patches.links_near(address);
            links.pop().filter(|_| links.is_empty())
        };
        let mut own = self.host.and_then(|it| it.static_address().zip(it.link));
        let has_address = own.is_some() || self.has_platform_address;
        let mut elsewhere = Vec::new();
        let vlan = self.host.and_then(|it| it.link?.vlan_id);
        let over_card = self.mac.and_then(|mac| patches.bond_over(mac, vlan));
        if let Some((address, link)) = own {
            let bond = match near(address.addr()).filter(|it| it.is_aggregate) {
                Some(bond) => Some((bond.addresses.contains(&address), bond.id)),
                None => over_card.clone().map(|it| (false, it)),
            };
            if let Some((has_it, bond)) = bond {
                own = None;
                elsewhere.extend((!has_it).then(|| bond.with_address(address, Some(link.gateway))));
            }
        }
        let mut on_card = own.map(|(address, link)| {
            json!({
                "addresses": [address],
                "routes": [{"network": "0.0.0.0/0", "gateway": link.gateway}],
            })
        });
        if let Some((vip, name)) = vip.filter(|(vip, _)| !patches.raise(*vip)) {
            let is_named = |link: &LinkId| link.name().as_deref() == name;
            let known = patches.links().into_iter().map(|it| it.id);
            let link = match name {
                Some(_) => known.chain(over_card).find(is_named),
                None => near(vip).map(|it| it.id).or(over_card),
            };
            // Talos runs DHCP by itself only on a card that the config does not mention.
            let plain = json!({"dhcp": !has_address});
            match (link, name) {
                (Some(link), _) => elsewhere.push(link.with_vip(vip)),
                (None, Some(name)) => {
                    let entry =
                        json!({"interface": name, "dhcp": plain["dhcp"], "vip": {"ip": vip}});
                    elsewhere.push(json!({"machine": {"network": {"interfaces": [entry]}}}));
                }
                (None, None) => on_card.get_or_insert(plain)["vip"] = json!({"ip": vip}),
            }
        }
        let link = self.host.and_then(|host| host.link);
        Addresses {
            on_card: on_card.map(|it| interface(self.mac, link, it)),
            elsewhere,
        }
    }
}

/// Has a control plane hold the VIP itself, while there is no kube-vip to raise it.
pub fn holding(vip: Ipv4Addr, patches: &Patches<'_>, mac: Mac, link: Option<Link>) -> Patch {
    let mut near = patches.links_near(vip).into_iter();
    let bond = (near.find(|it| it.is_aggregate).map(|it| it.id))
        .or_else(|| patches.bond_over(mac, link.and_then(|it| it.vlan_id)));
    let mut settings = json!({"addresses": [format!("{vip}/32")]});
    if link.is_none() {
        settings["dhcp"] = true.into();
    }
    let loan = match bond {
        Some(bond) => bond.with_address(vip.into(), None),
        None => interface(Some(mac), link, settings),
    };
    Patch {
        origin: "butler's loan of the VIP".to_owned(),
        yaml: loan.to_string(),
    }
}

fn interface(mac: Option<Mac>, link: Option<Link>, mut settings: Value) -> Value {
    if let Some(vlan) = link.and_then(|link| link.vlan_id) {
        settings["vlanId"] = vlan.into();
        settings = json!({"vlans": [settings]});
    }
    // A VLAN has the MAC of its card, and would be selected too.
    settings["deviceSelector"] = json!({"physical": true});
    if let Some(mac) = mac {
        settings["deviceSelector"]["hardwareAddr"] = json!(mac);
    }
    json!({"machine": {"network": {"interfaces": [settings]}}})
}
