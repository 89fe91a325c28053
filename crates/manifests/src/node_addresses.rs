//! Which of a machine's addresses are the node's own. Talos registers the kubelet with the lowest
//! address that these rules match, and has etcd advertise every one.

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use butler_model::{Edition, Role, State, kind};
use butler_spec::{CniName, KubeVip, Node, Pool, Spec};
use butler_talos_config::put;

/// The risk where [`needs_service_ranges`], and what to do about it.
pub const SERVICE_RANGES_ADVICE: (&str, &str) = (
    "a control plane on DHCP can take the address of a LoadBalancer Service for its own",
    "list the Services' addresses in `network.kubeVip.serviceRanges`",
);

const KUBELET: &str = "/machine/kubelet/nodeIP/validSubnets";
const ETCD: &str = "/cluster/etcd/advertisedSubnets";

/// butler's rules, as settings for before the user's patches and for after them.
///
/// Talos appends each patch's rules to the last one's, and a rule can exclude only what an earlier
/// one has included. So where a patch includes a subnet, butler adds its exclusions and no more.
pub fn settings(spec: &Spec, state: &State, node: &Node<'_>, edition: Edition) -> [Value; 2] {
    let (rules, patches) = (rules(spec, state, node, edition), spec.patches(node));
    let is_exclusion = |rule: &str| rule.starts_with('!');
    let exclusions = Vec::from_iter(rules.iter().filter(|it| is_exclusion(it)));
    let [mut before, mut after] = [json!({}), json!({})];
    let etcd = (node.pool.role == Role::ControlPlane).then_some(ETCD);
    for pointer in [KUBELET].into_iter().chain(etcd) {
        let theirs = patches.items(pointer);
        let includes = theirs
            .iter()
            .filter_map(Value::as_str)
            .any(|it| !is_exclusion(it));
        let yields = edition >= Edition::THIRD && includes;
        if !yields || patches.operate_on(pointer) {
            put(&mut before, pointer, json!(rules));
        }
        if yields && !exclusions.is_empty() {
            put(&mut after, pointer, json!(exclusions));
        }
    }
    [before, after]
}

/// They name no address that DHCP gave, so a new lease changes no config.
fn rules(spec: &Spec, state: &State, node: &Node<'_>, edition: Edition) -> Vec<String> {
    let network = &spec.network;
    let narrows = edition >= Edition::SECOND && !is_patched(spec, node);
    if let Some(address) = node.address.filter(|_| narrows) {
        return vec![Ipv4Net::from(address).to_string()];
    }
    let listed =
        (node.allocation).and_then(|allocation| Some(allocation.host.static_address()?.trunc()));
    let seen = state.evidence::<kind::Address>(Some(&node.name));
    let leased = seen.and_then(|it| it.subnet).filter(|_| narrows);
    let subnet = listed.or(network.subnet).or(leased).unwrap_or_default();

    let vip = network.endpoint.vip().map(Ipv4Net::from);
    let join = (network.cni.name == CniName::KubeOvn).then_some(network.join_cidr);
    let services = kube_vip_on(spec, node.pool).map_or(&[][..], |it| &it.service_ranges);
    let excluded = vip.iter().chain(&join).chain(services);
    [subnet.to_string()]
        .into_iter()
        .chain(excluded.map(|it| format!("!{it}")))
        .collect()
}

/// Whether the newest edition allows the node its static address and no other.
pub fn is_pinned(spec: &Spec, node: &Node<'_>) -> bool {
    node.address.is_some() && !is_patched(spec, node)
}

/// Whether kube-vip raises addresses on the pool's nodes that no rule can exclude.
pub fn shares_link_with_services(spec: &Spec, pool: &Pool) -> bool {
    kube_vip_on(spec, pool).is_some_and(|it| it.services && it.service_ranges.is_empty())
}

/// Whether only `serviceRanges` could tell a control plane's address from a Service's.
pub fn needs_service_ranges(spec: &Spec, state: &State) -> bool {
    let is_exposed =
        |node: &Node<'_>| shares_link_with_services(spec, node.pool) && !is_pinned(spec, node);
    spec.nodes(state).iter().any(is_exposed)
}

fn kube_vip_on<'a>(spec: &'a Spec, pool: &Pool) -> Option<&'a KubeVip> {
    (spec.network.endpoint.kube_vip()).filter(|_| pool.role == Role::ControlPlane)
}

/// A patch may exclude all that narrower rules would leave.
fn is_patched(spec: &Spec, node: &Node<'_>) -> bool {
    let patches = spec.patches(node);
    [KUBELET, ETCD]
        .iter()
        .any(|it| patches.setting(it).is_some())
}
