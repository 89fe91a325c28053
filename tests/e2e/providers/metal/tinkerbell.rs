//! Machines that are booted through Tinkerbell. Its API is served by a real kube-apiserver, and
//! its controllers are stood in for here.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value as Json, json};

use super::{HEADER, mac};
use crate::lab::{Lab, cluster};

const PASSWORD: &str = "pa55-canary";
const OWNER: &str = "v1alpha1.tinkerbell.org/ownerName";
const KINDS: &str = "hardware,machines.bmc.tinkerbell.org,jobs.bmc.tinkerbell.org,secrets";
const DEFINITIONS: &str = include_str!("tinkerbell.yaml");

struct Stack<'a> {
    lab: &'a Lab,
    server: String,
}

impl<'a> Stack<'a> {
    /// With a kubeconfig for an account that has yet to be given a role.
    fn install(lab: &'a Lab, definitions: &str) -> Self {
        lab.butler("up --until bootstrapped").ok();
        let server = format!("https://{}:6443", lab.address("lab-cp-1"));
        let stack = Self { lab, server };
        stack.apply(definitions);
        stack.kubectl("wait crd --all --for condition=Established");
        let mut file: Json =
            serde_json::from_str(&stack.kubectl("config view --raw -o json")).unwrap();
        file["clusters"][0]["cluster"]["server"] = json!(stack.server);
        file["users"][0]["user"] = json!({"token": stack.kubectl("create token butler").trim()});
        lab.write("tinkerbell.kubeconfig", &file.to_string());
        stack
    }

    fn grant_documented_role(&self) {
        let page = include_str!("../../../../docs/metal.md");
        let role = page.split("```yaml\n").find(|it| it.contains("kind: Role"));
        self.apply(role.unwrap().split("```").next().unwrap());
        self.kubectl("create rolebinding butler --role butler --serviceaccount tinkerbell:butler");
    }

    fn kubectl(&self, arguments: &str) -> String {
        (self.lab.run(&format!(
            "kubectl -s {} -n tinkerbell {arguments}",
            self.server
        )))
        .ok()
    }

    fn apply(&self, manifests: &str) {
        self.lab.write("manifests.yaml", manifests);
        self.kubectl("apply --server-side -f manifests.yaml");
    }

    fn objects(&self) -> Vec<Json> {
        let mut list: Json =
            serde_json::from_str(&self.kubectl(&format!("get {KINDS} -o json"))).unwrap();
        serde_json::from_value(list["items"].take()).unwrap()
    }

