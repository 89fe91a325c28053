//! The address of the Kubernetes API, which the file or else the journal knows.

use std::net::Ipv4Addr;

use butler_model::{ApiHost, State};
use butler_spec::{Endpoint, Spec};

/// From a documentation range.
const STAND_IN: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);

pub fn host(spec: &Spec, state: &State) -> Option<ApiHost> {
    match &spec.network.endpoint {
        Endpoint::KubeVip { vip, .. } | Endpoint::TalosVip { vip, .. } => Some((*vip).into()),
        Endpoint::LoadBalancer { .. } => state.load_balancer().map(Into::into),
        Endpoint::External { endpoint } => Some(endpoint.clone()),
    }
}

/// For what is only checked or shown: a load balancer that does not exist yet has a stand-in.
pub fn expected(spec: &Spec, state: &State) -> ApiHost {
    host(spec, state).unwrap_or(STAND_IN.into())
}
