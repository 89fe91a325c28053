//! Runs steps: intent, act, confirm. It owns all waiting, retrying and recovery.
//!
//! An [`Engine`] can only look. Starting it gives a [`Run`], which holds the journal and is the
//! only thing that can change a cluster.

mod advice;
mod certificates;
mod discovery;
mod driver;
mod error;
mod health;
mod import;
mod pending;
mod preflight;
mod prepare;
mod preview;
mod preview_roll;
mod progress;
mod recorded;
mod removal;
mod repair;
mod restore;
mod retry;
mod roll;
mod rollback;
mod run;
mod snapshot;
mod survey;
mod task;
mod up;
mod waiting;
mod watch;

use std::cell::RefCell;
use std::rc::Rc;

pub use advice::advice;
pub use error::Error;
pub use health::{CniHealth, EtcdHealth, Examiner, FluxHealth, Health, NodeHealth};
pub use preflight::{Outcome, Verdict};
pub use preview::{Change, Effect, Preview};
pub use progress::{Activity, Progress};
pub use repair::Diagnosis;
pub use run::Run;
pub use snapshot::SnapshotPolicy;
pub use survey::Survey;
pub use up::{Cluster, Halt};

use butler_model::{Identity, Phase, State};
use butler_ports::Ports;
use butler_spec::Spec;
use butler_steps::Context;

type Result<T, E = Error> = std::result::Result<T, E>;

pub struct Engine {
    cx: Context,
    state: Rc<RefCell<State>>,
    observer: Box<dyn Fn(Progress<'_>)>,
}

impl Engine {
    pub fn new(
        ports: Ports,
        spec: Spec,
        state: State,
        observer: impl Fn(Progress<'_>) + 'static,
    ) -> Self {
        let identity = state.identity().cloned().unwrap_or_else(|| Identity {
            name: spec.name.clone(),
            id: ports.entropy.uuid(),
        });
        let state = Rc::new(RefCell::new(state));
        Self {
            cx: Context::new(ports, spec, identity, (&state).into()),
            state,
            observer: Box::new(observer),
        }
    }

    pub fn cluster_name(&self) -> &str {
        &self.cx.identity.name
    }

    pub fn last_phase(&self) -> Phase {
        self.cx.spec.last_phase()
    }

    fn show(&self, progress: Progress<'_>) {
        (self.observer)(progress);
    }
}
