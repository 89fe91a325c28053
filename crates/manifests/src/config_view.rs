//! What a machine config says, after all patches: the one that a node runs, or the one that it is due.

use std::net::Ipv4Addr;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{documents, endpoint, issuer, release_of};
use butler_model::{Releases, Role, State, Version};
use butler_spec::Spec;

/// The control plane's static Pods.
pub const COMPONENTS: [&str; 3] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];

/// Its documents.
#[derive(Clone)]
pub struct ConfigView(pub Vec<Value>);

impl ConfigView {
    fn setting(&self, pointer: &str) -> Option<&Value> {
        self.0.iter().find_map(|it| it.pointer(pointer))
    }

    pub fn parse(config: &SecretString) -> Self {
        Self(documents(config.expose_secret()).unwrap_or_default())
    }

    fn text(&self, pointer: &str) -> Option<&str> {
        self.setting(pointer)?.as_str()
    }

    pub fn installer(&self) -> Option<&str> {
        self.text("/machine/install/image")
    }

    /// `None` if a selector chooses it.
    pub fn install_disk(&self) -> Option<&str> {
        let selector = self.setting("/machine/install/diskSelector");
        (self.text("/machine/install/disk")).filter(|_| selector.is_none_or(Value::is_null))
    }

    /// Of `kubelet`, of one of [`COMPONENTS`] on a node that runs it, or of an `etcd` that is pinned.
    pub fn image(&self, component: &str) -> Option<&str> {
        self.text(match component {
            "kubelet" => "/machine/kubelet/image",
            "etcd" => "/cluster/etcd/image",
            "kube-apiserver" => "/cluster/apiServer/image",
            "kube-controller-manager" => "/cluster/controllerManager/image",
            "kube-scheduler" => "/cluster/scheduler/image",
            _ => return None,
        })
    }

    pub fn release(&self, component: &str) -> Option<Version> {
        release_of(self.image(component)?)
    }

    /// `None` if the cluster does without.
    pub fn kube_proxy_image(&self) -> Option<&str> {
        let is_disabled = self.setting("/cluster/proxy/disabled") == Some(&Value::Bool(true));
        self.text("/cluster/proxy/image").filter(|_| !is_disabled)
    }

    /// Each part of Kubernetes that has another release in `wanted`, with both releases.
    pub fn release_changes(&self, wanted: &Self) -> Vec<(&'static str, Version, Version)> {
        let change = |part| Some((part, self.release(part)?, wanted.release(part)?));
        let changes = COMPONENTS.into_iter().chain(["kubelet"]).filter_map(change);
        changes.filter(|(_, from, to)| from != to).collect()
    }

    pub fn role(&self) -> Role {
        match self.setting("/machine/type").and_then(Value::as_str) {
            Some("controlplane" | "init") => Role::ControlPlane,
            _ => Role::Worker,
        }
    }

    /// `None` if Talos makes one up, or takes it from DHCP.
    pub fn hostname(&self) -> Option<&str> {
        let own_document = self.0.iter().find(|it| it["kind"] == "HostnameConfig");
        let name = own_document.and_then(|it| it.get("hostname"));
        name.or(self.setting("/machine/network/hostname"))?
            .as_str()?
            .split('.')
            .next()
    }

    /// `None` if the config leaves the kubelet's version to Talos.
    pub fn releases(&self, talos: Version) -> Option<Releases> {
        let kubelet = self.release("kubelet")?;
        Some(Releases {
            talos,
            kubernetes: self.release("kube-apiserver").unwrap_or(kubelet),
            kubelet,
        })
    }

    /// Whether a card, or a VLAN on it, has this address alone as a static one.
    pub fn holds(&self, address: Ipv4Addr) -> bool {
        fn items(list: &Value) -> impl Iterator<Item = &Value> {
            list.as_array().into_iter().flatten()
        }
        let cards = self.setting("/machine/network/interfaces").into_iter();
        let links = (cards.flat_map(items)).flat_map(|it| items(&it["vlans"]).chain([it]));
        (links.flat_map(|it| items(&it["addresses"]))).any(|it| *it == format!("{address}/32"))
    }

    /// The earlier endpoint that its service account tokens are pinned to.
    pub fn issuer(&self) -> Option<Ipv4Addr> {
        issuer::parse(self.setting(issuer::FLAG)?.as_str()?)
    }

    /// Where the spec asks for what no running cluster can be changed to.
    pub fn contradictions(&self, spec: &Spec) -> Vec<String> {
        let network = &spec.network;
        let endpoint =
            endpoint::host(spec, &State::default()).map(|it| json!(format!("https://{it}:6443")));
        let fixed = [
            (
                "the API's endpoint",
                "/cluster/controlPlane/endpoint",
                endpoint,
            ),
            (
                "network.podCidr",
                "/cluster/network/podSubnets/0",
                Some(json!(network.pod_cidr)),
            ),
            (
                "network.serviceCidr",
                "/cluster/network/serviceSubnets/0",
                Some(json!(network.service_cidr)),
            ),
        ];
        let differs = |(name, pointer, wanted): (&str, &str, Option<Value>)| {
            let (live, wanted) = (self.setting(pointer)?, wanted?);
            (*live != wanted).then(|| format!("{name} is {live}, and the file has {wanted}"))
        };
        let mut found = Vec::from_iter(fixed.into_iter().filter_map(differs));
        // Talos' default.
        let has_flannel = self
            .setting("/cluster/network/cni/name")
            .is_none_or(|it| it == "flannel");
        if self.role() == Role::ControlPlane
            && has_flannel != (network.cni.name.name() == "flannel")
        {
            let live = if has_flannel {
                "flannel"
            } else {
                "not flannel"
            };
            found.push(format!(
                "the CNI is {live}, and the file has {}",
                network.cni.name.name()
            ));
        }
        found
    }
}
