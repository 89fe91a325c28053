//! The API's rules, on paused time.

use super::*;
use crate::addresses::Block;

const VM: &str = "name=n&cpu=host&scsihw=virtio-scsi-pci&scsi0=local-lvm:20&agent=1\
    &ide2=local:iso/t.iso,media=cdrom&boot=order=scsi0;ide2&net0=virtio,bridge=vmbr0";

struct Lab(Proxmox, Fleet);

impl Lab {
    /// A cluster whose first host has an ISO with the guest agent.
    async fn new(platform: &str) -> Self {
        let mut lab = Self(Proxmox::default(), Fleet::new(Block::nth(0).leases()));
        assert_eq!(lab.task(&download(platform)).await, "OK");
        lab
    }

    fn call(&mut self, line: &str) -> Reply {
        let (method, target) = line.split_once(' ').unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let params = form_urlencoded::parse(query.as_bytes())
            .into_owned()
            .collect();
        let call = Call {
            method: method.parse().unwrap(),
            path: Call::split(path),
            params,
            caller: USER,
        };
        self.0.handle(&mut self.1, &call)
    }

    fn get(&mut self, path: &str) -> Value {
        self.call(&format!("GET {path}")).unwrap()
    }

    fn refusal(&mut self, line: &str) -> String {
        self.call(line).unwrap_err().reason
    }

    async fn pass(&mut self, seconds: u64) {
        tokio::time::advance(Duration::from_secs(seconds)).await;
        self.0.advance(&mut self.1);
        self.1.advance();
    }

    async fn task(&mut self, line: &str) -> String {
        let upid = self.call(line).unwrap();
        self.pass(1).await;
        self.exit_status(&upid)
    }

    fn exit_status(&mut self, upid: &Value) -> String {
        let upid = upid.as_str().unwrap();
        let host = upid.split(':').nth(1).unwrap();
        let status = self.get(&format!("/nodes/{host}/tasks/{upid}/status"));
        status["exitstatus"].as_str().unwrap().into()
    }
}

fn download(platform: &str) -> String {
    let url = format!(
        "https://factory.test/image/{}/v1.12.6/{platform}-amd64.iso",
        "c".repeat(64)
    );
    format!("POST /nodes/pve1/storage/local/download-url?content=iso&filename=t.iso&url={url}")
}

/// Later parameters replace earlier ones.
fn create(vmid: u32, changes: &str) -> String {
    format!("POST /nodes/pve1/qemu?vmid={vmid}&{VM}&{changes}")
}

#[tokio::test(start_paused = true)]
async fn a_new_vm_is_a_nameless_locked_stub_and_then_missing_from_the_statistics() {
    let mut lab = Lab::new("metal").await;
    lab.call(&create(100, "tags=Lab,butler")).unwrap();
    let stub = lab.get("/nodes/pve1/qemu/100/config");
    assert_eq!(
        (&stub["lock"], stub.get("name"), stub.get("tags")),
        (&json!("create"), None, None)
    );
    assert!(
        lab.refusal(&create(100, ""))
            .contains("already exists on node 'pve1'")
    );
    assert!(
        lab.refusal("DELETE /nodes/pve1/qemu/100")
            .contains("is locked (create)")
    );
    assert_eq!(lab.get("/nodes/pve1/tasks?vmid=100"), json!([]));
    assert_eq!(
        lab.get("/nodes/pve1/tasks?vmid=100&source=all")[0]["type"],
        "qmcreate"
    );
    assert_eq!(lab.get("/cluster/nextid"), "101");

    lab.pass(1).await;
    let listed = lab.get("/cluster/resources?type=vm")[0].take();
    assert_eq!(
        (&listed["status"], listed.get("name")),
        (&json!("unknown"), None)
    );
    assert_eq!(listed["tags"], "butler;lab");
    lab.pass(10).await;
    assert_eq!(lab.get("/cluster/resources?type=vm")[0]["name"], "n");
    assert!(
        lab.refusal("GET /nodes/pve2/qemu/100/config")
            .contains("does not exist")
    );
}

