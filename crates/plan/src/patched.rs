//! A patch that changes a fixed setting gets the refusal that butler's key for it would get.

use serde_json::Value;

use super::edits::{Refusal, Remedy, changed, kubernetes_leap};
use butler_manifests::{encryption, install_disk, issuer, release_of};
use butler_model::{State, StepKind, kind};
use butler_spec::{Node, Spec};
use butler_talos_config::pointer::{KUBERNETES_IMAGES, POD_SUBNETS, SERVICE_SUBNETS};

/// A node and its spec: as recorded, and as in the file.
type Edit<'a> = [(&'a Spec, &'a Node<'a>); 2];

pub fn refusals(recorded: &Spec, spec: &Spec, state: &State) -> Vec<Refusal> {
    let mut refusals = Vec::from_iter(moved_issuer(recorded, spec, state));
    if state.live_of(StepKind::Etcd).next().is_some() {
        refusals.extend(cluster_network([recorded, spec]));
    }
    let mut configured = spec.node_diff(state).kept;
    configured.retain(|it| state.live(&StepKind::Config.of(&it.name)).is_some());
    let listed_disk = |it: &Node<'_>| it.allocation.and_then(|it| it.host.disk.clone());
    configured.dedup_by(|a, b| a.is_like(b) && listed_disk(a) == listed_disk(b));
    for node in &configured {
        let Some(was) = state
            .machine(&node.name)
            .and_then(|it| recorded.node_of(it))
        else {
            continue;
        };
        // A machine's own disk has a refusal of its own.
        let was = Node {
            allocation: node.allocation,
            ..was
        };
        let edit = [(recorded, &was), (spec, node)];
        refusals.extend(moved_disk(edit));
        refusals.extend(lost_disk_key(edit));
        refusals.extend(pinned_leap(edit, node, state).filter(|_| state.in_service()));
    }
    refusals
}

/// A patched range counts as the key already, except in a cluster that was built with two.
fn cluster_network(specs: [&Spec; 2]) -> impl Iterator<Item = Refusal> {
    let [was, now] = specs.map(|spec| {
        let (patches, network) = (spec.all_patches(), &spec.network);
        [
            patches
                .subnet(POD_SUBNETS)
                .unwrap_or(network.pod_cidr)
                .to_string(),
            patches
                .subnet(SERVICE_SUBNETS)
                .unwrap_or(network.service_cidr)
                .to_string(),
            spec.dns_domain(),
        ]
    });
    let fields = [
        "network.podCidr",
        "network.serviceCidr",
        "cluster.network.dnsDomain",
    ];
    (fields.into_iter().zip(was).zip(now))
        .filter_map(|((field, was), now)| changed(field, [was, now], StepKind::Etcd))
}

/// Running Pods hold tokens that name the endpoint, and the API server would reject them.
fn moved_issuer(recorded: &Spec, spec: &Spec, state: &State) -> Option<Refusal> {
    let has_moved = issuer::patched_endpoint(recorded) != issuer::patched_endpoint(spec);
    (has_moved && state.in_service() && !issuer::is_patched(spec)).then(|| Refusal {
        field: "cluster.controlPlane.endpoint".to_owned(),
        change: "is changed by a patch, and every Pod's token names the old one".to_owned(),
        remedy: Remedy::Instead(match spec.talos.is_split() {
            true => {
                "also set `issuer.issuerURL` in KubeServiceAccountConfig to the URL that the \
                 endpoint has had"
            }
            false => {
                "also set `service-account-issuer` and `api-audiences` in \
                 `cluster.apiServer.extraArgs` to the URL that the endpoint has had"
            }
        }),
    })
}

fn moved_disk(edit: Edit<'_>) -> Option<Refusal> {
    let disks = edit.map(|(spec, node)| {
        install_disk::patched(spec, node).unwrap_or_else(|| spec.install_disk(node).into())
    });
    // Each layout has its own way to write a selector.
    let [was, now] = edit.map(|(spec, _)| spec.talos.is_split());
    let is_comparable = was == now || disks.iter().all(Value::is_string);
    let texts = disks.map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
    changed("talos.installDisk", texts, StepKind::Config).filter(|_| is_comparable)
}

/// Talos encrypts a volume only as it makes it, and changes its keys only with one that it has.
fn lost_disk_key(edit: Edit<'_>) -> Option<Refusal> {
    encryption::VOLUMES.into_iter().find_map(|volume| {
        let [had, has] = edit.map(|(spec, node)| encryption::keys(spec, node, volume));
        if had == has || had.iter().any(|it| has.contains(it)) {
            return None;
        }
        let [was, mut now] = [&had, &has].map(|it| encryption::describe(it));
        if was == now {
            now += ", with another key";
        }
        changed("talos.diskEncryption", [was, now], StepKind::Config)
    })
}

/// An image that a patch pins, or stops pinning, moves as far as `kubernetes.version` may.
fn pinned_leap(edit: Edit<'_>, node: &Node<'_>, state: &State) -> Option<Refusal> {
    let given = state.intent::<kind::Config>(Some(&node.name))?.releases?;
    let wanted = edit[1].0.kubernetes.version;
    KUBERNETES_IMAGES.into_iter().find_map(|(_, pointer)| {
        let [was, now] = edit.map(|(spec, node)| release_of(&spec.patches(node).text(pointer)?));
        kubernetes_leap(was.unwrap_or(given.kubelet), now.unwrap_or(wanted)).filter(|_| was != now)
    })
}
