//! Deterministic simulation: the production engine and steps, over in-memory ports and paused time.
//!
//! The [`world`] is the datacenter and the disk, and the only thing that survives a crash. Every
//! call reaches it through one [`wire`], which is where crashes and faults are injected, so a new
//! step is covered as soon as it makes a call.

#![allow(clippy::panic, clippy::unwrap_used, reason = "only tests run it")]

mod commands;
pub mod harness;
pub mod ports;
#[cfg(test)]
mod tests;
pub mod wire;
pub mod world;
