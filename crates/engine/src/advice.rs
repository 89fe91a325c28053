//! What `plan` and `status` say about defaults that harm a cluster, and that `up` leaves alone.

use butler_manifests::{edition, node_addresses};
use butler_model::State;
use butler_spec::Spec;
use butler_steps::some_of;

pub(super) const SERVICE_RANGES_RISK: &str =
    "a control plane on DHCP can take the address of a LoadBalancer Service for its own";
pub(super) const SERVICE_RANGES_HINT: &str =
    "list the Services' addresses in `network.kubeVip.serviceRanges`";

pub fn advice(spec: &Spec, state: &State) -> Vec<String> {
    let harms = edition::harms(spec, state).into_iter();
    let mut advice = Vec::from_iter(harms.map(|(harm, nodes)| {
        format!(
            "on {}, {}; `butler up --upgrade` applies butler's newer defaults",
            some_of(nodes),
            harm.describe()
        )
    }));
    if node_addresses::needs_service_ranges(spec, state) {
        advice.push(format!("{SERVICE_RANGES_RISK}; {SERVICE_RANGES_HINT}"));
    }
    advice
}
