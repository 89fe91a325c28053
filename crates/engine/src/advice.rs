//! What `plan` and `status` say about defaults that harm a cluster, and that `up` leaves alone.

use butler_manifests::{edition, node_addresses};
use butler_model::State;
use butler_model::some_of;
use butler_spec::Spec;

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
        let (risk, hint) = node_addresses::SERVICE_RANGES_ADVICE;
        advice.push(format!("{risk}; {hint}"));
    }
    advice
}
