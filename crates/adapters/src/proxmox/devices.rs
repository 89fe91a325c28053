//! A VM's network cards, and the PCI devices that it gets by their resource mappings.

use super::config::{Config, Properties};
use butler_model::Mac;
use butler_spec::{Card, Pci};

const CARD: &str = "net";
const PCI: &str = "hostpci";
/// As an MTU, it stands for the bridge's.
const INHERITED: u16 = 1;

/// Each at its number, with an empty one for a gap: the first is `net0` or nothing.
pub fn cards(config: &Config) -> Vec<Card> {
    let present = config.numbered(CARD);
    let count = present.last_key_value().map_or(0, |(last, _)| last + 1);
    Vec::from_iter((0..count).map(|it| present.get(&it).map(card).unwrap_or_default()))
}

/// Proxmox writes it as the value of the card's model.
pub fn mac(card: &Properties) -> Option<Mac> {
    card.iter().next()?.1.parse().ok()
}

fn card(properties: &Properties) -> Card {
    let number = |name| properties.get(name)?.parse::<u16>().ok();
    Card {
        bridge: properties.get("bridge").map(str::to_owned),
        vlan: number("tag"),
        mtu: number("mtu").filter(|it| *it != INHERITED),
        mac: mac(properties),
    }
}

/// A card keeps its model, its MAC and what the file has no key for, such as a firewall.
pub fn set_cards(config: &mut Config, wanted: &[Card]) {
    let mut present = config.numbered(CARD);
    for (number, wanted) in wanted.iter().enumerate() {
        let old = present.remove(&number);
        let has = old.as_ref().map(card).unwrap_or_default();
        let mac = wanted.mac.or(has.mac);
        if has
            == (Card {
                mac,
                ..wanted.clone()
            })
        {
            continue;
        }
        let old = old.unwrap_or_else(|| Properties::new(""));
        let model = old.iter().next().map_or("virtio", |it| it.0);
        let first = match mac {
            Some(mac) => format!("{model}={}", mac.to_string().to_uppercase()),
            None => model.to_owned(),
        };
        let kept = old.iter().skip(1);
        let new = (kept.fold(Properties::new(&first), |it, (name, value)| {
            it.with(name, Some(value))
        }))
        .with("bridge", wanted.bridge.as_ref())
        .with("tag", wanted.vlan)
        .with("mtu", wanted.mtu);
        config.set(format!("{CARD}{number}"), new);
    }
    for number in present.into_keys() {
        config.remove(&format!("{CARD}{number}"));
    }
}

/// A device that is given by its address is left out, since only root may touch one.
pub fn pci(config: &Config) -> Vec<Pci> {
    mapped(config).into_iter().map(|it| it.1).collect()
}

fn mapped(config: &Config) -> Vec<(usize, Pci)> {
    let device = |(number, it): (usize, Properties)| {
        let mapping = it.get("mapping")?.to_owned();
        let mdev = it.get("mdev").map(str::to_owned);
        Some((number, Pci { mapping, mdev }))
    };
    config
        .numbered(PCI)
        .into_iter()
        .filter_map(device)
        .collect()
}

pub fn set_pci(config: &mut Config, wanted: &[Pci]) {
    let (present, taken) = (mapped(config), config.numbered(PCI));
    // Without q35 such a VM would not start.
    let express = is_q35(config).then_some(1);
    let after = present.last().map_or(0, |(last, _)| last + 1);
    let free = (after..).filter(|it| !taken.contains_key(it));
    let numbers = present.iter().map(|it| it.0).chain(free);
    for (device, number) in wanted.iter().zip(numbers) {
        if !present.contains(&(number, device.clone())) {
            let new = (Properties::new("").with("mapping", Some(&device.mapping)))
                .with("mdev", device.mdev.as_ref())
                .with("pcie", express);
            config.set(format!("{PCI}{number}"), new);
        }
    }
    for (number, _) in present.iter().skip(wanted.len()) {
        config.remove(&format!("{PCI}{number}"));
    }
}

pub fn is_q35(config: &Config) -> bool {
    config.text("machine").contains("q35")
}
