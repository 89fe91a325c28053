//! butler takes one YAML file to a running Talos Linux Kubernetes cluster under Flux, and picks up
//! where it left off after any failure.
//!
//! Its interface is the `butler` command. This library offers that command's [`main`], and the
//! [`typestate`] that it is built around.

mod adapters;
mod archive;
mod cli;
mod engine;
mod journal;
mod manifests;
mod model;
mod os;
mod plan;
mod ports;
mod remote;
mod sandbox;
#[cfg(test)]
mod sim;
mod spec;
mod steps;
mod talos_api;

pub use cli::main;

/// The phases of a cluster as types, with one transition from each to the next.
pub mod typestate {
    pub use crate::engine::{Halt, Run};
    pub use crate::model::{
        Bootstrapped, Cluster, Empty, GitOps, Healthy, Networked, Provisioned, TalosConfigured,
    };
}
