//! Machines that exist before the cluster and after it. They are lent under a mark, as Tinkerbell
//! lends them, and one that has no Talos on its disk boots only with an image inserted.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use async_trait::async_trait;

use super::unavailable;
use crate::wire::Wire;
use crate::world::{Boot, World};
use butler_model::{Asset, Claim, Identity, Placement};
use butler_ports::{
    BootOrder, ExtraDisk, MachineOrder, MachineStatus, PortError, Presence, Provider, Result,
};

pub struct Rack(pub Arc<Wire>);

fn find(world: &World, claim: &Claim) -> u32 {
    let mac = claim.placement.id.parse().ok();
    let mut vms = world.vms.iter();
    *vms.find(|(_, vm)| Some(vm.mac) == mac).unwrap().0
}

impl Rack {
    /// Changes the machine, if it carries the claim.
    async fn change(
        &self,
        call: &'static str,
        claim: &Claim,
        act: fn(&mut World, u32),
    ) -> Result<()> {
        let claim = claim.clone();
        let change = move |world: &mut World| {
            let id = find(world, &claim);
            if world.vm(id).mark.as_ref() != Some(&claim) {
                return unavailable("it is not ours");
            }
            act(world, id);
            Ok(())
        };
        self.0.change(call, change).await
    }
}

#[async_trait]
impl Provider for Rack {
    fn concurrency(&self) -> usize {
        2
    }

    fn sets_uuid(&self) -> bool {
        false
    }

    async fn marked(&self, _: &str) -> Result<Vec<Claim>> {
        let list = |world: &mut World| Ok(world.ours().filter_map(|vm| vm.mark.clone()).collect());
        self.0.look(list).await
    }

    async fn assets(&self, _: &Identity) -> Result<Vec<Asset>> {
        Ok(Vec::new())
    }

    async fn observe_asset(&self, _: &Asset) -> Result<Presence> {
        unreachable!("a rack has no assets")
    }

    async fn create_asset(&self, _: &Asset) -> Result<()> {
        unreachable!("a rack has no assets")
    }

    async fn delete_asset(&self, _: &Asset) -> Result<()> {
        unreachable!("a rack has no assets")
    }

    async fn place(&self, _: usize, _: &BTreeSet<String>) -> Result<Placement> {
        Err(PortError::refused("no machine is free", "add one"))
    }

    async fn observe(&self, claim: &Claim) -> Result<MachineStatus> {
        let observe = |world: &mut World| {
            let vm = &world.vms[&find(world, claim)];
            Ok(match (&vm.mark, vm.boot) {
                (None, _) => MachineStatus::Unclaimed,
                (Some(mark), _) if mark != claim => MachineStatus::Foreign("it is lent".into()),
                (_, Boot::Off) => MachineStatus::Off,
                _ => MachineStatus::On,
            })
        };
        self.0.look(observe).await
    }

    async fn create(&self, claim: &Claim, _: &MachineOrder) -> Result<()> {
        let claim = claim.clone();
        let mark = move |world: &mut World| {
            let id = find(world, &claim);
            if world.vm(id).mark.is_some() {
                return unavailable("it is lent");
            }
            world.judge_creation(&claim);
            (world.vm(id).name, world.vm(id).mark) = (claim.node.to_string(), Some(claim.clone()));
            Ok(())
        };
        self.0.change("claim a machine", mark).await
    }

    async fn insert(&self, claim: &Claim, _: BootOrder) -> Result<()> {
        let insert = |world: &mut World, id| world.vm(id).has_image = true;
        self.change("insert an image", claim, insert).await
    }

    async fn power_on(&self, claim: &Claim) -> Result<()> {
        let start = |world: &mut World, id| {
            if world.vm(id).boot == Boot::Off {
                world.restart(id);
            }
        };
        self.change("start a machine", claim, start).await
    }

    async fn power_off(&self, claim: &Claim) -> Result<()> {
        self.change("stop a machine", claim, World::power_off).await
    }

    async fn is_held(&self, claim: &Claim) -> Result<bool> {
        let look = |world: &mut World| Ok(world.ours().any(|vm| vm.mark.as_ref() == Some(claim)));
        self.0.look(look).await
    }

    async fn extra_disks(&self, _: &Claim) -> Result<Vec<ExtraDisk>> {
        Ok(Vec::new())
    }

    async fn delete(&self, claim: &Claim) -> Result<()> {
        let release = |world: &mut World, id| {
            let vm = world.vm(id);
            vm.mark = None;
            if vm.config.is_some() || vm.installing.is_some() {
                world.violation("a machine was handed back with the cluster's keys on it");
            }
        };
        self.change("release a machine", claim, release).await
    }

    async fn addresses(&self, claim: &Claim) -> Result<Vec<Ipv4Addr>> {
        let search = |world: &mut World| {
            let vm = &world.vms[&find(world, claim)];
            Ok(Vec::from_iter(vm.answers().then_some(vm.address)))
        };
        self.0.look(search).await
    }
}
