//! Where Talos has moved each setting that butler reads or writes.

/// A kind of document, and the settings that it took over with their shapes unchanged.
pub struct Kind {
    pub name: &'static str,
    /// The part of the main document that they came from.
    pub section: &'static str,
    /// Each one's pointer within the section, and within the document.
    pub fields: &'static [(&'static str, &'static str)],
    /// A worker refuses the document.
    pub is_for_control_planes: bool,
}

pub const FLANNEL: &str = "KubeFlannelCNIConfig";
pub const INSTALL: &str = "UnattendedInstallConfig";
pub const NETWORK: &str = "KubeNetworkConfig";
pub const NODE: &str = "KubeNodeConfig";
pub const PRISM: &str = "KubePrismConfig";
pub const PROXY: &str = "KubeProxyConfig";
pub const VOLUME: &str = "VolumeConfig";

const COMPONENT: &[(&str, &str)] = &[
    ("/image", "/image"),
    ("/extraArgs", "/extraArgs"),
    ("/env", "/env"),
    ("/resources", "/resources"),
];

/// In the order in which [`crate::split`] offers them a setting. A name may recur.
pub const KINDS: [Kind; 16] = [
    common(
        "KubeClusterConfig",
        "/cluster",
        &[
            ("/clusterName", "/clusterName"),
            ("/controlPlane/endpoint", "/endpoint"),
        ],
    ),
    common(
        NODE,
        "/machine",
        &[
            ("/kubelet/nodeIP", "/nodeIP"),
            ("/kubelet/registerWithFQDN", "/registerWithFQDN"),
            ("/kubelet/skipNodeRegistration", "/skipNodeRegistration"),
            ("/nodeLabels", "/labels"),
            ("/nodeTaints", "/taints"),
        ],
    ),
    common(
        "KubeletConfig",
        "/machine/kubelet",
        &[
            ("/image", "/image"),
            ("/extraArgs", "/extraArgs"),
            ("/extraConfig", "/config"),
        ],
    ),
    common(
        NETWORK,
        "/cluster/network",
        &[
            ("/podSubnets", "/podSubnets"),
            ("/serviceSubnets", "/serviceSubnets"),
            ("/dnsDomain", "/dnsDomain"),
        ],
    ),
    common(PRISM, "/machine/features/kubePrism", &[("/port", "/port")]),
    common(
        INSTALL,
        "/machine/install",
        &[("/image", "/installer/image")],
    ),
    common(
        "HostnameConfig",
        "/machine/network",
        &[("/hostname", "/hostname")],
    ),
    common("EnvironmentConfig", "/machine", &[("/env", "/variables")]),
    control_plane(
        FLANNEL,
        "/cluster/network/cni",
        &[("/flannel/extraArgs", "/extraArgs")],
    ),
    control_plane(
        "KubeServiceAccountConfig",
        "/cluster/apiServer",
        &[("/extraArgs/service-account-issuer", "/issuer/issuerURL")],
    ),
    control_plane("KubeAPIServerConfig", "/cluster/apiServer", COMPONENT),
    control_plane(
        "KubeAPIServerConfig",
        "/cluster",
        &[
            ("/apiServer/certSANs", "/certExtraSANs"),
            ("/apiServer/startupProbes", "/startupProbes"),
            ("/controlPlane/localAPIServerPort", "/apiPort"),
        ],
    ),
    control_plane(
        "KubeControllerManagerConfig",
        "/cluster/controllerManager",
        COMPONENT,
    ),
    control_plane("KubeSchedulerConfig", "/cluster/scheduler", COMPONENT),
    control_plane(
        PROXY,
        "/cluster/proxy",
        &[("/image", "/image"), ("/extraArgs", "/extraArgs")],
    ),
    control_plane(
        "KubeCoreDNSConfig",
        "/cluster/coreDNS",
        &[("/image", "/image")],
    ),
];

/// The parts of the main document that Talos 1.14 refuses beside the documents which it generates,
/// or warns of.
pub const REPLACED: [&str; 25] = [
    "/machine/baseRuntimeSpecOverrides",
    "/machine/controlPlane",
    "/machine/features/hostDNS",
    "/machine/features/kubePrism",
    "/machine/files",
    "/machine/install",
    "/machine/kubelet",
    "/machine/network/disableSearchDomain",
    "/machine/network/nameservers",
    "/machine/network/searchDomains",
    "/machine/nodeAnnotations",
    "/machine/nodeLabels",
    "/machine/nodeTaints",
    "/cluster/allowSchedulingOnControlPlanes",
    "/cluster/allowSchedulingOnMasters",
    "/cluster/apiServer",
    "/cluster/clusterName",
    "/cluster/controlPlane",
    "/cluster/controllerManager",
    "/cluster/coreDNS",
    "/cluster/discovery",
    "/cluster/network",
    "/cluster/proxy",
    "/cluster/scheduler",
    "/cluster/secretboxEncryptionSecret",
];

impl Kind {
    /// Each setting's whole pointer in the main document, and its pointer in this one.
    pub fn pointers(&self) -> impl Iterator<Item = (String, &'static str)> {
        (self.fields.iter()).map(|&(main, own)| (format!("{}{main}", self.section), own))
    }
}

const fn common(
    name: &'static str,
    section: &'static str,
    fields: &'static [(&'static str, &'static str)],
) -> Kind {
    Kind {
        name,
        section,
        fields,
        is_for_control_planes: false,
    }
}

const fn control_plane(
    name: &'static str,
    section: &'static str,
    fields: &'static [(&'static str, &'static str)],
) -> Kind {
    Kind {
        is_for_control_planes: true,
        ..common(name, section, fields)
    }
}
