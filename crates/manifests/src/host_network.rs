//! The part of a machine config that gives a machine its addresses.
//!
//! It is written in `machine.network.interfaces`, which every supported Talos reads.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use butler_model::Mac;
use butler_spec::{Host, Link, Patch};

/// The card that has a node's address.
pub struct Card<'a> {
    /// Unset for a machine that butler made, which has only one.
    pub mac: Option<Mac>,
    pub host: Option<&'a Host>,
    /// It is given a static address before it has a config.
    pub has_platform_address: bool,
}

impl Card<'_> {
    /// Its static address, and Talos' own VIP. `None` if there is neither.
    pub fn settings(&self, vip: Option<Ipv4Addr>) -> Option<Value> {
        let link = self.host.and_then(|host| host.link);
        let mut settings = match link.zip(self.host.and_then(Host::static_address)) {
            Some((link, address)) => json!({
                "addresses": [address],
                "routes": [{"network": "0.0.0.0/0", "gateway": link.gateway}],
            }),
            None => vip.map(|_| json!({"dhcp": !self.has_platform_address}))?,
        };
        if let Some(vip) = vip {
            settings["vip"] = json!({"ip": vip});
        }
        Some(interface(self.mac, link, settings))
    }
}

/// Has a control plane hold the VIP itself, while there is no kube-vip to raise it.
pub fn holding(vip: Ipv4Addr, mac: Mac, link: Option<Link>) -> Patch {
    let mut settings = json!({"addresses": [format!("{vip}/32")]});
    if link.is_none() {
        // Talos runs DHCP by itself only on a card that the config does not mention.
        settings["dhcp"] = true.into();
    }
    Patch {
        origin: "butler's loan of the VIP".to_owned(),
        yaml: interface(Some(mac), link, settings).to_string(),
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
