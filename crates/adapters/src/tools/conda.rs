//! Installing from conda-forge.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Tool;
use super::catalog::Package;
use crate::child::{Run, Workspace};
use crate::file_error;
use butler_ports::{PortError, Result};

/// The fastest first.
pub const CLIENTS: [&str; 3] = ["micromamba", "mamba", "conda"];

const DEADLINE: Duration = Duration::from_secs(900);

/// Leaves the program in `staging`, and returns its path.
pub async fn stage(
    client: &Path,
    tool: Tool,
    package: &Package,
    staging: &Workspace,
) -> Result<PathBuf> {
    let prefix = staging.path().join("environment");
    Run::new(client, DEADLINE)
        .within(staging)
        .env("CONDA_REGISTER_ENVS", "false")
        .args(["create", "--yes", "--quiet", "--no-deps"])
        .args([
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ])
        .arg(&prefix)
        .arg(format!("{}=={}", package.name, package.version))
        .output()
        .await?
        .text()
        .map_err(PortError::Unavailable)?;

    // The environment may only point into conda's own cache, which `conda clean` empties.
    let program = prefix.join("bin").join(tool.name());
    let staged = staging.path().join("from-conda");
    fs::canonicalize(&program)
        .and_then(|file| {
            fs::hard_link(&file, &staged).or_else(|_| fs::copy(&file, &staged).map(drop))
        })
        .map_err(file_error("copy", &program))?;
    Ok(staged)
}
