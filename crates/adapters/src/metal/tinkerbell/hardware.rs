//! Tinkerbell's Hardware objects, as machines of the inventory and as the place of butler's mark.

use std::net::Ipv4Addr;

use serde_json::{Value, json};
use url::Url;

use butler_model::{Claim, Mac};
use butler_spec::{Host, Link};

/// Cluster API's provider, and so EKS Anywhere, take only Hardware that lacks this label.
const OWNER: &str = "v1alpha1.tinkerbell.org/ownerName";
const CLAIM: &str = "butler/claim";
/// The netboot settings from before the claim.
const EARLIER: &str = "butler/earlier-netboot";
const LEASE_SECONDS: u32 = 86_400;

/// The whole object, so that what butler does not know of survives its changes.
pub struct Hardware(pub Value);

impl Hardware {
    pub fn named(name: &str) -> Self {
        Self(json!({"metadata": {"name": name}}))
    }

    /// Whether there is a map, or nothing, wherever butler writes into one.
    pub fn is_well_formed(&self) -> bool {
        let (metadata, spec) = (&self.0["metadata"], &self.0["spec"]);
        let of_interfaces = self
            .interfaces()
            .flat_map(|it| [it, &it["dhcp"], &it["dhcp"]["ip"]]);
        let maps = [
            metadata,
            &metadata["labels"],
            &metadata["annotations"],
            spec,
        ];
        (maps.into_iter().chain(of_interfaces)).all(|it| it.is_object() || it.is_null())
    }

