//! The real programs, as butler finds or installs them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde::Deserialize;

#[derive(Deserialize)]
struct Tool {
    name: String,
    path: PathBuf,
}

/// The one run that keeps the whole environment, since a download may need a proxy or a mirror.
static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    let mut command = Command::new(crate::binary());
    // For a newer Talos, butler would first look for a talosctl that conda-forge may lack.
    let folder = tempfile::tempdir().unwrap();
    let file = "{name: lab, provider: sandbox, talos: {version: 1.12}, pools: [{name: cp, role: control-plane, count: 1}]}";
    std::fs::write(folder.path().join("butler.yaml"), file).unwrap();
    let output = command
        .current_dir(&folder)
        .args(["tools", "-o", "json"])
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stderr}");
    serde_json::from_slice(&output.stdout).unwrap()
});

pub fn install() {
    LazyLock::force(&TOOLS);
}

pub fn tool(name: &str) -> &'static Path {
    &TOOLS.iter().find(|tool| tool.name == name).unwrap().path
}