#[tokio::test(start_paused = true)]
async fn bad_parameters_are_named_and_change_nothing() {
    let mut lab = Lab::new("metal").await;
    let changes = lab.1.changes;
    for bad in [
        "colour=red",
        "tags=cluster=lab",
        "tags=a:b",
        "name=a_b",
        "vmid=7",
        "cores=0",
        "smbios1=uuid=1",
        "scsi0=local-lvm:20G",
        "net0=virtio,vlan=3",
        "net0=virtio=01:00:00:00:00:01",
        "virtio0=tank:8,discard=1",
        "virtio16=tank:8",
        "ipconfig0=ip=192.0.2.1/24",
    ] {
        let error = lab.call(&create(100, bad)).unwrap_err();
        assert_eq!(error.status, StatusCode::BAD_REQUEST, "{bad}");
        assert!(bad.starts_with(&error.parameter.unwrap().0), "{bad}");
    }
    assert!(
        lab.refusal(&create(100, "scsi0=local:20"))
            .contains("does not support")
    );
    assert_eq!((lab.1.changes, lab.1.machines.len()), (changes, 0));
}

#[tokio::test(start_paused = true)]
async fn a_failed_create_takes_its_stub_away() {
    let mut lab = Lab::new("metal").await;
    let elsewhere = create(100, "").replace("pve1", "pve2");
    assert!(
        lab.task(&elsewhere)
            .await
            .contains("volume 'local:iso/t.iso' does not exist")
    );

    let tasks: Vec<Value> = (100..105)
        .map(|vmid| lab.call(&create(vmid, "")).unwrap())
        .collect();
    lab.pass(1).await;
    assert_eq!(lab.exit_status(&tasks[3]), "OK");
    assert!(lab.exit_status(&tasks[4]).contains("got timeout"));
    assert_eq!((lab.0.vms.len(), lab.1.machines.len()), (4, 4));
}

#[tokio::test(start_paused = true)]
async fn power_and_deletion_follow_the_vms_state() {
    let mut lab = Lab::new("metal").await;
    assert_eq!(
        lab.task(&create(101, "net0=virtio,bridge=vmbr9&start=1"))
            .await,
        "OK"
    );
    assert_eq!(
        lab.get("/nodes/pve1/qemu/101/status/current")["status"],
        "stopped"
    );

    lab.task(&create(100, "")).await;
    let start = "POST /nodes/pve1/qemu/100/status/start";
    assert_eq!(lab.task(start).await, "OK");
    assert_eq!(lab.task(start).await, "VM 100 already running");
    assert!(
        lab.refusal("DELETE /nodes/pve1/qemu/100")
            .contains("is running - destroy failed")
    );
    assert_eq!(
        lab.task("POST /nodes/pve1/qemu/100/status/stop").await,
        "OK"
    );

    lab.task("DELETE /nodes/pve1/storage/local/content/local:iso%2Ft.iso")
        .await;
    assert!(lab.task(start).await.contains("does not exist"));
    assert_eq!(lab.task("DELETE /nodes/pve1/qemu/100?purge=1").await, "OK");
    assert_eq!(
        (lab.get("/cluster/nextid"), lab.1.machines.len()),
        (json!("100"), 1)
    );
}

#[tokio::test(start_paused = true)]
async fn the_guest_agent_reports_the_cloud_init_address() {
    let mut lab = Lab::new("nocloud").await;
    let uuid = "0e3b6f5c-7d4a-4c1e-9b2f-5a6d7e8f9a0b";
    let address = "ipconfig0=ip=127.0.9.9/24,gw=127.0.9.1&start=1";
    lab.task(&create(
        100,
        &format!("{address}&ide0=local-lvm:cloudinit&smbios1=uuid={uuid}"),
    ))
    .await;
    lab.task(&create(101, address)).await;
    lab.task(&create(102, "agent=0&start=1")).await;
    lab.task(&create(103, "cpu=kvm64&start=1")).await;

    let agent = |vmid| format!("/nodes/pve1/qemu/{vmid}/agent/network-get-interfaces");
    let mut address =
        |vmid| lab.get(&agent(vmid))["result"][2]["ip-addresses"][0]["ip-address"].take();
    assert_eq!(address(100), "127.0.9.9");
    assert_eq!(address(101), "127.16.1.2");
    assert!(
        lab.refusal(&format!("GET {}", agent(102)))
            .contains("No QEMU guest agent")
    );
    assert!(
        lab.refusal(&format!("GET {}", agent(103)))
            .contains("agent is not running")
    );
    assert_eq!(
        lab.1
            .machines
            .values()
            .next()
            .unwrap()
            .hardware
            .uuid
            .to_string(),
        uuid
    );
}

