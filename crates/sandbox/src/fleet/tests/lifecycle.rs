use super::*;

fn with_talos(minor: u64) -> Hardware {
    let image = Image {
        version: semver::Version::new(1, minor, 0),
        ..Image::STOCK
    };
    Hardware {
        cdrom: Some(image),
        ..Hardware::talos("n")
    }
}

#[tokio::test(start_paused = true)]
async fn the_port_is_closed_from_the_installation_to_the_next_boot() {
    let mut fleet = fleet();
    let id = fleet.boot(Hardware::talos("n")).await;
    fleet.apply(id, config("controlplane", "n"), false).unwrap();
    let mut seen = Vec::new();
    for _ in 0..50 {
        seen.push((fleet.the(id).stage_name(), fleet.post(id).is_some()));
        fleet.pass(1).await;
    }
    seen.dedup();
    assert_eq!(
        seen,
        [
            ("maintenance", true),
            ("installing", false),
            ("starting", false),
            ("booting", true)
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn wrong_hardware_halts() {
    let mut fleet = fleet();
    let old_cpu = fleet
        .boot(Hardware {
            modern_cpu: false,
            ..Hardware::talos("n")
        })
        .await;
    let no_iso = fleet.boot(Hardware::bare("n")).await;
    let boot_order = vec![BootDevice::Cdrom, BootDevice::Disk];
    let iso_first = Hardware {
        boot_order,
        ..Hardware::talos("n")
    };
    let iso_first = fleet.install(iso_first, config("controlplane", "n")).await;
    for id in [old_cpu, no_iso, iso_first] {
        assert_eq!(fleet.the(id).stage_name(), "halted");
    }
    assert_eq!(fleet.listening().count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_missing_install_disk_shows_only_after_the_config_was_accepted() {
    let mut fleet = fleet();
    let mut config = config("controlplane", "n");
    config["machine"]["install"]["disk"] = "/dev/vda".into();
    let id = fleet.install(Hardware::talos("n"), config).await;
    assert_eq!(fleet.the(id).stage_name(), "maintenance");
    assert_eq!(
        fleet.the(id).trouble.as_deref(),
        Some("the install disk does not exist")
    );
}

#[tokio::test(start_paused = true)]
async fn the_agent_and_the_platform_come_from_the_installer_afterwards() {
    let mut fleet = fleet();
    let fixed = Ipv4Addr::new(127, 0, 9, 9);
    let id = fleet
        .boot(Hardware {
            cdrom: Some(Image {
                extensions: vec!["siderolabs/qemu-guest-agent".into()],
                platform: Platform::NoCloud,
                ..Image::STOCK
            }),
            agent_port: true,
            cloud_init: Some(fixed),
            ..Hardware::talos("n")
        })
        .await;
    assert!(fleet.the(id).agent_answers());
    assert_eq!(fleet.the(id).address(), Some(fixed));
    assert!(fleet.renew_lease(id).is_err());

    let mut config = config("controlplane", "n");
    config["machine"]["install"]["image"] = "registry.test/installer:v1.12.6".into();
    fleet.apply(id, config, false).unwrap();
    fleet.settle().await;
    assert!(!fleet.the(id).agent_answers());
    assert_ne!(fleet.post(id).unwrap().address, fixed);
}

#[tokio::test(start_paused = true)]
async fn bad_configs_are_refused_as_each_version_would() {
    let with = |section: &str, key: &str, value: Value| {
        let mut config = config("controlplane", "n");
        config[section][key] = value;
        config.to_string()
    };
    let hostname = format!(
        "{}\n---\nkind: HostnameConfig\nauto: stable\n",
        config("worker", "n")
    );
    let too_new = with("machine", "kubelet", json!({"image": "kubelet:v1.35.0"}));
    let cases = [
        (12, "{".into(), Code::Unknown, "failed to parse"),
        (
            12,
            with("machine", "colour", "red".into()),
            Code::Unknown,
            "unknown keys",
        ),
        (
            12,
            with("machine", "type", "worker".into()),
            Code::InvalidArgument,
            "not allowed",
        ),
        (
            12,
            with("machine", "install", json!({})),
            Code::InvalidArgument,
            "install disk",
        ),
        (
            12,
            with("cluster", "controlPlane", json!({})),
            Code::InvalidArgument,
            "endpoint",
        ),
        (
            12,
            hostname.clone(),
            Code::InvalidArgument,
            "static hostname is already set",
        ),
        (11, hostname, Code::Unknown, "not registered"),
        (11, too_new.clone(), Code::InvalidArgument, "too new"),
    ];
    let mut fleet = fleet();
    for (minor, yaml, code, text) in cases {
        let id = fleet.boot(with_talos(minor)).await;
        let refusal = fleet.apply(id, yaml, false).unwrap_err();
        assert_eq!(
            (refusal.code(), refusal.message().contains(text)),
            (code, true),
            "{refusal}"
        );
    }
    assert_eq!(fleet.changes, 0);
    for minor in [10, 12] {
        let id = fleet.boot(with_talos(minor)).await;
        fleet.apply(id, &too_new, false).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn only_some_changes_need_a_reboot_and_a_dry_run_makes_none() {
    let mut fleet = fleet();
    let id = fleet.node("controlplane", "n").await;
    let (post, changes) = (fleet.post(id), fleet.changes);
    let mut config = config("controlplane", "n");
    assert!(
        fleet
            .apply(id, &config, true)
            .unwrap()
            .mode_details
            .ends_with("No changes.")
    );

    config["machine"]["sysctls"] = json!({"vm.swappiness": "1"});
    assert_eq!(
        fleet.apply(id, &config, false).unwrap().mode(),
        ApplyMode::NoReboot
    );
    config["machine"]["env"] = json!({"A": "b"});
    assert_eq!(
        fleet.apply(id, &config, true).unwrap().mode(),
        ApplyMode::Reboot
    );
    fleet.settle().await;
    assert_eq!((fleet.post(id), fleet.changes), (post, changes + 1));

    fleet.apply(id, &config, false).unwrap();
    fleet.settle().await;
    assert_ne!(fleet.post(id).unwrap().boot, post.unwrap().boot);
    assert_eq!(
        fleet.the(id).config().unwrap().bytes,
        config.to_string().as_bytes()
    );
}

#[tokio::test(start_paused = true)]
async fn a_reset_erases_what_it_names_or_else_everything() {
    let mut unticked = wipe(&["STATE"]);
    unticked.system_partitions_to_wipe[0].wipe = false;
    let cases = [
        (12, wipe(&["EPHEMERAL"]), ("booting", true, false)),
        (12, wipe(&["STATE"]), ("maintenance", true, true)),
        (
            12,
            wipe(&["STATE", "EPHEMERAL"]),
            ("maintenance", true, false),
        ),
        (12, ResetRequest::default(), ("off", false, false)),
        (12, unticked.clone(), ("running", true, true)),
        (9, unticked, ("maintenance", false, false)),
        // The last member cannot leave etcd, so the node reboots unwiped.
        (
            12,
            ResetRequest {
                graceful: true,
                ..wipe(&[])
            },
            ("running", true, true),
        ),
    ];
    for (minor, request, expected) in cases {
        let mut fleet = fleet();
        let id = fleet
            .install(with_talos(minor), config("controlplane", "n"))
            .await;
        fleet.bootstrap(id).unwrap();
        fleet.settle().await;
        assert!(fleet.reset(id, &wipe(&["DATA"])).is_err());
        fleet.reset(id, &request).unwrap();
        fleet.settle().await;
        let etcd = !fleet.etcd.is_empty();
        let machine = fleet.the(id);
        assert_eq!(
            (machine.stage_name(), machine.system_disk().is_some(), etcd),
            expected,
            "{request:?}"
        );
    }
}