    /// Does `work` while the controllers run.
    fn running(&self, work: impl FnOnce()) {
        let (alive, ended) = mpsc::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_millis(300))
                    == Err(RecvTimeoutError::Timeout)
                {
                    self.reconcile();
                }
            });
            let _alive = alive;
            work();
        });
    }

    /// What Rufio does with a new Machine or Job, and what Smee then serves.
    fn reconcile(&self) {
        let objects = self.objects();
        let find = |pointer: &str, value: &Json, kind: &str| {
            (objects.iter()).find(|it| it["kind"] == kind && it.pointer(pointer) == Some(value))
        };
        for object in objects.iter().filter(|it| it["status"].is_null()) {
            let (spec, kind) = (&object["spec"], object["kind"].as_str().unwrap());
            let status = match kind {
                "Machine" => {
                    let secret = find(
                        "/metadata/name",
                        &spec["connection"]["authSecretRef"]["name"],
                        "Secret",
                    );
                    let Some(secret) = secret else { continue };
                    match secret["data"]["password"] == STANDARD.encode(PASSWORD) {
                        true => {
                            json!({"powerState": "off", "conditions": [{"type": "Contactable", "status": "True"}]})
                        }
                        false => {
                            json!({"conditions": [{"type": "Contactable", "status": "False", "message": "401"}]})
                        }
                    }
                }
                "Job" => {
                    let hardware =
                        find("/spec/bmcRef/name", &spec["machineRef"]["name"], "Hardware");
                    self.boot(hardware.unwrap(), &spec["tasks"]);
                    json!({"conditions": [{"type": "Completed", "status": "True"}]})
                }
                _ => continue,
            };
            let (name, patch) = (
                object["metadata"]["name"].as_str().unwrap(),
                json!({"status": status}),
            );
            let arguments = format!(
                "{kind}.bmc.tinkerbell.org {name} --subresource status --type merge -p {patch}"
            );
            // butler may have deleted it since.
            let _ = self.lab.run(&format!(
                "kubectl -s {} -n tinkerbell patch {arguments}",
                self.server
            ));
        }
    }

    fn boot(&self, hardware: &Json, tasks: &Json) {
        let interface = &hardware["spec"]["interfaces"][0];
        let (mac, netboot) = (
            interface["dhcp"]["mac"].as_str().unwrap(),
            &interface["netboot"],
        );
        assert_eq!(tasks[1]["powerAction"], "on");
        let devices = [
            &tasks[0]["bootDevice"]["device"],
            &tasks[0]["oneTimeBootDeviceAction"]["device"][0],
        ];
        // The script's server has a name, and Smee has no DNS server of its own to offer.
        let resolves = interface["dhcp"]["name_servers"][0].is_string();
        if devices.contains(&&json!("pxe")) && netboot["allowPXE"] == true && resolves {
            let script = netboot["ipxe"]["url"].as_str().unwrap();
            self.lab
                .machine(&format!("insert {mac} --iso {script}.iso"));
        }
        self.lab.machine(&format!("power {mac} on"));
    }
}

/// Hardware that was in the cluster before butler came, with a BMC of its own.
fn registered(lab: &Lab, n: u8, labels: Json) -> String {
    let name = format!("m{n}");
    let ip = json!({"address": lab.spare_address(n), "netmask": "255.255.252.0", "gateway": lab.spare_address(254)});
    let hardware = json!({
        "apiVersion": "tinkerbell.org/v1alpha1", "kind": "Hardware",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "userData": "theirs", "disks": [{"device": "/dev/sda"}],
            "bmcRef": {"kind": "Machine", "name": name},
            "interfaces": [{"dhcp": {"mac": mac(n), "ip": ip, "name_servers": [lab.spare_address(254)]}, "netboot": {"allowPXE": true, "allowWorkflow": true}}],
        },
    });
    let machine = json!({
        "apiVersion": "bmc.tinkerbell.org/v1alpha1", "kind": "Machine", "metadata": {"name": name},
        "spec": {"connection": {"host": "127.0.0.1", "insecureTLS": true, "authSecretRef": {"name": name}}},
    });
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"password": PASSWORD}});
    format!("---\n{hardware}\n---\n{machine}\n---\n{secret}\n")
}

