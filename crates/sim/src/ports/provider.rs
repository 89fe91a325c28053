//! A hypervisor like Proxmox: ids are unique, names are not, and a create takes a while.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::time::Duration;

use async_trait::async_trait;

use super::{Memory, hypervisor, unavailable};
use crate::wire::Flaw;
use crate::world::{Boot, VIP, World};
use butler_model::{Asset, Claim, Identity, Placement};
use butler_ports::{
    ExtraDisk, Hypervisor, MachineOrder, MachineStatus, Presence, Provider, Result,
};
use butler_spec::Size;

const CREATE: Duration = Duration::from_millis(400);
const DISK_IMAGE: Size = Size::from_gib(4);
const BALANCER: &str = "balancer";

impl Memory {
    /// How to find the machine that a claim is taken to stand for.
    pub(super) fn finder(&self, claim: &Claim) -> impl Fn(&World) -> Option<u32> + use<> {
        let (claim, by_name) = (
            claim.clone(),
            self.wire.trouble.flaw == Some(Flaw::AdoptsByName),
        );
        move |world| {
            let mut vms = world.vms.iter().filter(|(_, vm)| !vm.locked);
            let found = vms.find(|(_, vm)| match by_name {
                true => vm.name == claim.node.as_str(),
                false => vm.mark.as_ref() == Some(&claim),
            });
            found.map(|(id, _)| *id)
        }
    }
}

#[async_trait]
impl Provider for Memory {
    fn concurrency(&self) -> usize {
        2
    }

    fn sets_uuid(&self) -> bool {
        !self.wire.world().is_cloud
    }

    fn hypervisor(&self) -> Option<&dyn Hypervisor> {
        Some(self)
    }

    async fn marked(&self, cluster: &str) -> Result<Vec<Claim>> {
        let list = |world: &mut World| {
            let visible = world.vms.values().filter(|vm| !vm.locked);
            let marks = visible.filter_map(|vm| vm.mark.clone());
            Ok(marks.filter(|mark| mark.cluster.name == cluster).collect())
        };
        self.wire.look(list).await
    }

    async fn assets(&self, cluster: &Identity) -> Result<Vec<Asset>> {
        let asset = |(tier, kind): (u8, &&str)| Asset {
            kind: (*kind).into(),
            location: (*kind).into(),
            id: cluster.id.to_string(),
            tier,
        };
        let list = |world: &mut World| {
            let kinds: &[_] = match world.is_cloud {
                true => &["network", BALANCER],
                false => &["iso"],
            };
            Ok((0..).zip(kinds).map(asset).collect())
        };
        self.wire.look(list).await
    }

    async fn observe_asset(&self, asset: &Asset) -> Result<Presence> {
        let observe = |world: &mut World| {
            let address = world.balancer.filter(|_| asset.kind == BALANCER);
            Ok(match world.assets.contains(&asset.kind) {
                true => address.map_or(Presence::Present, Presence::Balancing),
                false => Presence::Absent,
            })
        };
        self.wire.look(observe).await
    }

    async fn create_asset(&self, asset: &Asset) -> Result<()> {
        let kind = asset.kind.clone();
        let create = move |world: &mut World| {
            if world.assets.insert(kind.clone()) && kind == BALANCER {
                world.balancer = Some(world.lease());
            }
            world.judge_assets();
            Ok(())
        };
        self.wire.change("create an asset", create).await
    }

    async fn delete_asset(&self, asset: &Asset) -> Result<()> {
        let kind = asset.kind.clone();
        let delete = move |world: &mut World| {
            world.assets.remove(&kind);
            world.balancer.take_if(|_| kind == BALANCER);
            world.judge_assets();
            Ok(())
        };
        self.wire.change("delete an asset", delete).await
    }

    async fn place(&self, _: usize, avoid: &BTreeSet<String>) -> Result<Placement> {
        let propose = |world: &mut World| {
            let mut proposed = self.proposed_places.lock();
            let is_free = |id: &u32| {
                !world.vms.contains_key(id)
                    && !proposed.contains(id)
                    && !avoid.contains(&id.to_string())
            };
            let id = (100..).find(is_free).unwrap();
            proposed.push(id);
            Ok(Placement {
                id: id.to_string(),
                host: "host".into(),
            })
        };
        self.wire.look(propose).await
    }

    async fn observe(&self, claim: &Claim) -> Result<MachineStatus> {
        let find = self.finder(claim);
        let observe = |world: &mut World| {
            let ours = find(world).map(|id| world.vms[&id].boot);
            Ok(match (ours, world.vms.get(&place_of(claim))) {
                (Some(Boot::Off), _) => MachineStatus::Off,
                (Some(_), _) => MachineStatus::On,
                (None, None) => MachineStatus::Absent,
                (None, Some(vm)) if vm.locked => MachineStatus::Busy("it is locked".into()),
                (None, Some(vm)) => MachineStatus::Foreign(format!("{} is there", vm.name)),
            })
        };
        self.wire.look(observe).await
    }

