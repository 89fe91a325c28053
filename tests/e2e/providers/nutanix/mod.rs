//! Nutanix, against a stand-in for Prism Central.

mod prism;
mod store;

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::contract::{acceptance, contract, whole_life};
use super::front::{Call, Front};
use super::{Scene, Site};
use crate::lab::Lab;
use prism::{Prism, SECRET};
use store::CLUSTER;

struct Nutanix {
    front: Front,
    prism: Arc<Mutex<Prism>>,
}

impl Nutanix {
    fn stock_vm(&self, name: &str, uuid: &str) {
        let vm = json!({"name": name, "biosUuid": uuid, "cluster": {"extId": CLUSTER}});
        self.prism.lock().store.stock("vms", vm);
    }

    /// Changes a VM behind butler's back, and returns it.
    fn alter(&self, name: &str, change: impl FnOnce(&mut Json)) -> Json {
        let store = &mut self.prism.lock().store;
        let record = store.0.iter_mut().rfind(|it| it.body["name"] == name);
        let vm = &mut record.unwrap().body;
        change(vm);
        vm.clone()
    }
}

impl Site for Nutanix {
    fn start(lab: &Arc<Lab>) -> Self {
        let prism = Arc::new(Mutex::new(Prism::new(lab)));
        let served = prism.clone();
        let front = Front::serve(move |call| served.lock().answer(call));
        Self { front, prism }
    }

    fn front(&self) -> &Front {
        &self.front
    }

    fn secret(&self) -> String {
        SECRET.into()
    }

    fn describe(&self, file: &mut Json, secret: &str) {
        file["provider"] = json!({"nutanix": {
            "endpoint": self.front.url,
            "caFile": self.front.ca_file(),
            "apiKey": secret,
            "cluster": "ahv1",
            "subnet": "ops' vlan",
        }});
    }

    fn is_create(call: &Call) -> bool {
        call.is("POST", "/vms")
    }

    fn plant(&self, lab: &Lab, name: &str) {
        self.stock_vm(name, &lab.machine(&format!("add {name} --foreign")).uuid);
    }

    fn poll_budget(&self) {
        for number in 0..120 {
            self.stock_vm(&format!("lab-old-{number}"), &Uuid::new_v4().to_string());
        }
    }

    fn assets(&self, _: &Lab) -> Vec<String> {
        let mut prism = self.prism.lock();
        prism.advance();
        let assets = prism
            .store
            .live("categories")
            .chain(prism.store.live("images"));
        let assets = assets.map(|it| it.body.to_string());
        assets.filter(|it| it.contains("butler-")).collect()
    }
}

contract!(Nutanix);

#[test]
fn acceptance_passes() {
    let scene = Scene::<Nutanix>::new();
    assert_eq!(acceptance(&scene, &scene.other_vip()), ["flux", "failover"]);
}

#[test]
fn a_file_goes_to_gitops_and_back_and_the_sdks_agree() {
    let mut scene = Scene::<Nutanix>::new();
    let subnet: ipnet::Ipv4Net = scene.lab.sandbox().subnet.parse().unwrap();
    let [gateway, address] = [0, 5].map(|nth| subnet.hosts().nth_back(nth).unwrap());
    scene.edit(|file| {
        let nutanix = &mut file["provider"]["nutanix"];
        (nutanix["username"], nutanix["password"]) = ("butler".into(), nutanix["apiKey"].take());
        (nutanix["cluster"], nutanix["storageContainer"]) = (CLUSTER.into(), "fast".into());
        nutanix["imageSha256"] = "a".repeat(64).into();
        (file["network"]["subnet"], file["network"]["gateway"]) = (json!(subnet), json!(gateway));
        file["pools"][1]["addresses"] = json!([address]);
        file["pools"][1]["extraDisks"] = json!(["100GiB", "1TiB"]);
    });
    whole_life(&scene, || {
        let lab = &scene.lab;
        assert_eq!(lab.status()["vipHolder"], "lab-cp-1");
        assert_eq!(lab.status()["nodes"][1]["address"], json!(address));
        let disk = lab.run(&format!(
            "talosctl get disk sda -n {address} -e {address} -o json"
        ));
        assert_eq!(disk.json()["spec"]["size"], 1_u64 << 40);
        let sdks = ["ntnx-vmm-py-client==4.3.2", "ntnx-prism-py-client==4.4.2"];
        scene.ask_vendor("nutanix.py", &sdks);
    });
}

