//! What the crates' dependencies cannot hold them to.

use std::fs;
use std::path::{Path, PathBuf};

const PURE_CRATES: [&str; 5] = ["model", "spec", "plan", "manifests", "talos-api"];
const IMPURITIES: [&str; 7] = [
    "std::fs",
    "std::env",
    "std::process",
    "tokio",
    "::now()",
    "fastrand",
    "getrandom",
];

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("crates")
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
fn pure_crates_use_no_io_clock_or_chance() {
    for (path, line) in PURE_CRATES.iter().flat_map(|it| code(&crates().join(it))) {
        let impurity = IMPURITIES.iter().find(|it| line.contains(**it));
        assert_eq!(impurity, None, "{}: {line}", path.display());
    }
}

#[test]
fn backoff_is_used_in_one_module_only() {
    for (path, line) in code(&crates()) {
        assert!(
            !line.contains("backoff::") || path.ends_with("engine/src/retry.rs"),
            "{}",
            path.display()
        );
    }
}
