//! Programs that only the tests need, from conda-forge.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

/// The folder of a package's programs, in butler's cache.
pub fn install(package: &str) -> PathBuf {
    let variable = |name| {
        std::env::var_os(name)
            .filter(|it| !it.is_empty())
            .map(PathBuf::from)
    };
    let shared = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let cache = variable("BUTLER_CACHE_DIR").unwrap_or_else(|| shared().unwrap().join("butler"));
    let folder = std::path::absolute(cache.join("for-tests")).unwrap();
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    let prefix = folder.join(package.replace("==", "-"));
    if !prefix.join("whole").exists() {
        let _ = fs::remove_dir_all(&prefix);
        let mut conda =
            Command::new(which::which("micromamba").expect("the tests need micromamba"));
        let arguments = "create --yes --quiet --override-channels --channel conda-forge --prefix";
        succeed(conda.args(arguments.split(' ')).arg(&prefix).arg(package));
        fs::write(prefix.join("whole"), "").unwrap();
    }
    prefix.join("bin")
}

/// Returns its stdout.
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}