#[test]
fn a_vm_outlives_a_failed_task_a_new_id_and_a_new_name_and_its_clone_is_not_ours() {
    let mut scene = Scene::<Nutanix>::new();
    let url = "https://127.0.0.1/v1.12.6/metal-amd64.iso";
    let image = json!({"name": "talos", "type": "ISO_IMAGE", "source": {"url": url}});
    scene.site.prism.lock().store.stock("images", image);
    scene.edit(|file| file["provider"]["nutanix"]["image"] = "talos".into());
    let (lab, site) = (&scene.lab, &scene.site);

    site.prism.lock().is_full = true;
    (lab.butler("up --until provisioned")).exits(1, &["no host has enough memory"]);
    // The journaled request id now stands for a task that failed.
    site.prism.lock().advance();
    site.prism.lock().is_full = false;
    site.prism.lock().age_tasks();
    lab.butler("up --until provisioned").ok();

    let new_id = || json!(Uuid::new_v4());
    let mut clone = site.alter("lab-cp-1", |vm| {
        (vm["extId"], vm["name"]) = (new_id(), "mine".into())
    });
    site.alter("lab-worker-1", |vm| vm["description"] = "my notes".into());
    (clone["extId"], clone["biosUuid"], clone["name"]) = (new_id(), new_id(), "lab-cp-1".into());
    site.prism.lock().store.stock("vms", clone);
    lab.butler("up --until healthy").ok();
    scene.assert_holds(2);

    (lab.butler("destroy --yes")).exits(1, &["still have the category: lab-cp-1"]);
    site.alter("lab-cp-1", |clone| clone["categories"] = json!([]));
    scene.destroy();
    let store = &site.prism.lock().store;
    assert_eq!(
        (store.live("vms").count(), store.live("images").count()),
        (1, 1)
    );
}

#[test]
fn talos_goes_on_the_boot_disk_whatever_linux_calls_it() {
    let mut scene = Scene::<Nutanix>::new();
    scene.edit(|file| file["pools"][0]["extraDisks"] = json!(["100GiB", "1TiB"]));
    scene.lab.butler("up --until talos-configured").ok();
    let installed = scene.lab.machine("show lab-cp-1").system_disk;
    assert_eq!(installed.as_deref(), Some("/dev/sdc"));
}

#[test]
fn the_checks_name_what_prism_lacks() {
    let mut scene = Scene::<Nutanix>::new();
    scene.edit(|file| {
        let nutanix = &mut file["provider"]["nutanix"];
        (nutanix["subnet"], nutanix["image"]) = ("vlan9".into(), json!(Uuid::nil()));
        nutanix["storageContainer"] = "slow".into();
        file["pools"][1]["cpu"] = 64.into();
    });
    let findings = [
        "no usable subnet vlan9",
        "one of: ops' vlan\n",
        "no usable storageContainer slow",
        "no usable image 0000",
        "the memory for lab-worker-1",
    ];
    (scene.lab.butler("up --until provisioned")).exits(1, &findings);
    assert_eq!(scene.site.front.count(|call| call.method != "GET"), 0);
}

#[test]
fn a_certificate_that_no_authority_vouches_for_is_trusted_by_its_fingerprint() {
    let mut scene = Scene::<Nutanix>::new();
    let up = "up --until provisioned";
    scene.edit(|file| file["provider"]["nutanix"]["caFile"] = Json::Null);
    (scene.lab.butler(up)).exits(1, &["SHA-256 as `provider.nutanix.fingerprint`"]);

    scene.edit(|file| file["provider"]["nutanix"]["fingerprint"] = "a".repeat(64).into());
    (scene.lab.butler(up)).exits(
        1,
        &["not the one that `provider.nutanix.fingerprint` names"],
    );
    assert_eq!(scene.site.front.calls().len(), 0);

    let fingerprint = scene.site.front.fingerprint.clone();
    scene.edit(|file| file["provider"]["nutanix"]["fingerprint"] = fingerprint.into());
    scene.lab.butler(up).ok();
    scene.assert_holds(2);
}

#[test]
fn a_prism_that_chooses_bios_uuids_itself_is_refused_and_left_without_a_vm() {
    let scene = Scene::<Nutanix>::new();
    scene.site.prism.lock().chooses_uuids = true;
    (scene.lab.butler("up --until provisioned")).exits(1, &["the BIOS UUID that butler asks for"]);
    assert_eq!(scene.site.front.count(Nutanix::is_create), 1);
    scene.assert_holds(0);
    scene.destroy();
}
