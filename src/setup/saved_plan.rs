//! The file that `plan --out` writes and `up --plan` reads.

use std::path::Path;

use butler_adapters::secret_store::Recipients;
use butler_engine::SavedPlan;
use butler_os::fs::write_private;
use butler_spec::text;

use super::clusters::Selected;
use super::file::read_regular;
use crate::terminal::failure::Failure;

pub fn read(path: &Path) -> Result<SavedPlan, Failure> {
    let unusable = |why: String| {
        Failure::bad_input(format!("{} is not a saved plan: {why}", path.display()))
            .hint("`butler plan --out FILE` saves one")
    };
    let bytes = read_regular(path).map_err(|error| unusable(error.to_string()))?;
    let text = text::decode(&bytes).map_err(|why| unusable(format!("it {why}")))?;
    // The message may quote the file, which could be anything.
    serde_json::from_str(&text)
        .map_err(|error| unusable(format!("it cannot be read at line {}", error.line())))
}

/// Writes over nothing but an earlier plan.
pub fn write(path: &Path, plan: &SavedPlan) -> Result<(), Failure> {
    if path.metadata().is_ok_and(|it| it.len() > 0) && read(path).is_err() {
        return Err(Failure::bad_input(format!(
            "{} exists, and is not a saved plan",
            path.display()
        ))
        .hint("it was left as it is; name another file"));
    }
    let json = serde_json::to_string_pretty(plan).map_err(Failure::new)? + "\n";
    write_private(path, json.as_bytes()).map_err(|error| {
        Failure::new(format!("cannot write {}: {error}", path.display()))
            .hint("check the path, its permissions and the free space")
    })
}

pub fn recipients(cluster: &Selected) -> Vec<String> {
    Recipients::from_iter(&cluster.storage.recipients)
        .names()
        .collect()
}

/// They are changed as the state is opened, ahead of any plan.
pub fn require_same_recipients(plan: &SavedPlan, cluster: &Selected) -> Result<(), Failure> {
    if plan.recipients == recipients(cluster) {
        return Ok(());
    }
    Err(
        Failure::new("`state.recipients` has changed since the plan was saved")
            .hint("nothing was changed; save a new plan with `butler plan --out`"),
    )
}
