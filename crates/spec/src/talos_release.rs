//! Everything that differs from one Talos release to the next.

use std::ops::RangeInclusive;

use super::{Patch, Version};
use butler_model::NodeName;

pub const DEFAULT_TALOS: Version = Version::new(1, 12, 6);

/// One minor release of Talos that butler can render configs for.
pub struct Release {
    /// What the minor alone stands for.
    pub default: Version,
    /// The minors of Kubernetes 1 that it runs.
    pub kubernetes: RangeInclusive<u16>,
    pub default_kubernetes: Version,
    /// The minor of etcd 3 that it brings.
    etcd: u16,
    /// The generated config has a `HostnameConfig` document beside the main one.
    multi_document: bool,
}

/// Oldest first.
pub static RELEASES: [Release; 4] = [
    Release {
        default: Version::new(1, 9, 6),
        kubernetes: 27..=32,
        default_kubernetes: Version::new(1, 32, 11),
        etcd: 5,
        multi_document: false,
    },
    Release {
        default: Version::new(1, 10, 9),
        kubernetes: 28..=33,
        default_kubernetes: Version::new(1, 33, 7),
        etcd: 5,
        multi_document: false,
    },
    Release {
        default: Version::new(1, 11, 6),
        kubernetes: 29..=34,
        default_kubernetes: Version::new(1, 34, 3),
        etcd: 6,
        multi_document: false,
    },
    Release {
        default: DEFAULT_TALOS,
        kubernetes: 30..=35,
        default_kubernetes: Version::new(1, 34, 3),
        etcd: 6,
        multi_document: true,
    },
];

/// What each minor of Kubernetes alone stands for.
pub const KUBERNETES_PATCHES: [Version; 9] = [
    Version::new(1, 27, 16),
    Version::new(1, 28, 15),
    Version::new(1, 29, 15),
    Version::new(1, 30, 14),
    Version::new(1, 31, 14),
    Version::new(1, 32, 11),
    Version::new(1, 33, 7),
    Version::new(1, 34, 3),
    Version::new(1, 35, 2),
];

impl Release {
    pub fn of(talos: Version) -> Option<&'static Self> {
        RELEASES
            .iter()
            .find(|release| release.default.same_minor(talos))
    }

    /// As in `1.12`.
    pub fn name(&self) -> String {
        format!("{}.{}", self.default.major, self.default.minor)
    }

    pub fn runs(&self, kubernetes: Version) -> bool {
        kubernetes.major == 1 && self.kubernetes.contains(&kubernetes.minor)
    }

    /// talosctl applies RFC 6902 operations only to a config of one document.
    pub fn takes_json_patches(&self) -> bool {
        !self.multi_document
    }
}

pub fn talos_runs(talos: Version, kubernetes: Version) -> bool {
    Release::of(talos).is_some_and(|release| release.runs(kubernetes))
}

/// Whether going from one release of Talos to the other takes etcd back a minor.
pub fn downgrades_etcd(from: Version, to: Version) -> bool {
    (Release::of(from).zip(Release::of(to))).is_some_and(|(from, to)| to.etcd < from.etcd)
}

/// Gives a node its name, in the way that this version of Talos expects.
pub fn hostname_patch(talos: Version, node: &NodeName) -> Patch {
    let name = serde_json::Value::from(node.as_str());
    let yaml = if Release::of(talos).is_none_or(|release| release.multi_document) {
        // The generated document says `auto: stable`, which excludes a fixed name.
        format!("apiVersion: v1alpha1\nkind: HostnameConfig\nhostname: {name}\nauto: \"off\"\n")
    } else {
        format!("machine:\n  network:\n    hostname: {name}\n")
    };
    Patch {
        origin: "butler's hostname patch".into(),
        yaml,
    }
}
