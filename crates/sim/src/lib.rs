//! Deterministic simulation: the production engine and steps, over in-memory ports and paused time.
//!
//! The [`world`] is the datacenter and the disk, and the only thing that survives a crash. Every
//! call reaches it through one [`gate`], which is where crashes and faults are injected, so a new
//! step is covered as soon as it makes a call.

mod contract;
mod editions;
mod erasure_tests;
mod gate;
mod git_tests;
mod harness;
mod health_tests;
mod platform;
mod ports;
mod released;
mod rollout;
mod scenario;
mod service_tests;
mod tests;
mod world;
