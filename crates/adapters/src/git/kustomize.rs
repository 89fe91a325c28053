//! Builds a folder of the repository with the kustomize inside real kubectl.

use std::path::Path;
use std::time::Duration;

use crate::child::{Run, Workspace};
use crate::file_error;
use butler_model::Quoted;
use butler_os::kustomize::{bring_in_reach, was_out_of_reach};
use butler_ports::{PortError, Result};

const DEADLINE: Duration = Duration::from_secs(120);

/// kustomize's own restriction stays on, under which a kustomization reads no file outside its
/// folder. Without it, whoever can push could have butler put this computer's files in the cluster.
pub async fn build(kubectl: &Path, tree: &Workspace, folder: &str) -> Result<String> {
    let run = || {
        Run::new(kubectl, DEADLINE)
            .within(tree)
            .env("KUBECONFIG", "/dev/null")
            .env("KUBERC", "off")
            .env("GIT_TERMINAL_PROMPT", "0")
            .args(["kustomize", &format!("./{folder}")])
    };
    let mut built = run().output().await?.text();
    if built.as_ref().is_err_and(|it| was_out_of_reach(it)) {
        bring_in_reach(tree.path()).map_err(file_error("copy files in", tree.path()))?;
        built = run().output().await?.text();
    }
    built.map_err(|complaint| {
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