    async fn create(&self, claim: &Claim, order: &MachineOrder) -> Result<()> {
        let (claim, id) = (claim.clone(), place_of(claim));
        let (hardware, image) = (order.machine.clone(), self.wire.world().disk_image);
        let schematic = (order.image.path().split('/')).find_map(|it| it.parse().ok());
        let create = move |world: &mut World| {
            if world.vms.contains_key(&id) {
                return unavailable("that id is taken");
            }
            world.judge_creation(&claim);
            world.add_vm(id, claim.node.as_str(), Some(claim.clone()));
            let vm = world.vm(id);
            vm.locked = true;
            if let Some(version) = image {
                (vm.version, vm.has_image, vm.is_cramped) = (version, false, true);
                vm.schematic = schematic;
            }
            hypervisor::refit(world, id, &hardware);
            world.after(CREATE, move |world| world.vm(id).locked = false);
            Ok(())
        };
        self.wire.change("create a machine", create).await?;
        tokio::time::sleep(CREATE).await;
        Ok(())
    }

    async fn disk_size(&self, claim: &Claim) -> Result<Option<Size>> {
        let find = self.finder(claim);
        let measure = |world: &mut World| {
            Ok(find(world).and_then(|id| world.vm(id).is_cramped.then_some(DISK_IMAGE)))
        };
        self.wire.look(measure).await
    }

    async fn grow_disk(&self, claim: &Claim, _: Size) -> Result<()> {
        if self.disk_size(claim).await?.is_none() {
            return Ok(());
        }
        let find = self.finder(claim);
        let grow = move |world: &mut World| {
            if let Some(id) = find(world) {
                world.judge_touch(id);
                world.vm(id).is_cramped = false;
            }
            Ok(())
        };
        self.wire.change("grow a disk", grow).await
    }

    async fn power_on(&self, claim: &Claim) -> Result<()> {
        let find = self.finder(claim);
        let start = move |world: &mut World| {
            let Some(id) = find(world) else {
                return unavailable("it is not ours");
            };
            world.judge_touch(id);
            if world.vm(id).boot == Boot::Off {
                world.restart(id);
            }
            Ok(())
        };
        self.wire.change("start a machine", start).await
    }

    async fn power_off(&self, claim: &Claim) -> Result<()> {
        let find = self.finder(claim);
        let stop = move |world: &mut World| {
            if let Some(id) = find(world) {
                world.judge_touch(id);
                world.power_off(id);
            }
            Ok(())
        };
        self.wire.change("stop a machine", stop).await
    }

    async fn extra_disks(&self, claim: &Claim) -> Result<Vec<ExtraDisk>> {
        let find = self.finder(claim);
        let list = |world: &mut World| {
            Ok(find(world).map_or_else(Vec::new, |id| world.vm(id).extra_disks.clone()))
        };
        self.wire.look(list).await
    }

    async fn delete(&self, claim: &Claim) -> Result<()> {
        self.power_off(claim).await?;
        self.wire.world().note_removal(claim.node.as_str());
        let find = self.finder(claim);
        let delete = move |world: &mut World| match find(world) {
            Some(id) if world.vms[&id].boot != Boot::Off => unavailable("it is running"),
            Some(id) => {
                world.judge_erasure(id, None);
                Ok(_ = world.vms.remove(&id))
            }
            None => Ok(()),
        };
        self.wire.change("delete a machine", delete).await
    }

    async fn addresses(&self, claim: &Claim) -> Result<Vec<Ipv4Addr>> {
        let find = self.finder(claim);
        let ask_agent = |world: &mut World| {
            let Some(vm) = find(world)
                .map(|id| &world.vms[&id])
                .filter(|vm| vm.boot == Boot::Up)
            else {
                return Ok(Vec::new());
            };
            let has_vip = world
                .vip_holder()
                .is_some_and(|holder| holder.uuid == vm.uuid);
            Ok(has_vip
                .then_some(VIP)
                .into_iter()
                .chain([vm.address])
                .collect())
        };
        self.wire.look(ask_agent).await
    }

    async fn private_address(&self, claim: &Claim) -> Result<Option<Ipv4Addr>> {
        if !self.wire.world().is_cloud {
            return Ok(None);
        }
        let find = self.finder(claim);
        let ask = |world: &mut World| match find(world) {
            Some(id) => Ok(world.vms[&id].private_address),
            None => unavailable("it is gone"),
        };
        self.wire.look(ask).await
    }
}

fn place_of(claim: &Claim) -> u32 {
    claim.placement.id.parse().unwrap()
}
