//! Patches that talosctl would take, and that would not do what they say.

use serde_json::Value;

use super::FileKeys;
use super::patches::Listed;
use crate::problem::Report;
use crate::{CniName, Endpoint, Spec, talos_runs};
use butler_model::{Role, State};
use butler_talos_config::pointer::{API_SERVER_IMAGE, CLUSTER_NAME, KUBERNETES_IMAGES};
use butler_talos_config::{Patches, release_of};

const NODE_NAMES: &str = "remove that, and give the node its `name` under the pool's `nodes`";
const API_PORT: &str = "remove that; a load balancer in front may have another port";

/// How many minors a kubelet may be behind the API server.
const KUBELET_LAG: u16 = 3;

/// The labels under kubernetes.io and k8s.io that a kubelet may set, beside two whole domains.
const KUBELET_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

pub fn check(
    file: &FileKeys,
    patches: &[Listed<'_>],
    spec: &Spec,
    recorded: Option<&Spec>,
    report: &mut Report,
) {
    let versions = |it: &Spec| (it.talos.version, it.kubernetes.version);
    for listed in patches {
        let (place, patch, role) = (listed.place, &listed.patch(), listed.role);
        let pools = spec.pools.iter().map(|it| it.role);
        let roles = Vec::from_iter(pools.filter(|it| role.is_none_or(|role| role == *it)));
        let owned =
            owned_setting(patch, &spec.name, &roles).or_else(|| needed_by_cilium(patch, spec));
        if let Some((what, fix)) = owned.filter(|_| !listed.is_in(recorded)) {
            report.error(place.problem(what, fix).provisional_if(true));
        }
        let has_run_so = listed.is_in(recorded.filter(|was| versions(was) == versions(spec)));
        if let Some((what, fix)) = misfit_image(patch, spec).filter(|_| !has_run_so) {
            report.error(place.problem(&what, fix).provisional_if(true));
        }
        if let Some((what, fix)) = node_mark(patch).filter(|_| roles.contains(&Role::Worker)) {
            report.warn(place.problem(&what, fix));
        }
    }
    // A cluster that has run without the key keeps the VIP on the card.
    if lacks_vip_link(spec) && !recorded.is_some_and(lacks_vip_link) {
        let what = "is missing, and the patches configure several links that could hold the VIP";
        let problem =
            (file.network.keys().vip_link).problem(what, "name one, as in `vipLink: bond0`");
        report.error(problem.provisional_if(true));
    }
}

fn lacks_vip_link(spec: &Spec) -> bool {
    let Endpoint::TalosVip {
        vip,
        vip_link: None,
        ..
    } = spec.network.endpoint
    else {
        return false;
    };
    let nodes = spec.nodes(&State::default());
    let control_planes = nodes.iter().filter(|it| it.pool.role == Role::ControlPlane);
    (control_planes.map(|it| spec.patches(it)))
        .any(|it| !it.raise(vip) && it.links_near(vip).len() > 1)
}

/// Without kube-proxy, Cilium has no other way to the API.
fn needed_by_cilium(patch: &Patches<'_>, spec: &Spec) -> Option<(&'static str, &'static str)> {
    const KUBE_PRISM: &str = "/machine/features/kubePrism/enabled";
    let cni = &spec.network.cni;
    let has_own_way = cni.helm.as_ref()?.values.contains_key("k8sServiceHost");
    let is_off =
        patch.removes(KUBE_PRISM) || patch.setting(KUBE_PRISM).is_some_and(|it| it == false);
    (cni.name == CniName::Cilium && is_off && !has_own_way).then_some((
        "turns KubePrism off, through which Cilium reaches the API",
        "remove that, or set `k8sServiceHost` and `k8sServicePort` in `network.cni.values`",
    ))
}

/// What the patch does to a value that butler has to choose, and what to do instead.
fn owned_setting(
    patch: &Patches<'_>,
    cluster: &str,
    roles: &[Role],
) -> Option<(&'static str, &'static str)> {
    let differs =
        |pointer, own: &[Value]| patch.setting(pointer).is_some_and(|it| !own.contains(&it));
    let is_on = |pointer| patch.setting(pointer).is_some_and(|it| it == true);
    let is_automatic = |it: &Value| it["auto"] == "stable";
    let other_type = patch.text("/machine/type").is_some_and(|it| {
        let is_control_plane = it == "controlplane";
        it == "init"
            || roles
                .iter()
                .any(|role| is_control_plane != (*role == Role::ControlPlane))
    });
    Some(
        if patch
            .text("/machine/network/hostname")
            .is_some_and(|it| !it.is_empty())
            || patch
                .documents(&["HostnameConfig"])
                .iter()
                .any(is_automatic)
        {
            ("sets the `hostname`", NODE_NAMES)
        } else if patch
            .setting("/machine/kubelet/extraArgs/hostname-override")
            .is_some()
        {
            ("renames the Node with `hostname-override`", NODE_NAMES)
        } else if is_on("/machine/kubelet/registerWithFQDN") {
            ("renames the Node with `registerWithFQDN`", NODE_NAMES)
        } else if is_on("/machine/kubelet/skipNodeRegistration") {
            (
                "sets `skipNodeRegistration`, and butler waits for each Node",
                "remove that; `pools[].taints` keeps Pods off a node",
            )
        } else if differs(CLUSTER_NAME, &[cluster.into()]) || patch.removes(CLUSTER_NAME) {
            (
                "changes `clusterName`, by which butler tells its nodes from another cluster's",
                "remove that; the file's `name` is the cluster's",
            )
        } else if other_type {
            (
                "changes the machine's `type`",
                "remove that; `pools[].role` sets it",
            )
        } else if differs("/cluster/controlPlane/localAPIServerPort", &[6443.into()])
            || differs(
                "/cluster/apiServer/extraArgs/secure-port",
                &[6443.into(), "6443".into()],
            )
        {
            (
                "moves the API server off port 6443, where butler reaches it",
                API_PORT,
            )
        } else if patch
            .documents(&["KubeletConfig", "KubeNodeConfig"])
            .iter()
            .any(|it| it["$patch"] == "delete")
        {
            (
                "deletes a document that has butler's settings for the kubelet",
                "to write `machine.kubelet` instead, set `talos.configVersion: 1.13`",
            )
        } else {
            return None;
        },
    )
}

/// The same limits as `kubernetes.version` has, and Kubernetes' own between its parts.
fn misfit_image(patch: &Patches<'_>, spec: &Spec) -> Option<(String, &'static str)> {
    let (talos, kubernetes) = (spec.talos.version, spec.kubernetes.version);
    KUBERNETES_IMAGES
        .into_iter()
        .find_map(|(component, pointer)| {
            let pinned = release_of(&patch.text(pointer)?)?;
            let api_server = (spec.all_patches().text(API_SERVER_IMAGE))
                .and_then(|it| release_of(&it))
                .unwrap_or(kubernetes);
            let lag = api_server.minor.checked_sub(pinned.minor);
            let why = if !talos_runs(talos, pinned) {
                format!("Talos {}.{} cannot run", talos.major, talos.minor)
            } else if component == "kubelet" && lag.is_none_or(|it| it > KUBELET_LAG) {
                format!("cannot work with an API server of {api_server}")
            } else {
                return None;
            };
            Some((
                format!("gives {component} the image of {pinned}, which {why}"),
                "remove the image; `kubernetes.version` sets every part's",
            ))
        })
}

/// A worker has only its kubelet's rights over its Node.
fn node_mark(patch: &Patches<'_>) -> Option<(String, &'static str)> {
    let keys = |pointer| {
        let maps = patch
            .settings(pointer)
            .into_iter()
            .filter_map(|it| it.as_object().cloned());
        maps.flatten()
            .filter(|(_, value)| value.is_string())
            .map(|(key, _)| key)
    };
    if let Some(label) = keys("/machine/nodeLabels").find(|it| is_reserved(it)) {
        let what =
            format!("has the label `{label}`, which Kubernetes does not let a worker give itself");
        return Some((what, "move it to the pool's `labels`"));
    }
    keys("/machine/nodeTaints").next().map(|taint| {
        let what =
            format!("has the taint `{taint}`, which Kubernetes does not let a worker change");
        (what, "move it to the pool's `taints`")
    })
}

fn is_reserved(label: &str) -> bool {
    let domain = label.split_once('/').map_or("", |(domain, _)| domain);
    let is_in = |parent: &str| {
        domain
            .strip_suffix(parent)
            .is_some_and(|it| it.is_empty() || it.ends_with('.'))
    };
    (is_in("kubernetes.io") || is_in("k8s.io"))
        && !(is_in("node.kubernetes.io")
            || is_in("kubelet.kubernetes.io")
            || KUBELET_LABELS.contains(&label))
}
