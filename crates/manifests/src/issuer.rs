//! Talos has the API server issue service account tokens by and for the endpoint's URL. If that
//! followed a new load balancer, every running Pod's token would be rejected. So it stays behind.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use butler_model::{ConfigIntent, Role, State, kind};
use butler_spec::Spec;
use butler_talos_config::pointer::ENDPOINT;

pub const FLAG: &str = "/cluster/apiServer/extraArgs/service-account-issuer";

/// The endpoint that tokens name, if that is no longer the cluster's.
pub fn former_endpoint(spec: &Spec, state: &State) -> Option<Ipv4Addr> {
    let current = state.load_balancer()?;
    if patched_endpoint(spec).is_some() {
        return None;
    }
    let given = |role| {
        let machines = state.machines().filter(move |it| it.claim.role == role);
        machines.filter_map(|it| state.intent::<kind::Config>(Some(&it.claim.node)))
    };
    // The workers remember it while a restore replaces every control plane.
    let all = || given(Role::ControlPlane).chain(given(Role::Worker));
    let is_current = |it: &ConfigIntent| it.endpoint == Some(current);
    let issuer = match all().find_map(|it| it.issuer) {
        None if given(Role::ControlPlane).any(is_current) => None,
        None => all().find_map(|it| it.endpoint),
        recorded => recorded,
    };
    issuer.filter(|it| *it != current)
}

/// The endpoint that a patch gives the control planes in place of butler's.
pub fn patched_endpoint(spec: &Spec) -> Option<Value> {
    of_control_planes(spec, ENDPOINT)
}

pub fn is_patched(spec: &Spec) -> bool {
    of_control_planes(spec, FLAG).is_some()
}

/// `former` is from [`former_endpoint`]. In Talos 1.14's layout the issuer is a setting of its own,
/// and would not follow a patched endpoint as it does in the others.
pub fn settings(spec: &Spec, former: Option<Ipv4Addr>) -> Option<Value> {
    let url = match former {
        Some(endpoint) => json!(format!("https://{endpoint}:6443")),
        None if spec.talos.is_split() => patched_endpoint(spec)?,
        None => return None,
    };
    let flags = json!({"service-account-issuer": url, "api-audiences": url});
    Some(json!({"cluster": {"apiServer": {"extraArgs": flags}}}))
}

/// The endpoint in a URL that [`settings`] wrote.
pub fn parse(url: &str) -> Option<Ipv4Addr> {
    let host = url.strip_prefix("https://")?.strip_suffix(":6443")?;
    host.parse().ok()
}

fn of_control_planes(spec: &Spec, pointer: &str) -> Option<Value> {
    let mut nodes = spec
        .samples()
        .filter(|it| it.pool.role == Role::ControlPlane);
    nodes.find_map(|node| spec.patches(&node).setting(pointer))
}
