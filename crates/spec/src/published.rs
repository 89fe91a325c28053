//! The releases that upstream has published, which may be newer than butler's table.

use serde::{Deserialize, Serialize};

use super::Version;

/// Either list is empty if upstream was not asked, or did not answer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Published {
    pub talos: Vec<Version>,
    pub kubernetes: Vec<Version>,
}

impl Published {
    pub fn is_empty(&self) -> bool {
        self.talos.is_empty() && self.kubernetes.is_empty()
    }
}
