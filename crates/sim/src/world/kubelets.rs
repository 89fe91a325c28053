//! Nodes, and the Pods that are bound to them.

use std::time::Duration;

use serde_json::{Value, json};

use super::kubernetes::{POD, is_terminating, node_of};
use super::{Store, Vm, World};
use butler_manifests::serving;
use butler_model::Role;
use butler_ports::{Kind, ObjectRef, SIGNING_REQUEST};
use butler_spec::Version;

pub const COMPONENTS: [&str; 3] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

const NODE: Kind = Kind::new("v1", "Node", "nodes");
const REVISION: &str = "talos.dev/config-version";

/// How long a Node keeps its status after its kubelet's last report. A reboot fits into it.
const GRACE: Duration = Duration::from_secs(2);

impl World {
    pub(super) fn run_kubelets(&mut self, etcd: u64, store: &mut Store) {
        let has_cni = ["kube-ovn-cni", "cilium", "kube-flannel"]
            .iter()
            .any(|it| store.has("Pod", it));
        let is_reporting = |vm: &&Vm| vm.kubelet == Some(etcd) && vm.has_kubelet();
        let mut reporting = Vec::new();
        for vm in self.ours().filter(is_reporting) {
            let Some(config) = &vm.config else { continue };
            let node = NODE.named(&vm.name);
            if vm.has_registered && !store.objects.contains_key(&node) {
                continue;
            }
            store.report(&node, vm, config.kubelet);
            store.set_ready(&node, if has_cni { "True" } else { "False" }, self.now);
            if let Some(version) = config.control_plane.filter(|_| vm.etcd == Some(etcd)) {
                store.mirror_control_plane(vm, version, self.now);
            }
            if config.asks_to_serve && !store.has(&SIGNING_REQUEST.name, &vm.name) {
                let request = serving::sample(&vm.name, std::slice::from_ref(&vm.name));
                store.apply(&SIGNING_REQUEST.named(&vm.name), &request);
            }
            if has_cni && config.role == Role::Worker {
                store.run_application(&node, self.now);
            }
            reporting.push(node.name);
        }
        for vm in self.vms.values_mut().filter(|vm| vm.mark.is_some()) {
            vm.has_registered |= reporting.contains(&vm.name);
        }
        store.collect_pods(&reporting);
        self.notice_silences(etcd, store, &reporting);
    }

    fn notice_silences(&mut self, etcd: u64, store: &mut Store, reporting: &[String]) {
        let known = std::mem::take(&mut self.etcds.get_mut(&etcd).unwrap().silences);
        for node in store.ids("Node") {
            if reporting.contains(&node.name) {
                continue;
            }
            let since = known.get(&node.name).copied().unwrap_or_else(|| {
                self.after(GRACE, Self::stir);
                self.now
            });
            if self.now >= since + GRACE {
                store.set_ready(&node, "Unknown", self.now);
                for pod in Vec::from_iter(store.pods_on(&node.name).map(|(id, _)| id.clone())) {
                    store.set_ready(&pod, "False", self.now);
                }
            }
            (self.etcds.get_mut(&etcd).unwrap().silences).insert(node.name, since);
        }
    }
}

/// This runs at every tick, so each method looks before it builds any JSON.
impl Store {
    fn report(&mut self, node: &ObjectRef, vm: &Vm, kubelet: Version) {
        let kubelet = format!("v{kubelet}");
        let reported = self.objects.get(node).map(|it| &it["status"]["nodeInfo"]);
        if !reported.is_some_and(|it| it["bootID"] == vm.boot_id && it["kubeletVersion"] == kubelet)
        {
            let info = json!({
                "bootID": vm.boot_id,
                "kubeletVersion": kubelet,
                "osImage": format!("Talos (v{})", vm.version),
            });
            self.apply(node, &json!({"status": {"nodeInfo": info}}));
        }
    }

    fn set_ready(&mut self, id: &ObjectRef, status: &str, now: Duration) {
        if self.objects[id]["status"]["conditions"][0]["status"] != status {
            let time = jiff::Timestamp::UNIX_EPOCH + Duration::from_secs(now.as_secs());
            let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": time});
            self.patch(id, &json!({"status": {"conditions": [ready]}}));
        }
    }

    /// A Pod that has changed is ready a tick later.
    fn mirror_control_plane(&mut self, vm: &Vm, version: Version, now: Duration) {
        let revision = vm.revision.to_string();
        let tag = format!(":v{version}");
        let is_current = |pod: &Value| {
            let image = pod["spec"]["containers"][0]["image"].as_str();
            pod["metadata"]["annotations"][REVISION] == revision
                && image.is_some_and(|it| it.ends_with(&tag))
        };
        for component in COMPONENTS {
            let id = POD.within("kube-system", &format!("{component}-{}", vm.name));
            let container = format!("containerd://{}", vm.container_id(component));
            let is_of_this_boot =
                |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"] == container;
            let mirror = self.objects.get(&id);
            if !vm.has_read_static_pods(now) && mirror.is_some_and(|it| !is_of_this_boot(it)) {
                continue;
            }
            let was_current = mirror.is_some_and(|it| is_current(it) && is_of_this_boot(it));
            if !was_current {
                let image = format!("registry.k8s.io/{component}{tag}");
                let mut pod = pod(&vm.name, "Node", &vm.name, component, &image);
                pod["metadata"]["annotations"] =
                    json!({REVISION: revision, "kubernetes.io/config.mirror": revision});
                pod["status"]["containerStatuses"] =
                    json!([{"containerID": container, "ready": true}]);
                self.apply(&id, &pod);
            }
            let crashes = component == "kube-scheduler"
                && vm.config.as_ref().is_some_and(|it| it.breaks_scheduler);
            let is_ready = was_current && !vm.is_expelled && !crashes;
            self.set_ready(&id, if is_ready { "True" } else { "False" }, now);
        }
    }

    /// One Pod of the user's on each worker, which comes back unless the Node is cordoned.
    fn run_application(&mut self, node: &ObjectRef, now: Duration) {
        let id = POD.within("default", &format!("app-{}", node.name));
        if !self.objects.contains_key(&id) {
            if self.objects[node]["spec"]["unschedulable"] == true {
                return;
            }
            self.apply(&id, &pod(&node.name, "ReplicaSet", "app", "app", "app:v1"));
        }
        self.set_ready(&id, "True", now);
    }

    /// A deleted Pod goes when its kubelet has stopped it, and any Pod when its Node has gone.
    fn collect_pods(&mut self, reporting: &[String]) {
        let nodes = self.ids("Node");
        let is_over = |(_, pod): &(&ObjectRef, &Value)| match node_of(pod) {
            Some(node) if reporting.iter().any(|it| it == node) => is_terminating(pod),
            Some(node) => !nodes.iter().any(|it| it.name == node),
            None => false,
        };
        let over = self.of_kind("Pod").filter(is_over);
        for pod in Vec::from_iter(over.map(|(id, _)| id.clone())) {
            self.remove(&pod);
        }
    }
}

fn pod(node: &str, owner_kind: &str, owner: &str, app: &str, image: &str) -> Value {
    json!({
        "metadata": {
            "labels": {"k8s-app": app},
            "ownerReferences": [{"kind": owner_kind, "name": owner, "controller": true}],
        },
        "spec": {"nodeName": node, "containers": [{"name": app, "image": image}]},
        "status": {"phase": "Running"},
    })
}
