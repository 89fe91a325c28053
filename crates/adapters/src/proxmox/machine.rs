//! A VM's hardware, and what its guest agent says of it.

use std::net::Ipv4Addr;

use serde::Deserialize;

use super::api::{Api, Request};
use super::image::Image;
use super::lookup::Vm;
use super::mark;
use butler_model::Claim;
use butler_ports::{MachineOrder, Result, StaticAddress};
use butler_spec::{self as spec, BootFrom};

/// Creates the VM, marked in the same call so that no crash can leave it unmarked.
pub fn creation(
    settings: &spec::Proxmox,
    claim: &Claim,
    order: &MachineOrder,
    image: &Image,
) -> Request {
    let vlan = settings
        .vlan
        .map(|tag| format!(",tag={tag}"))
        .unwrap_or_default();
    let mut request = Request::post(&["nodes", &claim.placement.host, "qemu"])
        .with("vmid", &claim.placement.id)
        .with("name", &claim.node)
        .with("ostype", "l26")
        .with("onboot", 1)
        .with("agent", 1)
        .with("cpu", &settings.cpu_type)
        .with("cores", order.cpu)
        .with("memory", order.memory.mib())
        // Talos supports neither ballooning nor `virtio-scsi-single`.
        .with("balloon", 0)
        .with("scsihw", "virtio-scsi-pci")
        .with("net0", format!("virtio,bridge={}{vlan}", settings.bridge));
    let (storage, volume) = (&settings.storage, image.volume_id(&claim.cluster));
    request = match image.kind() {
        BootFrom::Disk => request
            .with("scsi0", format!("{storage}:0,import-from={volume}"))
            .with("boot", "order=scsi0"),
        BootFrom::Iso => request
            .with("scsi0", format!("{storage}:{}", order.disk.gib()))
            .with("ide2", format!("{volume},media=cdrom"))
            // The ISO halts on a machine where Talos is installed, so the disk goes first.
            .with("boot", "order=scsi0;ide2"),
    };
    if let Some(address) = &order.address {
        request = with_static_address(request, &settings.storage, address);
    }
    let mark = mark::settings(claim).into_iter();
    mark.fold(request, |request, (name, value)| request.with(name, value))
}

/// Talos's `nocloud` platform reads its address from a cloud-init drive.
fn with_static_address(request: Request, storage: &str, wanted: &StaticAddress) -> Request {
    let request = request.with("ide0", format!("{storage}:cloudinit")).with(
        "ipconfig0",
        format!("ip={},gw={}", wanted.address, wanted.gateway),
    );
    if wanted.nameservers.is_empty() {
        return request;
    }
    let nameservers: Vec<_> = wanted.nameservers.iter().map(ToString::to_string).collect();
    request.with("nameserver", nameservers.join(" "))
}

pub async fn is_running(api: &Api, vm: &Vm) -> Result<bool> {
    #[derive(Deserialize)]
    struct Current {
        status: String,
    }

    let current: Current = api
        .call(Request::get(&vm.path(&["status", "current"])))
        .await?;
    Ok(current.status != "stopped")
}

#[derive(Deserialize)]
struct Interfaces {
    result: Vec<Interface>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Interface {
    hardware_address: Option<String>,
    #[serde(default)]
    ip_addresses: Vec<Address>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Address {
    ip_address: String,
}

pub async fn addresses(api: &Api, vm: &Vm) -> Result<Vec<Ipv4Addr>> {
    let request = Request::get(&vm.path(&["agent", "network-get-interfaces"]));
    match api.ask(request).await? {
        Ok(interfaces) => Ok(addresses_of(&vm.config.net0, &interfaces)),
        Err(silent) if silent.mentions(&["not running", "guest agent", "guest-"]) => Ok(Vec::new()),
        Err(rejection) => Err(rejection.into()),
    }
}

/// Goes by MAC address: a node soon has many more links, and their names vary.
fn addresses_of(net0: &str, interfaces: &Interfaces) -> Vec<Ipv4Addr> {
    let is_net0 = |mac: &str| {
        net0.split([',', '='])
            .any(|part| part.eq_ignore_ascii_case(mac))
    };
    let mut addresses = Vec::new();
    for interface in &interfaces.result {
        if interface.hardware_address.as_deref().is_some_and(is_net0) {
            let listed = interface.ip_addresses.iter();
            addresses
                .extend(listed.filter_map(|listed| listed.ip_address.parse::<Ipv4Addr>().ok()));
        }
    }
    addresses.retain(|address| !address.is_link_local() && !address.is_unspecified());
    addresses
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_usable_addresses_of_the_first_interface_count() {
        let interfaces = json!({"result": [
            {"name": "tunl0"},
            {"hardware-address": "02:00:00:00:00:01", "ip-addresses": [{"ip-address": "100.64.0.2"}]},
            {"hardware-address": "bc:24:11:aa:bb:cc", "ip-addresses": [
                {"ip-address": "fe80::1"}, {"ip-address": "169.254.3.4"}, {"ip-address": "192.0.2.7"},
            ]},
        ]});
        let interfaces = serde_json::from_value(interfaces).unwrap();
        let addresses = addresses_of("virtio=BC:24:11:AA:BB:CC,bridge=vmbr0", &interfaces);
        assert_eq!(addresses, [Ipv4Addr::new(192, 0, 2, 7)]);
    }
}
