//! A VM's configuration.

use std::collections::BTreeMap;

use serde_json::Value;

use super::call::{ApiError, Call};
use super::property::{bytes, flag, head, option, size, without};
use super::schema::{self, BUSES, is_drive, number_of};
use crate::fleet::random_uuid;

/// With disks and cards, the settings that a VM takes while it runs.
const LIVE: [&str; 5] = ["description", "name", "onboot", "protection", "tags"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// Those of a create call. `left` are the volumes that an earlier VM with that id has left.
    pub fn parse(vmid: u32, call: &Call, left: &[&str]) -> Result<Self, ApiError> {
        let mut settings = Self::default();
        settings.set("smbios1", &format!("uuid={}", random_uuid()));
        settings.write(vmid, call, &["vmid"], next_disk(left.iter().copied()))?;
        Ok(settings)
    }

    /// A disk that is deleted or replaced stays as `unusedN`, until that is deleted too.
    pub fn change(&mut self, vmid: u32, call: &Call) -> Result<(), ApiError> {
        let next = next_disk(self.volumes());
        for key in call.get("delete").into_iter().flat_map(|it| it.split(',')) {
            if call.get(key).is_some() {
                let problem = format!("you can't use '-{key}' and -delete {key}' at the same time");
                return Err(ApiError::parameter("delete", problem));
            }
            let old = self.0.remove(key);
            self.detach(key, old);
        }
        self.write(vmid, call, &["delete", "digest"], next)
    }

    /// `own` are the call's parameters that are no settings.
    fn write(
        &mut self,
        vmid: u32,
        call: &Call,
        own: &[&str],
        mut disks: u32,
    ) -> Result<(), ApiError> {
        for (key, value) in call
            .params
            .iter()
            .filter(|(key, _)| !own.contains(&key.as_str()))
        {
            let stored = match is_drive(key) {
                true => schema::allocate(vmid, (key, value), self.get(key), &mut disks)?,
                false => schema::normalize(key, value)?,
            };
            let old = self.0.insert(key.clone(), stored.clone());
            self.detach(key, old.filter(|it| head(it) != head(&stored)));
        }
        Ok(())
    }

    fn detach(&mut self, key: &str, old: Option<String>) {
        if let Some(old) = old.filter(|it| is_drive(key) && it.contains("-disk-")) {
            let free = (0..=u8::MAX)
                .map(|n| format!("unused{n}"))
                .find(|it| !self.0.contains_key(it));
            self.0.extend(free.map(|key| (key, head(&old).into())));
        }
    }

    /// Takes over from `next` what needs no restart.
    pub fn hotplug(&mut self, next: &Self) {
        let is_live = |key: &str| {
            let mut kinds = BUSES.into_iter().chain(["net", "unused"]);
            LIVE.contains(&key) || kinds.any(|it| number_of(key, it).is_some())
        };
        self.0.retain(|key, _| !is_live(key));
        (self.0).extend(next.0.clone().into_iter().filter(|(key, _)| is_live(key)));
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.0.insert(key.into(), value.into());
    }

    /// Removes a parameter that is an instruction to the create call rather than a setting.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    /// `net0`, `net1` and so on, in that order.
    pub fn numbered(&self, kind: &str) -> Vec<(&str, &str)> {
        let all = self
            .0
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()));
        let mut found = Vec::from_iter(all.filter(|(key, _)| number_of(key, kind).is_some()));
        found.sort_by_key(|(key, _)| number_of(key, kind));
        found
    }

    pub fn to_json(&self) -> serde_json::Map<String, Value> {
        let typed = |(key, text): (&String, &String)| {
            let number = text.parse::<u64>().ok().filter(|_| schema::is_number(key));
            (
                key.clone(),
                number.map_or_else(|| text.as_str().into(), Value::from),
            )
        };
        self.0.iter().map(typed).collect()
    }

    fn drives(&self) -> impl Iterator<Item = (&str, &str)> {
        let drives = self.0.iter().filter(|(key, _)| is_drive(key));
        drives.map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// The disks that the VM owns.
    pub fn volumes(&self) -> impl Iterator<Item = &str> {
        (self
            .0
            .iter()
            .filter(|(key, _)| is_drive(key) || number_of(key, "unused").is_some()))
        .map(|(_, drive)| head(drive))
        .filter(|volume| volume.contains(":vm-"))
    }

    /// The ISO in its drive.
    pub fn iso(&self) -> Option<&str> {
        self.drives()
            .map(|(_, drive)| head(drive))
            .find(|volume| volume.contains(":iso/"))
    }

    pub fn size_of(&self, drive: &str) -> Option<u64> {
        bytes(option(self.get(drive)?, "size")?)
    }

    pub fn set_size(&mut self, drive: &str, bytes: u64) {
        if let Some(drive) = self.0.get_mut(drive) {
            *drive = format!("{},size={}", without(drive, "size"), size(bytes));
        }
    }

    pub fn has_agent(&self) -> bool {
        self.get("agent")
            .is_some_and(|it| flag(option(it, "enabled").unwrap_or(head(it))) == Some("1"))
    }

    pub fn boot_order(&self) -> Option<impl Iterator<Item = &str>> {
        Some(option(self.get("boot")?, "order")?.split(';'))
    }

    pub fn missing_boot_device(&self) -> Option<&str> {
        self.boot_order()?.find(|device| self.get(device).is_none())
    }
}

fn next_disk<'a>(volumes: impl Iterator<Item = &'a str>) -> u32 {
    let number = |volume: &str| volume.rsplit_once("-disk-")?.1.parse::<u32>().ok();
    volumes.filter_map(number).max().map_or(0, |n| n + 1)
}
