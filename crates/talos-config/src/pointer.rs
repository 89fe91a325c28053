//! The settings that several parts of butler read.

pub const CLUSTER_NAME: &str = "/cluster/clusterName";
pub const CNI: &str = "/cluster/network/cni/name";
pub const DNS_DOMAIN: &str = "/cluster/network/dnsDomain";
pub const ENDPOINT: &str = "/cluster/controlPlane/endpoint";
pub const INSTALL_DISK: &str = "/machine/install/disk";
pub const INSTALL_DISK_SELECTOR: &str = "/machine/install/diskSelector";
pub const INSTALLER: &str = "/machine/install/image";
pub const POD_SUBNETS: &str = "/cluster/network/podSubnets";
pub const SERVICE_SUBNETS: &str = "/cluster/network/serviceSubnets";

pub const API_SERVER_IMAGE: &str = "/cluster/apiServer/image";

/// Each part of Kubernetes that a node runs, and its image.
pub const KUBERNETES_IMAGES: [(&str, &str); 4] = [
    ("kube-apiserver", API_SERVER_IMAGE),
    (
        "kube-controller-manager",
        "/cluster/controllerManager/image",
    ),
    ("kube-scheduler", "/cluster/scheduler/image"),
    ("kubelet", "/machine/kubelet/image"),
];
