//! What a node's kubelet is and runs, which follows the node's config with a delay.

use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::boot::Revision;
use super::{Config, kubelet_settings};
use crate::kubernetes::{Heartbeat, Registered, StaticPod};
use butler_model::Role;
use butler_talos_api::control_plane::{ApiServerConfig, ControllerManagerConfig, SchedulerConfig};
use butler_talos_api::cosi::Singleton;

/// How long the old programs keep running under a new config.
const NOTICE: Duration = Duration::from_millis(300);
/// How long it then takes to start the new ones.
pub(super) const RESTART: Duration = Duration::from_millis(300);
/// How long after a boot's first kubelet has begun to report, it gets round to its static Pods.
const STATIC_PODS: Duration = Duration::from_secs(1);
/// How long a Node stays Ready without its kubelet.
const GRACE: Duration = Duration::from_secs(3);

/// Each component's name, and its key in the config.
const COMPONENTS: [(&str, &str); 3] = [
    (ApiServerConfig::ID, "apiServer"),
    (ControllerManagerConfig::ID, "controllerManager"),
    (SchedulerConfig::ID, "scheduler"),
];

#[derive(Clone, PartialEq)]
pub struct Component {
    pub pod: StaticPod,
    pub enabled: bool,
    settings: Value,
}

/// What one config asks for.
#[derive(Clone, Default, PartialEq)]
pub struct Lineup {
    /// `machine.kubelet`, as last Talos could make sense of it.
    pub settings: Option<Value>,
    pub kubelet_version: String,
    /// Empty on a worker.
    pub components: Vec<Component>,
}

pub struct Kubelet {
    pub wanted: Lineup,
    pub registered: Registered,
    pub spec_revision: Revision,
    pub static_pods_changed: Instant,
    /// Oldest first. The last may still be to come.
    starts: Vec<Start>,
    /// What ran when the config last changed, and when that was.
    outgoing: Option<(Instant, Lineup)>,
}

/// One start of the service.
pub struct Start {
    pub at: Instant,
    /// The flag on which it exits, each time that it is run.
    pub unknown_flag: Option<String>,
}

impl Kubelet {
    pub fn new(config: Option<&Config>) -> Self {
        let mut kubelet = Self {
            wanted: config.map_or_else(Lineup::default, |it| Lineup::default().after(it)),
            registered: Registered::default(),
            spec_revision: Revision::first(),
            static_pods_changed: Instant::now(),
            starts: Vec::new(),
            outgoing: None,
        };
        kubelet.restart();
        kubelet
    }

    pub fn restart(&mut self) {
        self.restart_at(Instant::now());
    }

    fn restart_at(&mut self, at: Instant) {
        let Some(settings) = &self.wanted.settings else {
            return;
        };
        let unknown_flag = kubelet_settings::unknown_flag(settings).map(str::to_owned);
        self.starts.push(Start { at, unknown_flag });
        self.registered = Registered::default();
    }

    pub fn reconfigure(&mut self, config: &Config) {
        let (wanted, now) = (self.wanted.after(config), Instant::now());
        if wanted == self.wanted {
            return;
        }
        self.outgoing = Some((now, self.running().clone()));
        let before = std::mem::replace(&mut self.wanted, wanted);
        if self.wanted.components != before.components {
            self.static_pods_changed = now;
        }
        if self.wanted.settings != before.settings {
            self.spec_revision = self.spec_revision.next();
            self.restart_at(now + NOTICE);
        }
    }

    /// The latest start, unless there are no settings to start it with.
    pub fn start(&self) -> Option<&Start> {
        self.starts.iter().rfind(|it| it.at <= Instant::now())
    }

    pub fn has_run(&self) -> bool {
        self.has_run_for(Duration::ZERO)
    }

    pub fn has_read_static_pods(&self) -> bool {
        self.has_run_for(STATIC_PODS)
    }

    fn has_run_for(&self, time: Duration) -> bool {
        (self.starts.iter())
            .any(|it| it.unknown_flag.is_none() && it.at.elapsed() >= RESTART + time)
    }

    /// `configured` is when the node last took a config.
    pub fn heartbeat(&self, configured: Instant) -> Heartbeat {
        match self.start() {
            Some(start) if start.unknown_flag.is_some() && start.at.elapsed() >= GRACE => {
                Heartbeat::Missed
            }
            Some(start) if start.unknown_flag.is_none() && start.at.elapsed() >= RESTART => {
                let since = start.at.max(configured);
                Heartbeat::Beating { since }
            }
            _ => Heartbeat::Stopped,
        }
    }

    /// What it reports to Kubernetes.
    pub fn running(&self) -> &Lineup {
        match &self.outgoing {
            Some((since, lineup)) if since.elapsed() < NOTICE + RESTART => lineup,
            _ => &self.wanted,
        }
    }

    /// The old one has stopped, and the new one does not answer yet.
    pub fn is_replacing_api_server(&self) -> bool {
        let [old, new] = [self.running(), &self.wanted].map(|it| it.component(ApiServerConfig::ID));
        old != new && (self.outgoing.as_ref()).is_some_and(|(since, _)| since.elapsed() >= NOTICE)
    }
}

impl Lineup {
    pub fn component(&self, name: &str) -> Option<&Component> {
        self.components.iter().find(|it| it.pod.component == name)
    }

    pub fn static_pods(&self) -> impl Iterator<Item = StaticPod> {
        let enabled = self.components.iter().filter(|it| it.enabled);
        enabled.map(|it| it.pod.clone())
    }

    /// A component's revision rises when its own part of the config changes.
    fn after(&self, config: &Config) -> Self {
        let component = |&(name, key): &(&'static str, &str)| {
            let settings = config.main["cluster"][key].clone();
            let enabled = config.main["machine"]["controlPlane"][key]["disabled"] != true;
            let revision = self.component(name).map_or(1, |before| {
                let has_changed = before.settings != settings || before.enabled != enabled;
                before.pod.revision + u64::from(has_changed)
            });
            let image = config.image(
                &format!("/cluster/{key}"),
                &format!("registry.k8s.io/{name}"),
            );
            let pod = StaticPod {
                component: name,
                image,
                revision,
            };
            Component {
                pod,
                enabled,
                settings,
            }
        };
        let kubelet = config.image("/machine/kubelet", "ghcr.io/siderolabs/kubelet");
        let tag = kubelet
            .split('@')
            .next()
            .and_then(|it| it.rsplit(':').next());
        let settings = &config.main["machine"]["kubelet"];
        let components = match config.role {
            Role::ControlPlane => COMPONENTS.iter().map(component).collect(),
            Role::Worker => Vec::new(),
        };
        if !kubelet_settings::is_decodable(settings) {
            return Self {
                components,
                ..self.clone()
            };
        }
        Self {
            settings: Some(settings.clone()),
            // A suffix such as `-fat` names a build of the image, not of the kubelet.
            kubelet_version: tag
                .and_then(|it| it.split('-').next())
                .unwrap_or_default()
                .to_owned(),
            components,
        }
    }
}
