//! The resources that describe a node's links and addresses.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::json;

use super::node::Node;
use super::resources::resource;
use crate::addresses::PREFIX_LENGTH;
use crate::fleet::Link;
use butler_model::Mac;
use butler_talos_api::cosi::{AddressStatus, Found, IpPrefix, LinkStatus};

const LOOPBACK: &str = "lo";
const LOOPBACK_TYPE: i32 = 772;

impl Node<'_> {
    /// Each link's addresses, a VIP that the node holds among them.
    pub fn addresses(&self) -> Vec<(String, Ipv4Net)> {
        let (links, own) = (self.machine.links(), self.post.address);
        let of_link = |link: &Link| {
            let name = link.name.clone();
            (link.addresses.clone().into_iter()).map(move |it| (name.clone(), it))
        };
        let mut all = Vec::from_iter(links.0.iter().flat_map(of_link));
        let configured = all.iter().find(|(_, it)| it.addr() == own);
        let home = configured
            .map_or(links.first(), |(name, _)| name)
            .to_owned();
        if configured.is_none() {
            all.insert(0, (home.clone(), Ipv4Net::new_assert(own, PREFIX_LENGTH)));
        }
        if let Some(vip) = self.fleet.vip_of(self.post.machine) {
            // kube-vip takes the link of the default route.
            let link = links.working().find(|it| it.vip == Some(vip));
            all.push((link.map_or(home, |it| it.name.clone()), vip.into()));
        }
        all.insert(
            0,
            (LOOPBACK.into(), Ipv4Net::new_assert(Ipv4Addr::LOCALHOST, 8)),
        );
        all
    }
}

pub fn addresses(node: &Node) -> Vec<Found> {
    let status = |(link, address): (String, Ipv4Net)| {
        let prefix = IpPrefix {
            ip: address.addr().octets().into(),
            prefix_length: address.prefix_len().into(),
        };
        let (id, yaml) = (
            format!("{link}/{address}"),
            json!({"address": address, "linkName": link}),
        );
        let spec = AddressStatus {
            address: Some(prefix),
            link_name: link,
        };
        resource(&id, &spec, &yaml)
    };
    node.addresses().into_iter().map(status).collect()
}

pub fn links(node: &Node) -> Vec<Found> {
    let links = node.machine.links().0;
    // The loopback link is the first.
    let index = |name: &str| links.iter().position(|it| it.name == name).map(|it| it + 2);
    let status = |link: &Link| {
        let master = links
            .iter()
            .find(|it| link.master.as_ref() == Some(&it.name));
        let mac = master.filter(|it| it.kind == "bond").unwrap_or(link).mac;
        let permanent = link.kind.is_empty().then_some(link.mac);
        let spec = LinkStatus {
            r#type: LinkStatus::ETHERNET,
            hardware_addr: mac.0.into(),
            kind: link.kind.into(),
            permanent_addr: permanent.map(|it| it.0.into()).unwrap_or_default(),
        };
        let mut yaml = json!({
            "index": index(&link.name),
            "kind": link.kind,
            "hardwareAddr": mac,
            "permanentAddr": permanent,
            "mtu": link.mtu,
            "masterIndex": link.master.as_deref().and_then(index),
        });
        if let Some((below, tag)) = &link.vlan {
            (yaml["linkIndex"], yaml["vlan"]) = (index(below).into(), json!({"vlanID": tag}));
        }
        resource(&link.name, &spec, &yaml)
    };
    let loopback = LinkStatus {
        r#type: LOOPBACK_TYPE,
        hardware_addr: vec![0; 6],
        ..LinkStatus::default()
    };
    let loopback = resource(
        LOOPBACK,
        &loopback,
        &json!({"index": 1, "hardwareAddr": Mac([0; 6])}),
    );
    links.iter().map(status).chain([loopback]).collect()
}
