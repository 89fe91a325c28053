//! The size of a cluster, and how slow its machines are.

use std::fmt;

use serde_json::json;

use crate::lab::{Lab, cluster};
use butler_spec::BootFrom;

pub const CONTROL_PLANES: u32 = 3;

/// How many machines a file with `provider: sandbox` has created at once.
pub const CONCURRENCY: usize = 6;

#[derive(Clone, Copy)]
pub struct Setting {
    pub nodes: u32,
    pub from: BootFrom,
    /// These three are in seconds.
    pub create: u32,
    pub boot: u32,
    pub install: u32,
    /// In percent.
    pub jitter: u32,
}

impl Setting {
    /// A lab whose sandbox is running at this pace, as a datacenter is before anybody comes.
    pub fn lab(self, seed: u32) -> Lab {
        let Self {
            create,
            boot,
            install,
            jitter,
            ..
        } = self;
        let provider = format!(
            "provider: {{sandbox: {{delays: {{create: {create}s, boot: {boot}s, \
             install: {install}s, jitter: {jitter}, seed: {seed}}}}}}}"
        );
        let talos = format!("talos: {{boot: {}}}\n", json!(self.from));
        let file = cluster(CONTROL_PLANES, self.workers()) + &talos;
        let lab = Lab::new(&file.replace("provider: sandbox", &provider));
        lab.butler("plan").ok();
        lab
    }

    pub fn workers(self) -> u32 {
        self.nodes - CONTROL_PLANES
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{CONTROL_PLANES} + {} nodes from {}, ",
            self.workers(),
            self.from
        )?;
        match self.jitter {
            0 => f.write_str("even"),
            jitter => write!(f, "jitter {jitter}%"),
        }
    }
}
