//! What a running node's machine config says, for a cluster that is being imported.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::{endpoint, issuer, release_of};
use butler_model::{Releases, Role, State, Version};
use butler_spec::Spec;

/// Its documents.
#[derive(Clone)]
pub struct LiveConfig(pub Vec<Value>);

impl LiveConfig {
    fn setting(&self, pointer: &str) -> Option<&Value> {
        self.0.iter().find_map(|it| it.pointer(pointer))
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
        let release = |pointer| release_of(self.setting(pointer)?.as_str()?);
        let kubelet = release("/machine/kubelet/image")?;
        Some(Releases {
            talos,
            kubernetes: release("/cluster/apiServer/image").unwrap_or(kubelet),
            kubelet,
        })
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
