//! What differs between the spec and the state, and in which order to settle it. Pure.

mod backward;
mod edits;
mod forward;
mod pools;
pub mod repair;
mod rollout;

pub use backward::{Action, Effect, Rollback, addon_waves};
pub use edits::{Refusal, Remedy, refusals, repointing};
pub use forward::{TargetNodes, predecessors, share_a_wave, waves};
pub use pools::{DiscoveredMachine, assign_pools};
pub use rollout::{
    Move, Scope, cast, is_rolling, lacks_config, lacks_kubernetes, lags_kube_proxy,
    newcomer_leads_upgrade, next_move, postponed,
};
