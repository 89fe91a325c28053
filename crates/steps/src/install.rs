//! Talos accepts its first config before it installs. If the install fails, all that shows from
//! outside is a node that falls silent and then is in maintenance mode again.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::{Result, StepError};
use butler_model::NodeName;
use butler_ports::NodeStatus;

/// A power cut looks the same, so one failure is not enough to stop for.
const ATTEMPTS: u32 = 2;

/// The installs that this run has begun, and has not seen succeed.
#[derive(Default)]
pub struct Installs(RefCell<BTreeMap<NodeName, Install>>);

#[derive(Default)]
struct Install {
    stage: Stage,
    failures: u32,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Idle,
    Accepted,
    Silent,
}

impl Installs {
    pub fn begin(&self, node: &NodeName) {
        self.0.borrow_mut().entry(node.clone()).or_default().stage = Stage::Accepted;
    }

    /// Notes how the node answers now, and says whether an install has failed on it.
    pub fn follow(&self, node: &NodeName, status: &NodeStatus) -> Result<bool> {
        let mut installs = self.0.borrow_mut();
        let Some(install) = installs.get_mut(node) else {
            return Ok(false);
        };
        match (install.stage, status) {
            (Stage::Accepted, NodeStatus::Silent) => install.stage = Stage::Silent,
            (Stage::Silent, NodeStatus::Maintenance { .. }) => {
                (install.stage, install.failures) = (Stage::Idle, install.failures + 1);
            }
            (_, NodeStatus::Ours { .. }) => *install = Install::default(),
            _ => {}
        }
        if install.failures >= ATTEMPTS {
            return Err(StepError::refused(
                format!(
                    "the install fails: it took its config {ATTEMPTS} times, and came back in \
                     maintenance mode each time"
                ),
                "the machine's console says why. Check that it can pull the installer image, and \
                 that the install disk is right. Then run the same command again",
            ));
        }
        Ok(install.failures > 0)
    }
}
