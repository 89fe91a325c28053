//! A VM: the request that creates it, and what is read back.
//!
//! A clone copies the categories and the description but gets a new BIOS UUID. So the mark counts
//! only together with that UUID.

use std::net::Ipv4Addr;

use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::task::Reference;
use crate::claim_line;
use butler_model::Claim;
use butler_ports::{ExtraDisk, MachineOrder};
use butler_spec::Size;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Vm {
    /// It can change, as in a failover.
    pub ext_id: String,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub power_state: String,
    pub bios_uuid: Option<Uuid>,
    #[serde(default)]
    description: String,
    #[serde(default)]
    categories: Vec<Reference>,
    #[serde(default)]
    nics: Value,
    #[serde(default)]
    disks: Vec<Value>,
    /// From the header of the reply that it came in.
    #[serde(skip)]
    pub etag: Option<String>,
}

impl Vm {
    /// The claim that this very VM was made for, by any butler.
    pub fn own_claim(&self) -> Option<Claim> {
        claim_line::find(&self.description).filter(|claim| Some(claim.uuid) == self.bios_uuid)
    }

    /// Whether it has the claim's name and description, and another BIOS UUID.
    pub fn imitates(&self, claim: &Claim) -> bool {
        self.name == claim.node.as_str()
            && self.bios_uuid != Some(claim.uuid)
            && claim_line::find(&self.description).is_some_and(|it| it.uuid == claim.uuid)
    }

    pub fn has_category(&self, id: &str) -> bool {
        self.categories.iter().any(|it| it.ext_id == id)
    }

    /// A volume group is only detached from a VM that is deleted.
    pub fn extra_disks(&self) -> Vec<ExtraDisk> {
        let extra = |disk: &Value| {
            let (address, backing) = (&disk["diskAddress"], &disk["backingInfo"]);
            let bus = address["busType"].as_str().unwrap_or_default();
            let index = address["index"].as_u64().unwrap_or_default();
            let bytes = backing["diskSizeBytes"].as_u64();
            let is_extra = (bus, index) != ("SCSI", 0) && backing["volumeGroupExtId"].is_null();
            is_extra.then(|| ExtraDisk {
                id: (disk["extId"].as_str()).map_or_else(|| format!("{bus}.{index}"), Into::into),
                size: bytes.map(|bytes| Size::from_mib(bytes >> 20)),
            })
        };
        self.disks.iter().filter_map(extra).collect()
    }

    /// Those of its first interface: the one that Prism assigned, then those that it has seen.
    pub fn addresses(&self) -> Vec<Ipv4Addr> {
        let mut addresses = Vec::new();
        for field in ["nicNetworkInfo", "networkInfo"] {
            let info = &self.nics[0][field];
            let learned = info["ipv4Info"]["learnedIpAddresses"].as_array();
            let all = [&info["ipv4Config"]["ipAddress"]].into_iter();
            for entry in all.chain(learned.into_iter().flatten()) {
                let address = entry["value"].as_str().and_then(|it| it.parse().ok());
                let is_new = |it: &Ipv4Addr| !it.is_link_local() && !addresses.contains(it);
                let address = address.filter(is_new);
                addresses.extend(address);
            }
        }
        addresses
    }
}

/// The ids of what a new VM refers to.
pub struct Surroundings<'a> {
    pub cluster: &'a str,
    pub subnet: &'a str,
    pub container: Option<&'a str>,
    pub image: &'a str,
    pub category: &'a str,
}

/// Marks the VM in the call that creates it, so that no crash can leave it unmarked.
pub fn creation(claim: &Claim, order: &MachineOrder, around: &Surroundings<'_>) -> Value {
    let kind = |name: &str| format!("vmm.v4.ahv.config.{name}");
    let disk = |(index, size): (usize, Size)| {
        let mut backing = json!({"$objectType": kind("VmDisk"), "diskSizeBytes": size.gib() << 30});
        if let Some(id) = around.container {
            backing["storageContainer"] = json!({"extId": id});
        }
        json!({"diskAddress": {"busType": "SCSI", "index": index}, "backingInfo": backing})
    };
    let disks = order.machine.disk_sizes();
    let image = json!({"$objectType": kind("ImageReference"), "imageExtId": around.image});
    let mut network = json!({"subnet": {"extId": around.subnet}});
    if let Some(wanted) = &order.address {
        network["ipv4Config"] = json!({"ipAddress": {"value": wanted.address.addr()}});
    }
    json!({
        "name": claim.node,
        "description": claim_line::notes(claim),
        "biosUuid": claim.uuid,
        "categories": [{"extId": around.category}],
        "cluster": {"extId": around.cluster},
        "numSockets": order.machine.cpu,
        "numCoresPerSocket": 1,
        "memorySizeBytes": order.machine.memory.mib() << 20,
        "disks": Value::from_iter(disks.enumerate().map(disk)),
        "cdRoms": [{
            "diskAddress": {"busType": "IDE", "index": 0},
            "backingInfo": {"dataSource": {"reference": image}},
        }],
        "nics": [{"networkInfo": network}],
        // The image halts on a machine where Talos is installed, so the disk goes first. Nutanix's
        // own tools always list all three devices.
        "bootConfig": {"$objectType": kind("LegacyBoot"), "bootOrder": ["DISK", "CDROM", "NETWORK"]},
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_boot_disk_and_volume_groups_are_no_extra_disks() {
        let disk = |id, bus, index, backing| json!({"extId": id, "diskAddress": {"busType": bus, "index": index}, "backingInfo": backing});
        let sized = || json!({"diskSizeBytes": 500_u64 << 30});
        let vm = json!({"extId": "vm", "disks": [
            disk("boot", "SCSI", 0, sized()),
            disk("group", "SCSI", 1, json!({"volumeGroupExtId": "pvc"})),
            disk("data", "SATA", 0, sized()),
        ]});
        let data = ExtraDisk {
            id: "data".into(),
            size: Some(Size::from_gib(500)),
        };
        assert_eq!(
            serde_json::from_value::<Vm>(vm).unwrap().extra_disks(),
            [data]
        );
    }
}
