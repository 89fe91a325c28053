//! A stand-in datacenter on loopback, for trying butler and for testing it on the wire.
//!
//! A [`Handle`] commands a [`Daemon`] from another process. Inside the daemon, `fleet` holds the
//! machines and their rules, `proxmox` and `talos` are the APIs over them, `factory` says what
//! their images hold, and `wiring` opens ports and starts `kubernetes` as the machines' state
//! demands.

mod addresses;
mod control;
mod daemon;
mod datacenter;
mod factory;
mod fault;
mod fleet;
mod folder;
mod git;
mod handle;
mod https;
mod kubernetes;
mod moment;
mod pki;
mod programs;
mod proxmox;
mod report;
mod standalone;
mod talos;
#[cfg(test)]
mod tests;
mod wiring;

pub use daemon::Daemon;
pub use fault::Fault;
pub use handle::{Error, Handle};
pub use programs::Programs;
pub use report::{Inspection, MachineReport};
pub use standalone::MachineCommand;
