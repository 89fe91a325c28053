//! Dependencies point one way, and the pure layers stay pure.

use std::fs;
use std::path::{Path, PathBuf};

/// Each layer, and the layers that it may import.
const LAYERS: [(&str, &[&str]); 14] = [
    ("model", &[]),
    ("os", &[]),
    ("talos_api", &[]),
    ("spec", &["model", "talos_api"]),
    ("plan", &["model", "spec", "manifests"]),
    ("ports", &["model", "spec"]),
    ("manifests", &["model", "spec", "ports", "talos_api"]),
    ("steps", &["model", "spec", "ports", "manifests"]),
    (
        "engine",
        &["model", "spec", "ports", "manifests", "plan", "steps"],
    ),
    ("journal", &["model", "ports", "os"]),
    ("adapters", &["model", "spec", "ports", "os", "talos_api"]),
    ("archive", &["model", "ports", "os", "journal", "adapters"]),
    (
        "remote",
        &["model", "spec", "ports", "os", "journal", "adapters"],
    ),
    ("sandbox", &["model", "spec", "os", "talos_api"]),
];

/// These may import anything.
const TOP_LAYERS: [&str; 2] = ["cli", "sim"];

const PURE_LAYERS: [&str; 5] = ["model", "spec", "plan", "manifests", "talos_api"];
const IMPURITIES: [&str; 7] = [
    "std::fs",
    "std::env",
    "std::process",
    "tokio",
    "::now()",
    "fastrand",
    "getrandom",
];

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The lines of code under `dir`, without comments and tests.
fn code(dir: &Path) -> Vec<(PathBuf, String)> {
    let mut lines = Vec::new();
    for entry in fs::read_dir(dir).expect("a source folder") {
        let path = entry.expect("a folder entry").path();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        if stem.ends_with("tests") || stem == "testing" {
            continue;
        }
        if path.is_dir() {
            lines.extend(code(&path));
        } else if path.extension().is_some_and(|it| it == "rs") {
            let text = fs::read_to_string(&path).expect("a source file");
            let product = text.split("#[cfg(test)]\nmod tests {").next();
            let kept = (product.unwrap_or_default().lines())
                .filter(|line| !line.trim_start().starts_with("//"));
            lines.extend(kept.map(|line| (path.clone(), line.to_owned())));
        }
    }
    lines
}

#[test]
fn every_layer_has_its_rule() {
    for entry in fs::read_dir(src()).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        let mut known = LAYERS.iter().map(|(layer, _)| layer).chain(&TOP_LAYERS);
        assert!(
            !entry.path().is_dir() || known.any(|it| *it == name),
            "{name}"
        );
    }
}

#[test]
fn layers_import_only_those_below_them() {
    for (layer, allowed) in LAYERS {
        for (path, line) in code(&src().join(layer)) {
            for import in line.split("crate::").skip(1) {
                let target = import
                    .split(|c: char| !c.is_alphanumeric() && c != '_')
                    .next();
                let target = target.unwrap_or_default();
                let is_allowed = target == layer || allowed.contains(&target);
                assert!(is_allowed, "{}: {line}", path.display());
            }
        }
    }
}

#[test]
fn pure_layers_use_no_io_clock_or_chance() {
    for (path, line) in PURE_LAYERS.iter().flat_map(|it| code(&src().join(it))) {
        let impurity = IMPURITIES.iter().find(|it| line.contains(**it));
        assert_eq!(impurity, None, "{}: {line}", path.display());
    }
}

#[test]
fn backoff_is_used_in_one_module_only() {
    for (path, line) in code(&src()) {
        assert!(
            !line.contains("backoff::") || path.ends_with("engine/retry.rs"),
            "{}",
            path.display()
        );
    }
}
