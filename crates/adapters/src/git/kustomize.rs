//! Builds a folder of the repository with the kustomize inside real kubectl.

use std::path::Path;
use std::time::Duration;

use crate::child::{Run, Workspace};
use butler_model::Quoted;
use butler_ports::{PortError, Result};

const DEADLINE: Duration = Duration::from_secs(120);

/// kustomize's own restriction stays on, under which a kustomization reads no file outside its
/// folder. Without it, whoever can push could have butler put this computer's files in the cluster.
pub async fn build(kubectl: &Path, tree: &Workspace, folder: &str) -> Result<String> {
    let run = Run::new(kubectl, DEADLINE)
        .within(tree)
        .env("KUBECONFIG", "/dev/null")
        .env("KUBERC", "off")
        .env("GIT_TERMINAL_PROMPT", "0")
        .args(["kustomize", &format!("./{folder}")]);
    run.output().await?.text().map_err(|complaint| {
        let complaint = complaint.replace(&format!("{}/", tree.path().display()), "");
        PortError::refused(
            format!(
                "kustomize cannot build {folder} in the repository: {}",
                Quoted(complaint)
            ),
            "mend it until `kubectl kustomize` accepts that folder",
        )
    })
}
