//! Nothing is erased until the user has said so.

use std::io::{self, IsTerminal};

use tokio::sync::oneshot;

use super::failure::Failure;
use super::output;

/// Passes with `--yes`, or when the cluster's name is typed at a terminal.
pub async fn require(cluster: &str, yes: bool) -> Result<(), Failure> {
    if yes {
        return Ok(());
    }
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Err(
            Failure::bad_input("this erases data, and there is no terminal to ask at")
                .hint("nothing was changed; add --yes to go ahead"),
        );
    }
    output::prompt(&format!(
        "Type the cluster's name, {cluster}, to go ahead: "
    ));
    // On a thread of its own, so that Ctrl-C need not wait for a line.
    let (sender, answer) = oneshot::channel();
    std::thread::spawn(|| sender.send(io::stdin().lines().next()));
    match answer.await {
        Ok(Some(Ok(line))) if line.trim() == cluster => Ok(()),
        _ => Err(Failure::new("that is not the cluster's name").hint("nothing was changed")),
    }
}
