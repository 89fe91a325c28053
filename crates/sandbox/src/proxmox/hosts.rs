//! What each host has. A VM that asks for more is created all the same, and fails to start.

use serde_json::{Value, json};

use super::call::Call;
use super::property::option;
use super::settings::Settings;
use super::tasks::Outcome;
use super::{BRIDGE, HOSTS, Host, Proxmox, Reply, without_nulls};
use crate::fleet::Fleet;

const CORES: u32 = 256;
const USUAL_MTU: u32 = 1500;
/// With the MTU that is set on each.
const BRIDGES: [(&str, Option<u32>); 2] = [(BRIDGE, None), ("vmbr1", Some(9000))];
/// It has one device on each host, which cannot be shared.
const MAPPING: &str = "gpu";
const DEVICE: &str = "0000:01:00.0";

pub fn describe(host: Host) -> Value {
    json!({
        "id": format!("node/{host}"),
        "type": "node",
        "node": host,
        "status": "online",
        "maxcpu": CORES,
        "maxmem": 4_u64 << 40,
    })
}

pub fn bridges(call: &Call) -> Reply {
    call.accept(&["type"])?;
    let describe = |(name, mtu): (&str, Option<u32>)| {
        let mtu = mtu.map(|it| it.to_string());
        without_nulls(json!({"iface": name, "type": "bridge", "active": 1, "mtu": mtu}))
    };
    Ok(BRIDGES.map(describe).into())
}

impl Proxmox {
    pub(super) fn mappings(&self, call: &Call) -> Reply {
        call.accept(&["check-node"])?;
        let map = HOSTS.map(|host| format!("id=10de:2235,node={host},path={DEVICE}"));
        let checks = call.get("check-node").map(|_| json!([]));
        let mapping = without_nulls(json!({"id": MAPPING, "map": map, "checks": checks}));
        Ok(self
            .may_use_mapping(MAPPING)
            .map(|()| mapping)
            .into_iter()
            .collect())
    }

    pub(super) fn check_start(&self, fleet: &Fleet, host: Host, settings: &Settings) -> Outcome {
        let count = |key| {
            settings
                .get(key)
                .and_then(|it| it.parse::<u32>().ok())
                .unwrap_or(1)
        };
        if count("cores").saturating_mul(count("sockets")) > CORES {
            return Err(format!("MAX {CORES} vcpus allowed per VM on this node"));
        }
        for (key, card) in settings.numbered("net") {
            check_card(key, card)?;
        }
        for (position, (_, device)) in settings.numbered("hostpci").into_iter().enumerate() {
            check_device(settings, device)?;
            let mut running = self
                .vms()
                .filter(|(_, vm)| vm.host == host && vm.is_running(fleet));
            if let Some((vmid, _)) =
                running.find(|(_, vm)| !vm.settings.numbered("hostpci").is_empty())
            {
                return Err(format!(
                    "PCI device '{DEVICE}' already in use by VMID '{vmid}'"
                ));
            } else if position > 0 {
                return Err(format!("device '{DEVICE}' assigned more than once"));
            }
        }
        settings
            .iso()
            .map_or(Ok(()), |it| self.image(host, it).map(drop))
    }
}

fn check_card(key: &str, card: &str) -> Outcome {
    let Some(bridge) = option(card, "bridge") else {
        return Ok(());
    };
    let found = BRIDGES.into_iter().find(|(name, _)| *name == bridge);
    let (_, most) = found.ok_or_else(|| format!("bridge '{bridge}' does not exist"))?;
    let most = most.unwrap_or(USUAL_MTU);
    match option(card, "mtu").and_then(|it| it.parse::<u32>().ok()) {
        Some(mtu) if mtu > most => Err(format!(
            "netdev {key}: MTU '{mtu}' is bigger than the bridge MTU '{most}'"
        )),
        _ => Ok(()),
    }
}

fn check_device(settings: &Settings, device: &str) -> Outcome {
    let is_q35 = settings.get("machine").is_some_and(|it| it.contains("q35"));
    match (
        option(device, "mapping").unwrap_or_default(),
        option(device, "mdev"),
    ) {
        _ if option(device, "pcie") == Some("1") && !is_q35 => {
            Err("q35 machine model is not enabled".into())
        }
        (MAPPING, None) => Ok(()),
        (MAPPING, Some(kind)) => Err(format!("mdev type '{kind}' does not exist")),
        (other, _) => Err(format!("PCI device mapping not found for '{other}'")),
    }
}
