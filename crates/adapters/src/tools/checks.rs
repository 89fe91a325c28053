//! Whether the programs that the work needs are there, or can be installed.

use async_trait::async_trait;
use futures::future::join_all;

use super::{Tool, Toolbox};
use butler_ports::{Check, Checker, Finding, PortError, Result, Work};

#[async_trait]
impl Checker for Toolbox {
    async fn check(&self, check: Check, work: &Work) -> Result<Option<Finding>> {
        if check != Check::Tools {
            return Ok(None);
        }
        let needed = [
            (Tool::Talosctl, work.talos.is_some()),
            (Tool::Helm, work.release.is_some()),
            (Tool::Flux, work.flux),
            (Tool::Git, work.flux),
        ];
        let find = |tool| async move {
            match (tool, work.talos) {
                (Tool::Talosctl, Some(talos)) => self.talosctl_for(talos).await,
                _ => self.program(tool).await,
            }
            .map(|_| tool.name())
        };
        let needed = needed.into_iter().filter(|(_, is_needed)| *is_needed);
        let (mut found, mut causes, mut hints) = (Vec::new(), Vec::new(), Vec::new());
        for outcome in join_all(needed.map(|(tool, _)| find(tool))).await {
            match outcome {
                Ok(name) => found.push(name),
                Err(PortError::Refused { cause, hint }) => {
                    causes.push(cause);
                    hints.push(hint);
                }
                Err(passing) => return Err(passing),
            }
        }
        if !causes.is_empty() {
            return Err(PortError::refused(causes.join("; "), hints.join("; ")));
        }
        Ok(Some(Finding::Fine(format!("found {}", found.join(", ")))))
    }
}
