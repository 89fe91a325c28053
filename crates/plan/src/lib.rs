//! What differs between the spec and the state, and in which order to settle it. Pure.

mod backward;
mod edits;
mod forward;
pub mod repair;
mod seating;
mod upkeep;

pub use backward::{Action, Effect, Rollback, addon_waves};
pub use edits::{Refusal, Remedy, refusals, repointing};
pub use forward::{Cast, predecessors, share_a_wave, waves};
pub use seating::{Arrival, seat};
pub use upkeep::{
    Move, Scope, cast, is_rolling, lacks_config, lacks_kubernetes, lags_kube_proxy,
    newcomer_leads_upgrade, next_move, postponed,
};
