//! The official extensions and overlays. Every release gets those of Talos 1.14.

use semver::Version;
use serde_json::{Value, json};

use super::schematic::Schematic;
use butler_model::Digest;

const EXTENSIONS: &str = "\
    amazon-ena amd-ucode amdgpu binfmt-misc bird2 bnx2-bnx2x btrfs cachefilesd \
    chelsio-drivers chelsio-firmware cloudflared crun ctr drbd dvb-cx23885 dvb-m88ds3103 \
    ecr-credential-provider fuse3 gasket-driver glibc gpio-pinctrl gvisor gvisor-debug \
    hailort harbor-credential-provider hello-world-service hyperv-guest-agent i915 \
    intel-ice-firmware intel-npu intel-ucode iscsi-tools joydev kata-containers \
    kata-containers-snp lldpd mdadm mei mellanox-mstflint metal-agent multipath-tools \
    nebula netbird newt nfs-utils nfsd nfsrahead nonfree-kmod-nvidia-lts \
    nonfree-kmod-nvidia-production nut-client nvidia-container-toolkit-lts \
    nvidia-container-toolkit-production nvidia-fabricmanager-lts \
    nvidia-fabricmanager-production nvidia-gdrdrv-device \
    nvidia-open-gpu-kernel-modules-lts nvidia-open-gpu-kernel-modules-production nvme-cli \
    panfrost px-fuse qemu-guest-agent qlogic-firmware realtek-firmware revpi-firmware \
    rockchip-rknn soci-snapshotter spin stargz-snapshotter tailscale tenstorrent \
    thunderbolt trident-iscsi-tools uhid uinput usb-audio-drivers usb-modem-drivers \
    util-linux-tools v4l-uvc-drivers vc4 vmtoolsd-guest-agent wasmedge xdma-driver xe \
    xen-guest-agent youki zerotier zfs";

/// Each image, and the boards that it serves.
const OVERLAYS: [(&str, &str); 4] = [
    (
        "sbc-allwinner",
        "bananapi_m64 libretech_all_h3_cc_h5 pine64",
    ),
    ("sbc-jetson", "jetson_nano"),
    ("sbc-raspberrypi", "revpi_generic rpi_5 rpi_generic"),
    (
        "sbc-rockchip",
        "friendlyelec-cm3588-nas helios64 nanopi-r4s nanopi-r5s odroid-m1 orangepi-5 \
         orangepi-5-max orangepi-5-plus orangepi-r1-plus-lts radxa-zero-3e rock3b \
         rock4cplus rock4se rock5a rock5b rock5b-plus rock5t rock64 rockpi4 rockpi4c \
         rockpro64 turingrk1",
    ),
];

/// Former names, which no list shows and an image may still have.
const UNLISTED: &str = "amdgpu-firmware gasket i915-ucode nonfree-kmod-nvidia \
    nvidia-container-toolkit nvidia-open-gpu-kernel-modules talos-vmtoolsd usb-modem v4l-uvc \
    xe-guest-utilities";

pub fn extensions(talos: &Version) -> Value {
    let entry = |name| {
        let mut entry = published(name, talos);
        entry["name"] = format!("siderolabs/{name}").into();
        entry["author"] = "Sidero Labs".into();
        entry["description"] = "".into();
        entry
    };
    EXTENSIONS.split(' ').map(entry).collect()
}

pub fn overlays(talos: &Version) -> Value {
    let entry = |(image, board)| {
        let mut entry = published(image, talos);
        entry["name"] = Value::from(board);
        entry["image"] = format!("siderolabs/{image}").into();
        entry
    };
    boards().map(entry).collect()
}

/// An overlay is found by its name alone, whatever image the schematic gives.
pub fn check(schematic: &Schematic, talos: &Version) -> Result<(), String> {
    let absent =
        |kind, name: &str| format!("official {kind} {name:?} is not available for v{talos}");
    let exists = |name: &&String| {
        let mut known = EXTENSIONS.split(' ').chain(UNLISTED.split(' '));
        (name.strip_prefix("siderolabs/")).is_some_and(|name| known.any(|it| it == name))
    };
    if let Some(name) = schematic.extensions().iter().find(|it| !exists(it)) {
        return Err(absent("extension", name));
    }
    match schematic.overlay() {
        Some(name) if boards().all(|(_, board)| board != name) => Err(absent("overlay", name)),
        _ => Ok(()),
    }
}

fn boards() -> impl Iterator<Item = (&'static str, &'static str)> {
    (OVERLAYS.into_iter()).flat_map(|(image, boards)| boards.split(' ').map(move |it| (image, it)))
}

fn published(image: &str, talos: &Version) -> Value {
    let reference = format!("ghcr.io/siderolabs/{image}:v{talos}");
    json!({"digest": format!("sha256:{}", Digest::of(&reference)), "ref": reference})
}
