//! The binary that an example runs.

use std::path::{Path, PathBuf};
use std::process::{self, Stdio};

use serde_json::Value as Json;

/// The one that was named, or else this package's, built with `profile`.
pub fn chosen(named: Option<&Path>, profile: &str) -> PathBuf {
    std::path::absolute(named.map_or_else(|| build(profile), Into::into)).unwrap()
}

/// Cargo builds no binary for an example.
fn build(profile: &str) -> PathBuf {
    let output = process::Command::new(env!("CARGO"))
        .args(["build", "--message-format=json-render-diagnostics"])
        .args(["--profile", profile])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success(), "cannot build butler");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Json>();
    let mut executables = messages.filter_map(|it| it.ok()?["executable"].as_str().map(Into::into));
    executables.next().unwrap()
}
