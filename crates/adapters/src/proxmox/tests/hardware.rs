//! Machines as configs, and what hosts have for them.

use super::*;

fn config(settings: Value) -> Config {
    serde_json::from_value(settings).unwrap()
}

/// The parameters that give a VM with `settings` the hardware of a worker with these keys.
fn changes(settings: Value, worker: &str) -> Value {
    let (spec, old) = (spec(worker), config(settings));
    let wanted = &work(&spec).machines[0].order.machine;
    let new = machine::outfit(old.clone(), &super::settings(&spec), wanted).unwrap();
    Value::from_iter(new.changes_from(&old))
}

#[test]
fn a_vm_that_fits_is_left_as_it_is_written() {
    let settings = json!({
        "cores": 2,
        "sockets": 2,
        "memory": "current=8192",
        "net0": "e1000=BC:24:11:00:00:01,bridge=vmbr0,firewall=1,mtu=1",
        "hostpci0": "0000:03:00.0",
        "hostpci1": "mapping=gpu,rombar=0",
        "sata3": "tank:vm-800-disk-1,discard=on,serial=butler-data-1,size=20G",
    });
    assert_eq!(
        changes(settings, "pci: [gpu], extraDisks: [10GiB]"),
        json!({})
    );
}

#[test]
fn a_change_keeps_macs_volumes_and_what_others_have_added() {
    let settings = json!({
        "cores": 2,
        "sockets": 2,
        "memory": 16384,
        "balloon": 12288,
        "net0": "virtio=BC:24:11:00:00:01,bridge=vmbr0,firewall=1,tag=7",
        "net2": "virtio=BC:24:11:00:00:02,bridge=vmbr2",
        "hostpci0": "0000:03:00.0",
        "virtio0": "tank:vm-9999-pvc-1,size=8G",
        "virtio2": "tank:vm-800-disk-1,iothread=1,serial=butler-data-2,size=20G",
    });
    let worker = "cpu: 6, pci: [{mapping: gpu, mdev: half}], cards: [{mtu: 1400}], \
                  extraDisks: [1500MiB, {size: 20GiB, backup: false}]";
    let expected = json!({
        "cores": "6",
        "memory": "8192",
        "balloon": "0",
        "net0": "virtio=BC:24:11:00:00:01,firewall=1,bridge=vmbr0,mtu=1400",
        "hostpci1": "mapping=gpu,mdev=half",
        "virtio1": "local-lvm:2,serial=butler-data-1,discard=on",
        "virtio2": "tank:vm-800-disk-1,iothread=1,serial=butler-data-2,size=20G,discard=on,backup=0",
        "delete": "net2,sockets",
    });
    assert_eq!(changes(settings, worker), expected);
}

#[tokio::test]
async fn more_disks_than_a_vm_has_slots_for_are_refused_beforehand() {
    let spec = spec(&format!("extraDisks: [{}]", ["1GiB"; 17].join(", ")));
    let script = Script::of(&spec, Vec::new()).await;
    let outcome = script.proxmox.check(Check::Storage, &work(&spec)).await;
    assert!(outcome.unwrap_err().to_string().contains("room for 16"));
}

#[tokio::test]
async fn a_device_is_free_unless_a_running_vm_or_another_node_holds_it() {
    let holder = |node: Option<&str>| {
        let own = node.map(|it| {
            marked_config(&Claim {
                node: it.into(),
                ..claim()
            })
        });
        let mut config = own.unwrap_or(json!({}));
        config["hostpci0"] = "mapping=gpu".into();
        config
    };
    let spec = spec("pci: [gpu]");
    for (node, status, is_free) in [
        (None, "running", false),
        (None, "stopped", true),
        (Some("atlas"), "stopped", false),
        // The predecessor.
        (Some("hermes"), "running", true),
    ] {
        let map = ["node=a,path=0000:01:00.0", "node=b,path=0000:01:00.0"];
        let steps = vec![
            hosts(),
            (
                "GET /cluster/mapping/pci",
                Ok(json!([{"id": "gpu", "map": map}])),
            ),
            (
                "GET /nodes/a/qemu",
                Ok(json!([{"vmid": 800, "status": status}])),
            ),
            (CONFIG, Ok(holder(node))),
        ];
        let script = Script::of(&spec, steps).await;
        let outcome = script.proxmox.check(Check::Devices, &work(&spec)).await;
        assert_eq!(outcome.is_ok(), is_free, "{node:?} {status}: {outcome:?}");
    }
}

#[tokio::test]
async fn a_share_of_a_device_is_counted_by_its_type() {
    let spec = spec("pci: [{mapping: gpu, mdev: half}]");
    for (kind, available, is_free) in [("half", 1, true), ("half", 0, false), ("third", 3, false)] {
        let steps = vec![
            hosts(),
            (
                "GET /cluster/mapping/pci",
                Ok(json!([{"id": "gpu", "map": ["node=a"]}])),
            ),
            ("GET /nodes/a/qemu", Ok(json!([]))),
            (
                "GET /nodes/a/hardware/pci/gpu/mdev",
                Ok(json!([{"type": kind, "available": available}])),
            ),
        ];
        let script = Script::of(&spec, steps).await;
        let outcome = script.proxmox.check(Check::Devices, &work(&spec)).await;
        assert_eq!(outcome.is_ok(), is_free, "{outcome:?}");
    }
}

#[tokio::test]
async fn what_was_just_observed_is_not_read_again_and_only_our_iso_is_ejected() {
    let ours = format!(
        "images:iso/butler-{}-0a1b.iso,media=cdrom",
        claim().cluster.id
    );
    for (drive, is_ours) in [
        (ours.as_str(), true),
        ("images:iso/rescue.iso,media=cdrom", false),
    ] {
        let mut config = marked_config(&claim());
        (config["ide2"], config["cores"]) = (drive.into(), 3.into());
        let mut steps = vec![
            (CONFIG, Ok(config.clone())),
            (
                "GET /nodes/a/qemu/800/status/current",
                Ok(json!({"status": "running"})),
            ),
            (CONFIG, Ok(config)),
        ];
        steps.extend(is_ours.then_some(("PUT /nodes/a/qemu/800/config", Ok(Value::Null))));
        let script = Script::new(steps).await;
        let (proxmox, claim) = (&script.proxmox, claim());
        assert_eq!(proxmox.observe(&claim).await, Ok(MachineStatus::On));
        assert_eq!(proxmox.hardware(&claim).await.unwrap().cpu, 3);
        assert_eq!(proxmox.has_iso(&claim).await, Ok(is_ours));
        assert_eq!(proxmox.eject_iso(&claim).await, Ok(()));
    }
}
