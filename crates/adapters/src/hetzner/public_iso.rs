//! Choosing among the Talos ISOs that Hetzner publishes, which lag behind Talos' releases.
//!
//! What ends up on the disk is the installer that the machine config names. The ISO's own Talos only
//! has to accept that config, which it checks as if it were to run it.

use std::cmp::Reverse;

use butler_ports::{PortError, Result};
use butler_spec::{Spec, Version, talos_runs};

const SNAPSHOT: &str = "name a `snapshot`, as docs/hetzner.md shows";

/// Those that a new node's config is made for.
pub struct Releases {
    pub talos: Version,
    format: Version,
    kubernetes: Version,
}

/// From a name such as `hcloud-v1-12-4.amd64.iso`, or `hcloud-v1-11-2-amd64.iso`.
pub fn release(name: &str) -> Option<Version> {
    let dotted = name.strip_prefix("hcloud-")?.replace('-', ".");
    let (version, _architecture) = dotted.strip_suffix(".iso")?.rsplit_once('.')?;
    version.parse().ok()
}

impl Releases {
    pub fn of(spec: &Spec) -> Self {
        Self {
            talos: spec.talos.version,
            format: spec.talos.config_version,
            kubernetes: spec.kubernetes.version,
        }
    }

    /// Of the ISOs that take the config: the release itself, or else the newest of the nearest minor.
    pub fn choose<T>(&self, offered: Vec<(Version, T)>, architecture: &str) -> Result<T> {
        let newest = offered.iter().map(|(iso, _)| *iso).max();
        let distance = |iso: Version| {
            let minors = iso.minor.abs_diff(self.talos.minor);
            (minors, iso.minor, iso != self.talos, Reverse(iso.patch))
        };
        let nearest = (offered.into_iter())
            .filter(|(iso, _)| self.obstacle(*iso).is_none())
            .min_by_key(|(iso, _)| distance(*iso));
        let chosen = nearest.map(|(_, it)| it);
        chosen.ok_or_else(|| self.refusal(newest, architecture))
    }

    /// Why an ISO of this release would refuse the config.
    pub fn obstacle(&self, iso: Version) -> Option<String> {
        let format = format!("read a config for Talos {}", minor(self.format));
        let kubernetes = format!("run Kubernetes {}", minor(self.kubernetes));
        let why = match (self.is_read_by(iso), talos_runs(iso, self.kubernetes)) {
            (true, true) => return None,
            (false, true) => format,
            (true, false) => kubernetes,
            (false, false) => format!("{format} or {kubernetes}"),
        };
        Some(format!("Talos {iso} cannot {why}"))
    }

    fn is_read_by(&self, iso: Version) -> bool {
        self.format <= iso || self.format.same_minor(iso)
    }

    fn refusal(&self, newest: Option<Version>, architecture: &str) -> PortError {
        let cause = format!("Hetzner has no Talos ISO for {architecture} servers");
        let Some((iso, obstacle)) = newest.and_then(|iso| Some((iso, self.obstacle(iso)?))) else {
            return PortError::refused(cause, format!("name an `iso`, or {SNAPSHOT}"));
        };
        // Neither can be lowered for free once there are nodes.
        let hint = match self.settings_for(iso) {
            Some(settings) => format!("for a new cluster, set {settings}. Or {SNAPSHOT}"),
            None => SNAPSHOT.to_owned(),
        };
        let cause = format!("{cause} that takes the nodes' config. Of the newest, {obstacle}");
        PortError::refused(cause, hint)
    }

    /// What the file would have to say for this ISO to install the same Talos.
    fn settings_for(&self, iso: Version) -> Option<String> {
        let mut settings = Vec::new();
        if !self.is_read_by(iso) {
            settings.push(format!("`talos.configVersion` to v{}", minor(iso)));
        }
        if !talos_runs(iso, self.kubernetes) {
            let mut older = (0..self.kubernetes.minor).map(|minor| Version::new(1, minor, 0));
            let common = older.rfind(|it| talos_runs(iso, *it) && talos_runs(self.talos, *it))?;
            settings.push(format!("`kubernetes.version` to v{}", minor(common)));
        }
        Some(settings.join(" and "))
    }
}

fn minor(version: Version) -> String {
    format!("{}.{}", version.major, version.minor)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose([talos, format, kubernetes]: [&str; 3], offered: &[&str]) -> Result<String> {
        let releases = Releases {
            talos: talos.parse().unwrap(),
            format: format.parse().unwrap(),
            kubernetes: kubernetes.parse().unwrap(),
        };
        let offered = (offered.iter()).map(|it| (it.parse().unwrap(), it.to_string()));
        releases.choose(offered.collect(), "arm")
    }

    #[test]
    fn only_a_final_release_for_hetzners_platform_is_read_from_a_name() {
        for (name, expected) in [
            ("hcloud-v1-12-4.amd64.iso", Some(Version::new(1, 12, 4))),
            ("hcloud-v1-11-2-arm64.iso", Some(Version::new(1, 11, 2))),
            ("hcloud-v1-13-0-beta-1.amd64.iso", None),
            ("metal-v1-12-4.amd64.iso", None),
            ("debian-13.1.0-amd64-netinst.iso", None),
        ] {
            assert_eq!(release(name), expected, "{name}");
        }
    }

    #[test]
    fn the_nearest_iso_that_takes_the_config_is_chosen() {
        let file = ["1.13.5", "1.12.12", "1.34.3"];
        for (offered, expected) in [
            (["1.13.9", "1.13.5", "1.14.0"], "1.13.5"),
            (["1.13.2", "1.13.9", "1.14.0"], "1.13.9"),
            (["1.12.4", "1.12.1", "1.14.0"], "1.12.4"),
            (["1.11.2", "1.15.0", "1.10.0"], "1.15.0"),
        ] {
            assert_eq!(choose(file, &offered).as_deref(), Ok(expected));
        }
        let newer_kubernetes = ["1.13.5", "1.12.12", "1.36.3"];
        let chosen = choose(newer_kubernetes, &["1.12.4", "1.14.0"]);
        assert_eq!(chosen.as_deref(), Ok("1.14.0"));
    }

    #[test]
    fn a_refusal_names_only_settings_that_would_help() {
        let hint = |file, offered: &[&str]| match choose(file, offered) {
            Err(PortError::Refused { hint, .. }) => hint.replace(SNAPSHOT, "…"),
            other => format!("{other:?}"),
        };
        let file = ["1.14.7", "1.14.7", "1.36.3"];
        assert_eq!(
            hint(file, &["1.12.4", "1.13.1"]),
            "for a new cluster, set `talos.configVersion` to v1.13. Or …"
        );
        let both = "`talos.configVersion` to v1.12 and `kubernetes.version` to v1.35.";
        assert!(hint(file, &["1.12.4"]).contains(both));
        assert_eq!(hint(file, &["1.9.5"]), "…");
        assert_eq!(hint(file, &[]), "name an `iso`, or …");
    }
}
