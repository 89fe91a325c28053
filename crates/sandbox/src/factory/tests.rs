use super::*;

const PLAIN: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";
const WITH_AGENT: &str = "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515";

fn upload(factory: &mut Factory, text: &str) -> String {
    factory.upload(text.as_bytes()).unwrap().to_string()
}

fn download(factory: &Factory, host: &str, id: &str, file: &str) -> Result<Image, StatusCode> {
    let url = format!("https://{host}/image/{id}/v1.12.6/{file}.iso");
    (factory.image(&url.parse().unwrap(), BootFrom::Iso)).map_err(|it| it.status)
}

#[test]
fn a_schematic_has_the_id_that_the_real_factory_gives_it() {
    for (text, id) in [
        ("{}", PLAIN),
        (
            "customization: {extraKernelArgs: [], systemExtensions: {}}",
            PLAIN,
        ),
        (
            "customization: {systemExtensions: {officialExtensions: [siderolabs/qemu-guest-agent]}}",
            WITH_AGENT,
        ),
        (
            "customization: {extraKernelArgs: [noapic, nolapic]}",
            "9cba8e32753f91a1",
        ),
        (
            "customization: {meta: [{value: foo, key: 10}]}",
            "d308a2a5ee2277be",
        ),
        (
            "customization: {diskImage: {sectorSize: 4096}}",
            "92833e9ddd9bb9e1",
        ),
        (
            "overlay: {name: rpi_generic, image: siderolabs/sbc-raspberrypi}",
            "ee21ef4a5ef808a9",
        ),
    ] {
        assert!(
            upload(&mut Factory::default(), text).starts_with(id),
            "{text}"
        );
    }
}

/// The text is what gopkg.in/yaml.v3 writes.
#[test]
fn butler_writes_a_schematic_as_go_does() {
    const TEXT: &str = "\
overlay:
    image: siderolabs/sbc-raspberrypi
    name: rpi_generic
    options:
        configTxt: |-
            arm_64bit=1

            # a comment
        configTxtAppend: |
            dtoverlay=disable-bt
        spi_boot: true
        spiSpeed: fast
customization:
    extraKernelArgs:
        - -console
        - console=ttyS0,115200
        - 'ip=''a''::'
        - dyndbg=\"+p\"
    systemExtensions:
        officialExtensions:
            - siderolabs/iscsi-tools
";
    let options = serde_json::json!({
        "configTxt": "arm_64bit=1\n\n# a comment",
        "configTxtAppend": "dtoverlay=disable-bt\n",
        "spiSpeed": "fast",
        "spi_boot": "true",
    });
    let recipe = serde_json::json!({
        "overlay": {"name": "rpi_generic", "image": "siderolabs/sbc-raspberrypi", "options": options},
        "kernelArgs": ["-console", "console=ttyS0,115200", "ip='a'::", "dyndbg=\"+p\""],
        "extensions": ["siderolabs/iscsi-tools"],
    });
    let recipe: butler_spec::Schematic = serde_json::from_value(recipe).unwrap();
    assert_eq!(recipe.to_yaml(), TEXT);
    assert_eq!(Schematic::parse(TEXT.as_bytes()).unwrap().canonical(), TEXT);
}

#[test]
fn an_unknown_field_is_refused_at_once_and_an_unknown_name_with_the_image() {
    let mut factory = Factory::default();
    for text in [
        "",
        "customisation: {}",
        "customization: {extraKernelArgs: quiet}",
    ] {
        let refusal = factory.upload(text.as_bytes()).unwrap_err();
        assert_eq!(refusal.status, StatusCode::BAD_REQUEST, "{text}");
    }
    for text in [
        "customization: {systemExtensions: {officialExtensions: [siderolabs/iscsi-tool]}}",
        "overlay: {name: rpi_4, image: siderolabs/sbc-raspberrypi}",
    ] {
        let id = upload(&mut factory, text);
        let image = download(&factory, PUBLIC_HOST, &id, "metal-arm64");
        assert_eq!(image, Err(StatusCode::BAD_REQUEST), "{text}");
    }
}

#[test]
fn only_another_factory_serves_a_schematic_that_nobody_uploaded() {
    let (factory, unknown) = (
        Factory::at("127.0.0.3:8006".parse().unwrap()),
        "c".repeat(64),
    );
    for host in [PUBLIC_HOST, "127.0.0.3:8006"] {
        let has_agent =
            |id| download(&factory, host, id, "metal-amd64").map(|it| it.has_guest_agent());
        assert_eq!(has_agent(&unknown), Err(StatusCode::NOT_FOUND));
        assert_eq!(
            [has_agent(PLAIN), has_agent(WITH_AGENT)],
            [Ok(false), Ok(true)]
        );
        let installer = format!("{host}/metal-installer/{unknown}:v1.12.6");
        assert!(factory.installer(&installer, Arch::Amd64).is_err());
    }
    let elsewhere = download(&factory, "factory.test", &unknown, "metal-amd64");
    assert!(elsewhere.unwrap().has_guest_agent());
    let stock = factory.installer("registry.test/siderolabs/installer:v1.12.6", Arch::Amd64);
    assert_eq!(stock, Ok(Image::STOCK));
}

#[test]
fn an_iso_and_its_installer_are_the_same_image() {
    let mut factory = Factory::default();
    let id = upload(
        &mut factory,
        "customization: {extraKernelArgs: [-pti, console=ttyS1, quiet]}",
    );
    let iso = download(&factory, PUBLIC_HOST, &id, "nocloud-arm64-secureboot").unwrap();
    assert_eq!(
        (iso.platform, iso.arch, iso.is_signed),
        (Platform::NoCloud, Arch::Arm64, true)
    );
    assert_eq!(
        iso.command_line(),
        "talos.platform=nocloud net.ifnames=0 init_on_alloc=1 slab_nomerge consoleblank=0 \
         printk.devkmsg=on lockdown=confidentiality console=ttyS1 quiet"
    );
    let installer = format!("{PUBLIC_HOST}/nocloud-installer-secureboot/{id}:v1.12.6");
    assert_eq!(factory.installer(&installer, Arch::Arm64), Ok(iso));
}
