use super::*;
use butler_spec::Arch;
use butler_talos_api::lifecycle::Containerd;
use butler_talos_api::machine::UpgradeRequest;

fn machine(firmware: Firmware, image: Image) -> Hardware {
    Hardware {
        mainboard: Mainboard {
            firmware,
            ..Mainboard::default()
        },
        cdrom: Some(image),
        ..Hardware::bare("n")
    }
}

fn signed() -> Image {
    Image {
        is_signed: true,
        ..Image::STOCK
    }
}

/// The installer of a schematic whose one kernel argument is `quiet`.
fn quiet_installer(fleet: &mut Fleet) -> String {
    let id = fleet
        .factory
        .upload(b"customization: {extraKernelArgs: [quiet]}");
    format!("factory.talos.dev/metal-installer/{}:v1.12.6", id.unwrap())
}

#[tokio::test(start_paused = true)]
async fn firmware_starts_only_an_image_that_suits_it() {
    let mut fleet = fleet();
    let arm = Image {
        arch: Arch::Arm64,
        ..Image::STOCK
    };
    for (firmware, image, secure_boot) in [
        (Firmware::Uefi, arm, None),
        (Firmware::Bios, signed(), None),
        (Firmware::Uefi, signed(), Some(false)),
        (Firmware::SetupMode, Image::STOCK, Some(false)),
        (Firmware::SetupMode, signed(), Some(true)),
        (Firmware::SecureBoot, Image::STOCK, None),
        (Firmware::VendorKeys, signed(), None),
    ] {
        let id = fleet.boot(machine(firmware, image.clone())).await;
        let it = fleet.the(id);
        let seen = it.boot().map(|_| it.has_secure_boot());
        assert_eq!(seen, secure_boot, "{firmware:?} {image:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unsigned_installer_leaves_a_machine_with_enrolled_keys_halted() {
    let (mut fleet, mut config) = (fleet(), config("controlplane", "n"));
    config["machine"]["install"]["image"] = quiet_installer(&mut fleet).into();
    let id = fleet
        .install(machine(Firmware::SetupMode, signed()), config)
        .await;
    assert_eq!(fleet.the(id).stage_name(), "halted");
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_boots_the_staged_config_but_installs_by_the_running_one() {
    let mut fleet = fleet();
    let image = quiet_installer(&mut fleet);
    let mut staged = config("controlplane", "n");
    staged["machine"]["install"]["grubUseUKICmdline"] = true.into();
    let stage = ApplyConfigurationRequest {
        data: staged.to_string().into(),
        mode: ApplyMode::Staged.into(),
        dry_run: false,
    };
    let upgrade = UpgradeRequest { image, force: true };
    let id = fleet.node("controlplane", "n").await;
    fleet.apply_config(id, &stage).unwrap();
    assert_ne!(fleet.the(id).config().unwrap().bytes, stage.data);
    for arguments in [&[][..], &["quiet"]] {
        fleet.upgrade(id, &upgrade).unwrap();
        fleet.settle().await;
        assert_eq!(fleet.the(id).config().unwrap().bytes, stage.data);
        assert_eq!(fleet.the(id).boot().unwrap().image.kernel_args, arguments);
    }
}

#[tokio::test(start_paused = true)]
async fn an_installer_can_be_pulled_once_its_schematic_is_uploaded() {
    let (name, mut fleet) = (quiet_installer(&mut fleet()), fleet());
    let id = fleet.node("controlplane", "n").await;
    let refusal = fleet.pull(id, Containerd::IN_MEMORY, &name).unwrap_err();
    assert_eq!(refusal.code(), Code::NotFound);
    quiet_installer(&mut fleet);
    fleet.pull(id, Containerd::IN_MEMORY, &name).unwrap();
}
