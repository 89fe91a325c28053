//! Whether a node's release of Talos is butler's to change.

use butler_model::{NodeName, State, StepKind, Version, kind};
use butler_spec::Spec;

use super::config_view::ConfigView;
use super::release_of;

/// How a node's Talos stands to the file's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TalosRelease {
    Current,
    Upgradable {
        from: Version,
        installer: String,
    },
    /// Another release, which has another owner. The text says why.
    Left(String),
}

impl TalosRelease {
    /// For a node that reports another release than the file's, and is due `config`.
    pub fn of(
        (spec, state): (&Spec, &State),
        name: &NodeName,
        running: Version,
        config: &ConfigView,
    ) -> Self {
        let wanted = spec.talos.version;
        let configured = (state.intent::<kind::Config>(Some(name))).and_then(|it| it.releases);
        let is_upgrading =
            |to: &Version| *to == running || !state.is_done(&StepKind::Upgrade.of(name));
        let is_our_doing = configured.is_some_and(|it| it.talos == running)
            || (state.intent::<kind::Upgrade>(Some(name))).is_some_and(is_upgrading);
        let installer = config.installer().unwrap_or_default();
        let why = if running > wanted && !is_our_doing {
            "butler did not install that, and does not downgrade it; raise `talos.version` to follow"
        } else if running.minor.abs_diff(wanted.minor) > 1 {
            "that is more than one minor away"
        } else if release_of(installer) != Some(wanted) {
            "a patch names another installer"
        } else {
            return Self::Upgradable {
                from: running,
                installer: installer.to_owned(),
            };
        };
        Self::Left(format!(
            "{name} stays on Talos v{running}, though the file has v{wanted}: {why}"
        ))
    }
}
