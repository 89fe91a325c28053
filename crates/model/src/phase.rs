//! The phases, as values.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// How far a cluster has come. Each phase includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Empty,
    Provisioned,
    Healthy,
    TalosConfigured,
    Bootstrapped,
    Networked,
    #[serde(rename = "gitops")]
    GitOps,
}

impl Phase {
    pub const ALL: [Self; 7] = [
        Self::Empty,
        Self::Provisioned,
        Self::Healthy,
        Self::TalosConfigured,
        Self::Bootstrapped,
        Self::Networked,
        Self::GitOps,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Empty => "empty",
            Self::Provisioned => "provisioned",
            Self::Healthy => "healthy",
            Self::TalosConfigured => "talos-configured",
            Self::Bootstrapped => "bootstrapped",
            Self::Networked => "networked",
            Self::GitOps => "gitops",
        }
    }

    pub fn next(self) -> Option<Self> {
        Self::ALL.get(self as usize + 1).copied()
    }

    /// The phase before this one; `empty` is its own.
    pub const fn previous(self) -> Self {
        Self::ALL[(self as usize).saturating_sub(1)]
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the phases are {}", Phase::ALL.map(Phase::name).join(", "))]
pub struct UnknownPhase;

impl FromStr for Phase {
    type Err = UnknownPhase;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let letters = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
        Self::ALL
            .into_iter()
            .find(|phase| letters(phase.name()) == letters(text))
            .ok_or(UnknownPhase)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_parse_in_any_case_with_or_without_the_hyphen() {
        for text in ["talos-configured", "TalosConfigured", "TALOS_CONFIGURED"] {
            assert_eq!(text.parse::<Phase>().unwrap(), Phase::TalosConfigured);
        }
        assert_eq!("Git-Ops".parse::<Phase>().unwrap(), Phase::GitOps);
        assert!("talos".parse::<Phase>().is_err());
    }

    #[test]
    fn json_names_are_the_command_line_names() {
        for phase in Phase::ALL {
            assert_eq!(serde_json::to_value(phase).unwrap(), phase.name());
        }
    }
}