#[test]
fn hardware_from_the_csv_and_from_the_cluster_is_claimed_netbooted_and_released() {
    let lab = Lab::new(&cluster(1, 0));
    let stack = Stack::install(&lab, DEFINITIONS);
    for n in 1..=3 {
        let (mac, address) = (mac(n), lab.spare_address(n));
        lab.machine(&format!(
            "add m{n} --mac {mac} --address {address} --blank --off"
        ));
    }
    let inventory = |password: &str| {
        let row = lab.row(1, "/dev/sda", "cp");
        let text = format!(
            "{HEADER},bmc_ip,bmc_username,bmc_password\n{row},127.0.0.1,butler,{password}\n"
        );
        lab.write("rack.csv", &text);
    };
    inventory("wrong-canary");
    let metal =
        json!({"hardware": "rack.csv", "tinkerbell": {"kubeconfig": "tinkerbell.kubeconfig"}});
    lab.write("edge.yaml", &lab.metal_file("edge", metal).to_string());
    let up = "up -f edge.yaml --until talos-configured";
    lab.butler(up)
        .exits(1, &["forbidden", "the Role in docs/metal.md"]);

    stack.grant_documented_role();
    stack.apply(&registered(
        &lab,
        2,
        json!({"type": "worker", OWNER: "theirs"}),
    ));
    lab.butler(up)
        .exits(1, &["no free machine for edge-worker-1"]);
    stack.apply(&registered(&lab, 3, json!({"type": "worker"})));
    let before = stack.objects();

    stack.running(|| {
        lab.butler(up)
            .exits(1, &["cannot contact the BMC of m1: 401"]);
        inventory(PASSWORD);
        lab.spawn(up).until_step("step-intended", "machine").kill();
        lab.butler(up).ok();
    });
    assert_eq!(lab.inventory_host("edge.yaml"), ["m1", "m3"]);
    let hardware = |name: &str| {
        let mut objects = stack.objects().into_iter();
        (objects.find(|it| it["kind"] == "Hardware" && it["metadata"]["name"] == name)).unwrap()
    };
    for (name, node) in [("m1", "edge-cp-1"), ("m3", "edge-worker-1")] {
        let it = hardware(name);
        assert_eq!(it["metadata"]["labels"][OWNER], node);
        assert_eq!(it["spec"]["interfaces"][0]["netboot"]["allowPXE"], false);
    }
    let dhcp = &hardware("m1")["spec"]["interfaces"][0]["dhcp"];
    assert_eq!(dhcp["ip"]["address"], lab.spare_address(1));
    assert_eq!(dhcp["name_servers"], json!([lab.spare_address(254)]));
    (lab.butler(&format!("{up} --state-dir other")))
        .exits(1, &["this state folder did not create"]);

    lab.butler("destroy -f edge.yaml --yes").ok();
    lab.assert_handed_back("m1", "/dev/sda");
    lab.assert_handed_back("m3", "/dev/sda");
    assert_eq!(lab.machine("show m2").changes, 1);
    assert_eq!(hardware("m1")["metadata"]["labels"], json!({"type": "cp"}));
    let essence = |it: &Json| json!([it["metadata"]["name"], it["metadata"]["labels"], it["spec"]]);
    let after = stack.objects();
    let others = after.iter().filter(|it| it["metadata"]["name"] != "m1");
    assert_eq!(
        Vec::from_iter(others.map(essence)),
        Vec::from_iter(before.iter().map(essence))
    );
    lab.assert_unseen("edge", "canary");
}

#[test]
fn an_older_rufio_boots_a_machine_that_has_only_the_clusters_dns_servers() {
    let lab = Lab::new(&cluster(1, 0));
    let older = DEFINITIONS.replace(
        "bootDevice: {type: object, properties: {device: {type: string}",
        "oneTimeBootDeviceAction: {type: object, properties: {device: {type: array, items: {type: string}}",
    );
    assert_ne!(older, DEFINITIONS);
    let stack = Stack::install(&lab, &older);
    stack.grant_documented_role();
    let (mac, address, gateway) = (mac(1), lab.spare_address(1), lab.spare_address(254));
    lab.machine(&format!(
        "add m1 --mac {mac} --address {address} --blank --off"
    ));
    let host = json!({
        "hostname": "m1", "mac": mac, "ipAddress": address, "netmask": "255.255.252.0",
        "gateway": gateway, "vlanId": 20, "labels": {"type": "cp"},
        "bmcIp": "127.0.0.1", "bmcUsername": "butler", "bmcPassword": PASSWORD,
    });
    let metal = json!({"hardware": [host], "tinkerbell": {"kubeconfig": "tinkerbell.kubeconfig"}});
    let mut file = lab.metal_file("edge", metal);
    file["pools"][1]["count"] = 0.into();
    lab.write("edge.yaml", &file.to_string());
    let up = "up -f edge.yaml --until healthy";
    (lab.butler(up)).exits(1, &["no DNS server to m1", "nothing was changed"]);

    file["network"]["nameservers"] = json!([gateway]);
    lab.write("edge.yaml", &file.to_string());
    stack.running(|| {
        lab.butler(up)
            .exits(0, &["Talos is on no VLAN", "m1 may not answer"])
    });
    lab.await_maintenance("m1");
}