#[tokio::test(start_paused = true)]
async fn a_download_overwrites_nothing() {
    let mut lab = Lab::new("metal").await;
    assert!(
        lab.task(&download("metal"))
            .await
            .contains("refusing to override existing file")
    );
    let checked = format!(
        "{}&checksum=ab&checksum-algorithm=sha256",
        download("metal")
    );
    assert_eq!(lab.task(&checked).await, "OK");
    assert!(
        lab.task(&download("other"))
            .await
            .contains("download failed")
    );
    assert_eq!(Vec::from_iter(lab.0.images()), ["pve1/local:iso/t.iso"]);
    assert_eq!(lab.get("/nodes/pve2/storage/local/content"), json!([]));
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_is_detached_stays_as_an_unused_volume() {
    const CONFIG: &str = "/nodes/pve1/qemu/100/config";
    let mut lab = Lab::new("metal").await;
    assert_eq!(lab.task(&create(100, "")).await, "OK");
    for change in ["scsi1=local-lvm:8", "delete=scsi1", "scsi1=local-lvm:500"] {
        lab.call(&format!("PUT {CONFIG}?{change}")).unwrap();
    }
    let config = lab.get(CONFIG);
    assert_eq!(config["unused0"], "local-lvm:vm-100-disk-1");
    assert_eq!(config["scsi1"], "local-lvm:vm-100-disk-2,size=500G");
}

#[tokio::test(start_paused = true)]
async fn an_imported_disk_is_as_small_as_its_image_until_it_is_grown() {
    let mut lab = Lab::new("metal").await;
    let copy = |vmid, size| {
        let disk = format!("scsi0=local-lvm:{size},import-from=local:import/t.qcow2");
        create(vmid, &format!("{disk}&ide2=none&boot=order=scsi0"))
    };
    assert!(lab.task(&copy(100, 0)).await.contains("does not exist"));
    let fetch = download("metal").replace(".iso", ".qcow2");
    assert!(lab.call(&fetch).is_err());
    assert_eq!(lab.task(&fetch.replace("=iso", "=import")).await, "OK");
    assert!(lab.call(&copy(100, 20)).is_err());
    assert_eq!(lab.task(&copy(100, 0)).await, "OK");
    let config = lab.get("/nodes/pve1/qemu/100/config");
    assert_eq!(config["scsi0"], "local-lvm:vm-100-disk-0,size=4247M");

    let resize = |size: &str| format!("PUT /nodes/pve1/qemu/100/resize?disk=scsi0&size={size}");
    let guarded = resize(&format!(
        "20G&digest={}",
        config["digest"].as_str().unwrap()
    ));
    assert_eq!(lab.task(&guarded).await, "OK");
    assert!(lab.task(&guarded).await.contains("checksum mismatch"));
    assert!(lab.task(&resize("30")).await.contains("shrinking"));
    assert_eq!(lab.task(&resize("%2B1G")).await, "OK");
    let config = lab.get("/nodes/pve1/qemu/100/config");
    assert_eq!(config["scsi0"], "local-lvm:vm-100-disk-0,size=21G");
}

#[tokio::test(start_paused = true)]
async fn cores_and_memory_wait_for_a_stop_and_a_disk_does_not() {
    const CONFIG: &str = "/nodes/pve1/qemu/100/config";
    let mut lab = Lab::new("metal").await;
    lab.task(&create(100, "memory=2048&start=1")).await;
    let digest = lab.get(CONFIG)["digest"].take();
    let change = format!(
        "POST {CONFIG}?memory=4096&virtio0=tank:8,serial=data&digest={}",
        digest.as_str().unwrap()
    );
    let [first, repeat] = [(); 2].map(|()| lab.call(&change).unwrap());
    lab.pass(1).await;
    assert_eq!(lab.exit_status(&first), "OK");
    assert!(lab.exit_status(&repeat).contains("checksum mismatch"));

    let current = format!("{CONFIG}?current=1");
    assert_eq!(
        [&lab.get(CONFIG)["memory"], &lab.get(&current)["memory"]],
        ["4096", "2048"]
    );
    let disk = &lab.1.machines.values().next().unwrap().hardware.disks[1];
    assert_eq!(
        (&*disk.device, disk.serial.as_deref()),
        ("/dev/vda", Some("data"))
    );
    lab.task("POST /nodes/pve1/qemu/100/status/shutdown").await;
    assert_eq!(lab.get(&current)["memory"], "4096");
}

#[tokio::test(start_paused = true)]
async fn what_a_host_lacks_shows_only_at_the_start() {
    let mut lab = Lab::new("metal").await;
    for (vmid, (settings, outcome)) in (100..).zip([
        (
            "net1=virtio,bridge=vmbr0,mtu=9000",
            "bigger than the bridge MTU",
        ),
        ("hostpci0=mapping=gpu,pcie=1", "q35"),
        ("hostpci0=mapping=tpu", "mapping not found"),
        (
            "hostpci0=mapping=gpu&net1=virtio,bridge=vmbr1,mtu=9000",
            "OK",
        ),
        ("hostpci0=mapping=gpu", "already in use by VMID '103'"),
    ]) {
        assert_eq!(lab.task(&create(vmid, settings)).await, "OK");
        let started = lab
            .task(&format!("POST /nodes/pve1/qemu/{vmid}/status/start"))
            .await;
        assert!(started.contains(outcome), "{settings}: {started}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_deletions_on_the_shared_storage_leave_disks_that_block_the_vmid() {
    let mut lab = Lab::new("metal").await;
    let shared = |vmid| create(vmid, "scsi0=tank:20&ide0=tank:cloudinit");
    for vmid in [100, 101] {
        lab.task(&shared(vmid)).await;
    }
    let tasks = [100, 101].map(|it| lab.call(&format!("DELETE /nodes/pve1/qemu/{it}")).unwrap());
    lab.pass(1).await;
    assert_eq!(tasks.map(|it| lab.exit_status(&it)), ["OK", "WARNINGS: 2"]);
    assert!(
        lab.task(&shared(101))
            .await
            .contains("cloudinit' already exists")
    );
    lab.task("DELETE /nodes/pve2/storage/tank/content/tank:vm-101-cloudinit")
        .await;
    assert_eq!(lab.task(&shared(101)).await, "OK");
}

#[tokio::test(start_paused = true)]
async fn a_confined_account_neither_sees_nor_tags_a_vm_until_that_is_in_its_pool() {
    let mut lab = Lab::new("metal").await;
    lab.0.rules.is_confined = true;
    assert!(lab.refusal(&create(100, "")).contains("VM.Allocate"));
    assert!(
        lab.task(&create(100, "pool=butler&tags=a"))
            .await
            .contains("VM.Config.Options")
    );
    lab.call(&create(100, "pool=butler")).unwrap();
    assert!(
        lab.refusal("GET /nodes/pve1/qemu/100/config")
            .contains("VM.Audit")
    );
    assert_eq!(lab.get("/cluster/resources?type=vm"), json!([]));
    lab.pass(1).await;
    lab.call("PUT /nodes/pve1/qemu/100/config?tags=a").unwrap();
    assert_eq!(lab.get("/cluster/resources?type=vm")[0]["tags"], "a");
}
