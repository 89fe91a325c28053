//! A version as the file gives it: one release, or a channel that stands for one.

use std::fmt;

use crate::Version;
use crate::form::{Key, Wrong};
use crate::problem::Report;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pin {
    /// What this butler gives a new cluster.
    Stable,
    /// With 0 for its patch number.
    Minor(Version),
    Exact(Version),
}

/// What a channel chooses from.
pub struct Choices<'a> {
    /// One release of each minor.
    pub known: Vec<Version>,
    pub stable: Version,
    pub recorded: Option<Version>,
    /// Set for an upgrade: the releases that upstream has published.
    pub upgrade: Option<&'a [Version]>,
}

impl Pin {
    pub fn parse(text: &str) -> Result<Self, Wrong> {
        let minor = text.strip_suffix(".x").unwrap_or(text);
        Ok(if text.eq_ignore_ascii_case("stable") {
            Self::Stable
        } else if minor.matches('.').count() == 1 {
            Self::Minor(format!("{minor}.0").parse()?)
        } else {
            Self::Exact(text.parse()?)
        })
    }

    /// The release or the minor, if it names one.
    pub fn named(self) -> Option<Version> {
        match self {
            Self::Stable => None,
            Self::Minor(version) | Self::Exact(version) => Some(version),
        }
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stable => f.write_str("stable"),
            Self::Minor(Version { major, minor, .. }) => write!(f, "v{major}.{minor}"),
            Self::Exact(version) => write!(f, "v{version}"),
        }
    }
}

impl Key<Pin> {
    /// Leaving the key out means `stable`.
    pub fn pin(&self) -> Pin {
        self.or(Pin::Stable)
    }

    /// Whether even its minor depends on what the cluster has recorded.
    pub fn is_stable(&self) -> bool {
        !self.is_faulty() && self.pin() == Pin::Stable
    }

    pub fn is_channel(&self) -> bool {
        !matches!(self.pin(), Pin::Exact(_))
    }

    /// The release that it stands for. Only `stable` is held back by what is not `allowed`.
    pub fn choose(&self, choices: &Choices<'_>, allowed: impl Fn(Version) -> bool) -> Version {
        let published = choices.upgrade.unwrap_or_default().iter().copied();
        let known = choices.known.iter().copied().chain(published.clone());
        let patches = published.filter(|it| it.same_minor(choices.stable));
        let stable = patches.fold(choices.stable, Version::max);
        let (recorded, newest) = match (self.pin(), choices.recorded) {
            (Pin::Exact(version), _) => return version,
            (Pin::Stable, None) => return stable,
            (Pin::Stable, Some(was)) => {
                let is_next = |it| is_next(was, it) && it <= stable && allowed(it);
                let reachable = known.filter(|it| it.same_minor(was) || is_next(*it));
                (was, reachable.max())
            }
            (Pin::Minor(minor), was) => {
                let newest = known.filter(|it| it.same_minor(minor)).max();
                match was.filter(|was| was.same_minor(minor)) {
                    Some(was) => (was, newest),
                    None => return newest.unwrap_or(minor),
                }
            }
        };
        (newest.filter(|_| choices.upgrade.is_some()))
            .map_or(recorded, |newest| newest.max(recorded))
    }

    /// Reports a minor in which there is no release that the cluster could be upgraded to.
    pub fn check_reach(&self, choices: &Choices<'_>, report: &mut Report) {
        if let (Pin::Minor(minor), Some(was), Some(_)) =
            (self.pin(), choices.recorded, choices.upgrade)
            && !(minor.same_minor(was) || is_next(was, minor))
        {
            let what = format!("is neither the minor of this cluster's {was} nor the next");
            let fix = "upgrade one minor at a time, or write `stable`";
            report.error(self.problem(&what, fix));
        }
    }
}

fn is_next(version: Version, next: Version) -> bool {
    next.major == version.major && next.minor.checked_sub(version.minor) == Some(1)
}
