//! The checks that a Talos node makes before it takes a config.

use serde_json::Value;

use super::{Config, Disk, Image, Platform};
use butler_model::Role;
use butler_talos_api::block::DETACHABLE;

const KEYS: [(&str, &str); 5] = [
    ("", "version debug persist machine cluster"),
    (
        "/machine",
        "type token ca acceptedCAs certSANs controlPlane kubelet pods network disks install files \
         env time sysctls sysfs registries systemDiskEncryption features udev logging kernel \
         seccompProfiles baseRuntimeSpecOverrides nodeLabels nodeAnnotations nodeTaints",
    ),
    (
        "/machine/network",
        "hostname interfaces nameservers searchDomains extraHostEntries kubespan \
         disableSearchDomain",
    ),
    (
        "/cluster",
        "id secret controlPlane clusterName network token aescbcEncryptionSecret \
         secretboxEncryptionSecret ca acceptedCAs aggregatorCA serviceAccount apiServer \
         controllerManager proxy scheduler discovery etcd coreDNS externalCloudProvider \
         extraManifests extraManifestHeaders inlineManifests adminKubeconfig \
         allowSchedulingOnMasters allowSchedulingOnControlPlanes",
    ),
    (
        "/cluster/network",
        "cni dnsDomain podSubnets serviceSubnets",
    ),
];

/// Kinds of document, by the first minor version of Talos to know them.
const NEWER_KINDS: [(u64, &str); 5] = [
    (10, "EthernetConfig UserVolumeConfig"),
    (
        11,
        "ExistingVolumeConfig RawVolumeConfig SwapVolumeConfig ZswapConfig",
    ),
    (
        12,
        "BondConfig BridgeConfig DHCPv4Config DHCPv6Config DummyLinkConfig HCloudVIPConfig \
         HostnameConfig Layer2VIPConfig LinkAliasConfig LinkConfig OOMConfig ResolverConfig \
         StaticHostConfig TimeSyncConfig VLANConfig WireguardConfig",
    ),
    (
        13,
        "BlackholeRouteConfig EnvironmentConfig ExternalVolumeConfig KubeSpanConfig \
         RoutingRuleConfig TCPProbeConfig VRFConfig",
    ),
    (
        14,
        "DiscoveryIdentityConfig DiscoveryServiceConfig EtcFileConfig FilesystemTrimConfig \
         KernelModuleConfig KubeAPIServerConfig KubeClusterConfig KubeNetworkConfig KubeNodeConfig \
         KubePrismConfig KubeProxyConfig KubeletConfig SecurityProfileConfig SysctlConfig \
         UdevRulesConfig UnattendedInstallConfig",
    ),
];

const KUBERNETES_IMAGES: [&str; 4] = [
    "/machine/kubelet/image",
    "/cluster/apiServer/image",
    "/cluster/controllerManager/image",
    "/cluster/scheduler/image",
];

