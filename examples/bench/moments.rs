//! What happened when, by the sandbox's own log.

use jiff::Timestamp;

use crate::lab::Lab;
use crate::meter::Span;

/// The stages of a run, each named for what ends it.
pub const STAGES: [&str; 10] = [
    "image on the hosts",
    "machines in maintenance mode",
    "first control plane configured",
    "Kubernetes API ready",
    "VIP up",
    "all nodes joined",
    "CNI rolled out",
    "Flux running",
    "revision applied",
    "exit",
];

/// When each of the [`STAGES`] ends, in seconds from the start of the run.
pub type Schedule = [f64; STAGES.len()];

struct Moment {
    /// In seconds from the start of the run.
    at: f64,
    name: String,
    subject: String,
}

pub struct Moments {
    all: Vec<Moment>,
    vip: String,
    took: f64,
}

impl Moments {
    pub fn read(lab: &Lab, run: Span) -> Self {
        let moment = |line: &str| {
            let field = |name: &str| line.split_once(&format!(" {name}=\""))?.1.split('"').next();
            let time: Timestamp = line.split(' ').next()?.parse().ok()?;
            Some(Moment {
                at: time.duration_since(run.began).as_secs_f64(),
                name: field("moment")?.into(),
                subject: field("subject")?.into(),
            })
        };
        let log = lab.read("state/.sandbox/sandbox.log");
        Self {
            all: log.lines().filter_map(moment).collect(),
            vip: lab.sandbox().clusters[0].vip.clone(),
            took: run.seconds(),
        }
    }

    /// In order, each with its subject.
    pub fn each<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (f64, &'a str)> {
        let named = self.all.iter().filter(move |it| it.name == name);
        named.map(|it| (it.at, it.subject.as_str()))
    }

    pub fn first(&self, name: &str, concerns: impl Fn(&str) -> bool) -> f64 {
        let found = self.each(name).find(|(_, subject)| concerns(subject));
        found.unwrap_or_else(|| panic!("the log lacks {name}")).0
    }

    pub fn last(&self, name: &str, concerns: impl Fn(&str) -> bool) -> f64 {
        let found = self.each(name).filter(|(_, it)| concerns(it)).last();
        found.unwrap_or_else(|| panic!("the log lacks {name}")).0
    }

    /// From one moment of a subject to another.
    pub fn between(&self, from: &str, to: &str, subject: &str) -> f64 {
        self.first(to, |it| it == subject) - self.first(from, |it| it == subject)
    }

    /// How long one of the hypervisor's tasks took, if there was any.
    pub fn task(&self, kind: &str, subject: &str) -> f64 {
        let [began, ended] = ["began", "ended"].map(|it| format!("{kind}-{it}"));
        match self.each(&began).any(|(_, it)| it == subject) {
            true => self.between(&began, &ended, subject),
            false => 0.0,
        }
    }

    pub fn api_ready(&self) -> f64 {
        (self.first("api-ready", any)).max(self.first("api-opened", any))
    }

    pub fn vip_up(&self) -> f64 {
        self.first("api-opened", |it| it == self.vip)
    }

    pub fn joined(&self) -> f64 {
        (self.last("node-created", any)).max(self.last("promoted", any))
    }

    pub fn networked(&self) -> f64 {
        (self.last("workload-ready", is_cni)).max(self.last("node-ready", any))
    }

    pub fn flux_running(&self) -> f64 {
        self.last("workload-ready", is_flux)
    }

    pub fn applied(&self) -> f64 {
        self.first("flux-reconciled", |it| it.contains("/kustomizations/"))
    }

    pub fn schedule(&self) -> Schedule {
        [
            self.last("download-ended", any),
            self.last("maintenance", any),
            self.first("services-started", is_control_plane),
            self.api_ready(),
            self.vip_up(),
            self.joined(),
            self.networked(),
            self.flux_running(),
            self.applied(),
            self.took,
        ]
    }
}

pub fn any(_: &str) -> bool {
    true
}

pub fn is_control_plane(machine: &str) -> bool {
    machine.starts_with("lab-cp-")
}

pub fn is_cni(workload: &str) -> bool {
    workload.contains("ovn")
}

pub fn is_flux(workload: &str) -> bool {
    workload.starts_with("flux-system/")
}
