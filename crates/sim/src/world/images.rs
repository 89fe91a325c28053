//! The images on the nodes, and the rule that a roll pulls them all before it touches any node.

use super::{NodeConfig, Vm, World};
use butler_model::{Event, Role, Status, StepKind};
use butler_ports::{Image, ImageStore};

impl Vm {
    pub fn has(&self, image: &Image) -> bool {
        self.images
            .contains(&(image.store, image.reference.clone()))
    }
}

impl World {
    pub fn pull_image(&mut self, id: u32, image: &Image) {
        let vm = self.vm(id);
        vm.images.insert((image.store, image.reference.clone()));
        vm.ever_pulled.insert(image.reference.clone());
    }

    /// Before the event is journaled. A node that is unwell need not wait for its images.
    pub fn note_turn(&mut self, event: &Event) {
        let Event::StepIntended { step, .. } = event else {
            return;
        };
        let is_new = self.journaled.status(&step.id) != Some(Status::Open);
        let Some(node) = (step.id.node()).filter(|_| step.id.kind == StepKind::Update && is_new)
        else {
            return;
        };
        let is_well = |vm: &Vm| {
            let object = (vm.kubelet.and_then(|it| self.etcds.get(&it)))
                .and_then(|etcd| etcd.store.find("Node", &vm.name));
            vm.has_kubelet()
                && (vm.role() == Some(Role::Worker) || vm.running_etcd().is_some())
                && object.is_some_and(|it| it["status"]["conditions"][0]["status"] == "True")
        };
        if self
            .ours()
            .any(|vm| vm.name == node.as_str() && is_well(vm))
        {
            self.rolled.insert(node.to_string());
        }
        if self.collects_images {
            let others = self.vms.values_mut().filter(|vm| vm.name != node.as_str());
            others.for_each(|vm| vm.images.clear());
        }
    }

    /// At the moment that a pull is sent. Only one that makes up for a lost image may come late.
    pub fn judge_pull(&mut self, vm: &Vm, image: &Image) {
        let first = self.rolled.first().filter(|_| self.is_calm);
        if let Some(first) = first.filter(|_| !vm.ever_pulled.contains(&image.reference)) {
            self.violation(format!(
                "the roll came to {first} before {} had pulled {image}",
                vm.name
            ));
        }
    }

    /// At the moment that a call is sent which has the node run these.
    pub fn judge_images(
        &mut self,
        vm: &Vm,
        images: impl IntoIterator<Item = (ImageStore, String)>,
    ) {
        // A resize's power cycle comes first, and takes an installer that was kept in memory.
        let is_lost = |(store, image): &(ImageStore, String)| {
            vm.was_refitted && *store == ImageStore::Installers && vm.ever_pulled.contains(image)
        };
        let lacking = (images.into_iter()).find(|it| !vm.images.contains(it) && !is_lost(it));
        if let Some((_, image)) = lacking.filter(|_| self.is_calm && self.rolled.contains(&vm.name))
        {
            self.violation(format!(
                "{} was disturbed before it had pulled {image}",
                vm.name
            ));
        }
    }
}

impl NodeConfig {
    /// Those that it names, and `live` does not.
    pub fn images_beyond(&self, live: &Self) -> Vec<(ImageStore, String)> {
        let [wanted, live] = [self, live].map(|it| it.text.parse::<serde_json::Value>().unwrap());
        let places = [
            (ImageStore::Services, "/machine/kubelet/image"),
            (ImageStore::Services, "/cluster/etcd/image"),
            (ImageStore::Pods, "/cluster/apiServer/image"),
            (ImageStore::Pods, "/cluster/controllerManager/image"),
            (ImageStore::Pods, "/cluster/scheduler/image"),
        ];
        let new = |(store, at): (ImageStore, &str)| {
            let image = wanted
                .pointer(at)
                .filter(|it| live.pointer(at) != Some(it))?;
            Some((store, image.as_str()?.to_owned()))
        };
        places.into_iter().filter_map(new).collect()
    }
}