pub fn is_among(word: &str, words: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

/// Talos refuses to decode a key or a kind of document that it does not know.
pub fn known_keys(main: &Value, others: &[Value], image: &Image) -> Result<(), String> {
    let minor = image.version.minor;
    for (pointer, known) in KEYS {
        let section = main.pointer(pointer).and_then(Value::as_object);
        if let Some(key) = section.and_then(|it| it.keys().find(|key| !is_among(key, known))) {
            return Err(format!(
                "unknown keys found during decoding: {pointer}/{key}"
            ));
        }
    }
    if minor < 12 && main.pointer("/machine/install/grubUseUKICmdline").is_some() {
        return Err("unknown keys found during decoding: grubUseUKICmdline".into());
    }
    let is_newer = |kind| {
        NEWER_KINDS
            .iter()
            .any(|&(since, it)| minor < since && is_among(kind, it))
    };
    match others
        .iter()
        .filter_map(|it| it["kind"].as_str())
        .find(|&kind| is_newer(kind))
    {
        Some(kind) => Err(format!("{kind:?} \"v1alpha1\": not registered")),
        None => Ok(()),
    }
}

impl Config {
    /// Lists everything that is wrong.
    pub(super) fn validate(&self, image: &Image, disks: &[Disk]) -> Result<(), String> {
        let rules = (self.identity_rules().into_iter())
            .chain(self.install_rules(image, disks))
            .chain(self.hostname_rules());
        let problems: Vec<String> = rules
            .filter_map(|(broken, rule)| broken.then_some(rule))
            .map(str::to_owned)
            .chain(self.conflicts.iter().cloned())
            .chain(self.unsupported_kubernetes(image))
            .chain(self.unknown_volume(image))
            .collect();
        if problems.is_empty() {
            Ok(())
        } else {
            Err(problems.join("; "))
        }
    }

    fn identity_rules(&self) -> [(bool, &'static str); 7] {
        let has = |pointer| self.text(pointer).is_some();
        let worker = self.role == Role::Worker;
        let kind = self.text("/machine/type").unwrap_or_default();
        let cni = self.text("/cluster/network/cni/name").unwrap_or("flannel");
        [
            (
                !is_among(kind, "init controlplane worker join"),
                "unknown machine type",
            ),
            (
                !has("/machine/ca/crt"),
                "issuing CA or some accepted CAs are required",
            ),
            (
                !worker && !has("/machine/ca/key"),
                "issuing CA key is required for controlplane nodes",
            ),
            (
                worker && (has("/machine/ca/key") || has("/cluster/ca/key")),
                "a CA key is not allowed on non-controlplane nodes",
            ),
            (
                worker && self.main["cluster"].get("etcd").is_some(),
                "etcd config is only allowed on control plane machines",
            ),
            (
                self.endpoint.is_none(),
                "cluster controlplane endpoint is required",
            ),
            (
                !is_among(cni, "flannel custom none"),
                "cni name should be flannel, custom or none",
            ),
        ]
    }

    fn install_rules(&self, image: &Image, disks: &[Disk]) -> [(bool, &'static str); 2] {
        let required = image.platform == Platform::Metal;
        let (named, selected) = (self.text("/machine/install/disk"), self.has_disk_selector());
        [
            (
                required && named.is_none() && !selected,
                "either install disk or diskSelector should be defined",
            ),
            (
                required && selected && disks.is_empty(),
                "no disks matched the expression",
            ),
        ]
    }

    fn hostname_rules(&self) -> Vec<(bool, &'static str)> {
        let Some(document) = self.documents("HostnameConfig").next() else {
            return Vec::new();
        };
        let automatic = document.get("auto").is_some_and(|auto| auto != "off");
        let named = document["hostname"]
            .as_str()
            .is_some_and(|name| !name.is_empty());
        vec![
            (
                automatic && named,
                "'auto' and 'hostname' cannot be set at the same time",
            ),
            (
                !automatic && !named,
                "either 'auto' or 'hostname' must be set",
            ),
            (
                self.hostname.as_ref().is_some_and(|name| name.len() > 63),
                "invalid hostname",
            ),
            (
                self.text("/machine/network/hostname").is_some(),
                "static hostname is already set in v1alpha1 config",
            ),
            (
                self.main["machine"]["features"]["stableHostname"] == true,
                "stable hostname is already set in v1alpha1 config",
            ),
        ]
    }

    fn unknown_volume(&self, image: &Image) -> Option<String> {
        let is_unknown = |name: &&str| image.version.minor < 14 && self.detaches(name);
        let name = DETACHABLE.into_iter().find(is_unknown)?;
        Some(format!("VolumeConfig: {name:?} is not a system volume"))
    }

    /// Each Talos runs six minor versions of Kubernetes, and checks that from 1.11 on.
    fn unsupported_kubernetes(&self, image: &Image) -> Option<String> {
        let talos = &image.version;
        if talos.minor < 11 {
            return None;
        }
        KUBERNETES_IMAGES.into_iter().find_map(|pointer| {
            let tag = self.text(pointer)?.split('@').next()?.rsplit_once(":v")?.1;
            let version = semver::Version::parse(tag).ok()?;
            let verdict = match version.minor.saturating_sub(talos.minor) {
                ..18 => "old",
                18..=23 => return None,
                _ => "new",
            };
            Some(format!(
                "version of Kubernetes {version} is too {verdict} to be used with Talos {talos}"
            ))
        })
    }
}