    pub fn name(&self) -> &str {
        self.0["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn owner(&self) -> Option<&str> {
        self.0["metadata"]["labels"][OWNER].as_str()
    }

    /// The claim of any butler, as long as the label still says the same.
    pub fn claim(&self) -> Option<Claim> {
        let claim: Claim = serde_json::from_value(self.annotation(CLAIM)?).ok()?;
        (self.owner() == Some(claim.node.as_str())).then_some(claim)
    }

    /// The name of its BMC's Machine object.
    pub fn bmc(&self) -> Option<&str> {
        self.0["spec"]["bmcRef"]["name"].as_str()
    }

    pub fn macs(&self) -> impl Iterator<Item = Mac> {
        self.interfaces().filter_map(mac_of)
    }

    pub fn netboots(&self, mac: Mac) -> bool {
        (self.interfaces()).any(|it| mac_of(it) == Some(mac) && it["netboot"]["allowPXE"] == true)
    }

    pub fn uses_uefi(&self, mac: Mac) -> bool {
        (self.interfaces()).any(|it| mac_of(it) == Some(mac) && it["dhcp"]["uefi"] == true)
    }

    pub fn has_nameservers(&self, mac: Mac) -> bool {
        (self.interfaces()).any(|it| mac_of(it) == Some(mac) && has_nameservers(&it["dhcp"]))
    }

    /// By its first interface with an IPv4 address. `None` if it has none.
    pub fn host(&self) -> Option<Host> {
        fn parse<T: std::str::FromStr>(text: &Value) -> Option<T> {
            text.as_str()?.parse().ok()
        }
        let read = |interface: &Value| {
            let (dhcp, ip) = (&interface["dhcp"], &interface["dhcp"]["ip"]);
            let servers = dhcp["name_servers"].as_array().into_iter().flatten();
            let link = parse(&ip["netmask"]).zip(parse(&ip["gateway"]));
            let mut host = Host {
                hostname: self.name().to_owned(),
                ip_address: parse(&ip["address"])?,
                mac: Some(mac_of(interface)?),
                link: link.map(|(netmask, gateway)| Link {
                    netmask,
                    gateway,
                    vlan_id: parse(&dhcp["vlan_id"]).filter(|id| *id != 0),
                }),
                nameservers: servers.filter_map(parse).collect(),
                maintenance_ip: None,
                disk: parse(&self.0["spec"]["disks"][0]["device"]),
                labels: serde_json::from_value(self.0["metadata"]["labels"].clone())
                    .unwrap_or_default(),
                bmc: None,
            };
            // Claiming it must not change the inventory.
            host.labels.remove(OWNER);
            Some(host)
        };
        self.interfaces().find_map(read)
    }

    /// Writes what the file says about the machine, so that DHCP gives it the same address.
    /// `nameservers` are for a machine that has none of its own, there or here.
    pub fn describe(&mut self, host: &Host, mac: Mac, nameservers: &[Ipv4Addr]) {
        for (key, value) in &host.labels {
            self.0["metadata"]["labels"][key] = json!(value);
        }
        if let (Some(disk), true) = (&host.disk, self.0["spec"]["disks"].is_null()) {
            self.0["spec"]["disks"] = json!([{"device": disk}]);
        }
        let interface = self.interface(mac, &host.hostname);
        let dhcp = &mut interface["dhcp"];
        dhcp["ip"]["address"] = json!(host.ip_address);
        dhcp["ip"]["family"] = json!(4);
        if let Some(link) = host.link {
            dhcp["ip"]["netmask"] = json!(link.netmask);
            dhcp["ip"]["gateway"] = json!(link.gateway);
            if let Some(vlan) = link.vlan_id {
                dhcp["vlan_id"] = json!(vlan.to_string());
            }
        }
        if !host.nameservers.is_empty() {
            dhcp["name_servers"] = json!(host.nameservers);
        } else if !has_nameservers(dhcp) && !nameservers.is_empty() {
            dhcp["name_servers"] = json!(nameservers);
        }
    }

    pub fn set_bmc(&mut self, machine: &str) {
        self.0["spec"]["bmcRef"] =
            json!({"apiGroup": "bmc.tinkerbell.org", "kind": "Machine", "name": machine});
    }

    pub fn mark(&mut self, claim: &Claim, mac: Mac) {
        let now = self.interface(mac, "")["netboot"].clone();
        let earlier = self.annotation(EARLIER).unwrap_or(now);
        let metadata = &mut self.0["metadata"];
        metadata["labels"][OWNER] = json!(claim.node);
        metadata["annotations"][CLAIM] = json!(json!(claim).to_string());
        metadata["annotations"][EARLIER] = json!(earlier.to_string());
    }

    /// With a script, the machine boots that; without, it goes on to its disk.
    pub fn set_netboot(&mut self, mac: Mac, script: Option<&Url>) {
        self.interface(mac, "")["netboot"] = match script {
            Some(url) => json!({"allowPXE": true, "allowWorkflow": false, "ipxe": {"url": url}}),
            None => json!({"allowPXE": false, "allowWorkflow": false}),
        };
    }

    /// `made` is the name of the Machine object that butler would have made for its BMC.
    pub fn unmark(&mut self, mac: Mac, made: &str) {
        match self.annotation(EARLIER).filter(Value::is_object) {
            Some(earlier) => self.interface(mac, "")["netboot"] = earlier,
            None => self.set_netboot(mac, None),
        }
        let bmc = (self.bmc() == Some(made)).then_some(("/spec", "bmcRef"));
        let notes = [CLAIM, EARLIER].map(|key| ("/metadata/annotations", key));
        for (parent, key) in [("/metadata/labels", OWNER)]
            .into_iter()
            .chain(notes)
            .chain(bmc)
        {
            if let Some(Value::Object(map)) = self.0.pointer_mut(parent) {
                map.remove(key);
            }
        }
    }

    fn annotation(&self, key: &str) -> Option<Value> {
        serde_json::from_str(self.0["metadata"]["annotations"][key].as_str()?).ok()
    }

    fn interfaces(&self) -> impl Iterator<Item = &Value> {
        self.0["spec"]["interfaces"]
            .as_array()
            .into_iter()
            .flatten()
    }

    /// The interface with this MAC, which is added if need be.
    fn interface(&mut self, mac: Mac, hostname: &str) -> &mut Value {
        let mut all: Vec<_> = self.interfaces().cloned().collect();
        let index = all
            .iter()
            .position(|it| mac_of(it) == Some(mac))
            .unwrap_or(all.len());
        if index == all.len() {
            all.push(json!({"dhcp": {
                "mac": mac,
                "hostname": hostname,
                "arch": "x86_64",
                "uefi": true,
                "lease_time": LEASE_SECONDS,
            }}));
        }
        self.0["spec"]["interfaces"] = all.into();
        &mut self.0["spec"]["interfaces"][index]
    }
}

fn mac_of(interface: &Value) -> Option<Mac> {
    interface["dhcp"]["mac"].as_str()?.parse().ok()
}

fn has_nameservers(dhcp: &Value) -> bool {
    dhcp["name_servers"][0].is_string()
}
