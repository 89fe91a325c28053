//! What a cluster still uses of the APIs that the file's Kubernetes no longer serves.

use std::collections::BTreeSet;

use serde_json::Value;

use super::kubernetes::{Object, Server};
use super::{Context, Result};
use butler_manifests::config_view::ConfigView;
use butler_model::{Version, some_of};
use butler_ports::Kind;

/// An API in which objects can be stored. Requests need no table: the server says when each goes.
struct Removal {
    /// The first minor of Kubernetes 1 without it.
    minor: u16,
    group: &'static str,
    version: &'static str,
    /// One that the minor before serves too. Without it, the objects are lost.
    successor: Option<&'static str>,
    /// Each with its plural.
    kinds: &'static [(&'static str, &'static str)],
}

const FLOW_CONTROL: &[(&str, &str)] = &[
    ("FlowSchema", "flowschemas"),
    ("PriorityLevelConfiguration", "prioritylevelconfigurations"),
];
const POLICIES: &[(&str, &str)] = &[
    ("ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
    (
        "ValidatingAdmissionPolicyBinding",
        "validatingadmissionpolicybindings",
    ),
];
const DEVICES: &[(&str, &str)] = &[
    ("DeviceClass", "deviceclasses"),
    ("ResourceClaim", "resourceclaims"),
    ("ResourceClaimTemplate", "resourceclaimtemplates"),
];

#[rustfmt::skip]
const REMOVALS: [Removal; 10] = [
    Removal::new(29, "flowcontrol.apiserver", "v1beta2", Some("v1beta3"), FLOW_CONTROL),
    Removal::new(29, "networking", "v1alpha1", None, &[("ClusterCIDR", "clustercidrs")]),
    Removal::new(32, "flowcontrol.apiserver", "v1beta3", Some("v1"), FLOW_CONTROL),
    Removal::new(32, "resource", "v1alpha3", None, &[("PodSchedulingContext", "podschedulingcontexts")]),
    Removal::new(34, "admissionregistration", "v1beta1", Some("v1"), POLICIES),
    Removal::new(37, "networking", "v1beta1", Some("v1"), &[("ServiceCIDR", "servicecidrs")]),
    Removal::new(37, "scheduling", "v1alpha2", None, &[("Workload", "workloads"), ("PodGroup", "podgroups")]),
    Removal::new(37, "storage", "v1beta1", Some("v1"), &[("VolumeAttributesClass", "volumeattributesclasses")]),
    Removal::new(38, "resource", "v1beta1", Some("v1"), DEVICES),
    Removal::new(39, "resource", "v1beta2", Some("v1"), DEVICES),
];

/// One line for each use. Only the API servers that are still on an earlier minor are asked.
pub async fn uses_of_removed_apis(cx: &Context) -> Result<Vec<String>> {
    let minor = |it: Version| Version { patch: 0, ..it };
    let target = minor(cx.spec.kubernetes.version);
    let (nodes, mut uses) = (cx.state().control_planes(), BTreeSet::new());
    let mut oldest: Option<(Version, Server<'_>)> = None;
    for node in nodes.iter().filter(|it| cx.state().has_joined(&it.name)) {
        let config = ConfigView::parse(&cx.ports.talos.live_config(node.into()).await?);
        let Some(running) = config.release("kube-apiserver").filter(|it| *it < target) else {
            continue;
        };
        let server = Server::among(cx, std::slice::from_ref(node)).await?;
        for request in server.kube.deprecated_requests(server.address).await? {
            if request.removed_in.is_some_and(|it| it <= target) {
                let (plural, api) = (request.plural, request.api_version);
                uses.insert(format!("something has asked for {plural} in {api}"));
            }
        }
        if oldest.is_none_or(|(it, _)| running < it) {
            oldest = Some((running, server));
        }
    }
    if let Some((running, server)) = oldest {
        let is_ahead = |it: &&Removal| running.minor < it.minor && it.minor <= target.minor;
        for removal in REMOVALS.iter().filter(is_ahead) {
            uses.extend(removal.stored_use(server).await?);
        }
    }
    Ok(uses.into_iter().collect())
}

impl Removal {
    const fn new(
        minor: u16,
        group: &'static str,
        version: &'static str,
        successor: Option<&'static str>,
        kinds: &'static [(&'static str, &'static str)],
    ) -> Self {
        Self {
            minor,
            group,
            version,
            successor,
            kinds,
        }
    }

    fn api(&self, version: &str) -> String {
        format!("{}.k8s.io/{version}", self.group)
    }

    async fn stored_use(&self, server: Server<'_>) -> Result<Option<String>> {
        // Asking in the old version would count as a use of it.
        let (old, new) = (
            self.api(self.version),
            self.successor.map(|it| self.api(it)),
        );
        let kinds = Vec::from_iter(self.kinds.iter().map(|&(name, plural)| Kind {
            api_version: new.as_ref().unwrap_or(&old).clone().into(),
            name: name.into(),
            plural: plural.into(),
        }));
        let mut objects = server.list(&kinds, None, "").await?;
        objects.retain(|it| new.is_none() || was_applied_in(it, &old));
        let names = some_of(objects.iter().map(|it| &it.id));
        Ok((!objects.is_empty()).then(|| match new {
            Some(new) => format!("{names}: last applied in {old}, which {new} replaces"),
            None => format!("{names}: stored in {old}, which has no successor"),
        }))
    }
}

/// Only an apply replaces its own record. Flux skips one that changes nothing, so its record may be
/// old, and its requests tell instead.
fn was_applied_in(object: &Object, api_version: &str) -> bool {
    let by_client = object
        .annotation("kubectl.kubernetes.io/last-applied-configuration")
        .and_then(|it| serde_json::from_str::<Value>(it).ok());
    let writes = object.body["metadata"]["managedFields"].as_array();
    let by_server = (writes.into_iter().flatten()).filter(|it| it["operation"] == "Apply");
    !object.is_flux_managed()
        && (by_server.chain(&by_client)).any(|it| it["apiVersion"] == api_version)
}
