//! A patch that sets what a key stands for counts as that key, so one set of checks and guards
//! covers both, and all that follows from the key follows the patch.

use ipnet::Ipv4Net;

use super::FileKeys;
use super::patches::Listed;
use crate::form::Key;
use crate::problem::Report;
use crate::{CniName, Network, Spec};
use butler_talos_config::Patches;
use butler_talos_config::pointer::{CNI, POD_SUBNETS, SERVICE_SUBNETS};

/// Each is set where a patch takes the place of a key that the file leaves out.
#[derive(Default)]
pub struct Patched {
    pub pod_cidr: Option<Key<Ipv4Net>>,
    pub service_cidr: Option<Key<Ipv4Net>>,
    /// As Talos names it.
    cni: Option<String>,
}

impl Patched {
    pub fn read(
        file: &FileKeys,
        patches: &[Listed<'_>],
        recorded: Option<&Spec>,
        report: &mut Report,
    ) -> Self {
        let network = file.network.keys();
        let mut range = |pointer, key, of: fn(&Network) -> Ipv4Net| {
            // A cluster that was built with two different ranges goes on with them.
            let tolerated = recorded.and_then(|was| {
                (was.all_patches().subnet(pointer)).filter(|it| *it != of(&was.network))
            });
            range(patches, pointer, key, (recorded, tolerated), report)
        };
        Self {
            pod_cidr: range(POD_SUBNETS, &network.pod_cidr, |it| it.pod_cidr),
            service_cidr: range(SERVICE_SUBNETS, &network.service_cidr, |it| it.service_cidr),
            cni: cni(file, patches, recorded, report),
        }
    }

    /// The CNI, where it would be `default` without the patches.
    pub fn cni_or(&self, default: CniName) -> CniName {
        match self.cni.as_deref().filter(|it| !suits(it, default)) {
            Some("flannel") => CniName::Flannel,
            Some(_) => CniName::None,
            None => default,
        }
    }
}

fn range(
    patches: &[Listed<'_>],
    pointer: &str,
    key: &Key<Ipv4Net>,
    (recorded, tolerated): (Option<&Spec>, Option<Ipv4Net>),
    report: &mut Report,
) -> Option<Key<Ipv4Net>> {
    let mut chosen = key.clone();
    let name = pointer.rsplit('/').next().unwrap_or_default();
    for listed in patches {
        let (place, patch) = (listed.place, listed.patch());
        let Some(range) = patch.subnet(pointer) else {
            let is_lost =
                patch.removes(pointer) || patch.setting(pointer).is_some_and(|it| it.is_array());
            if is_lost && !listed.is_in(recorded) {
                let what = format!("leaves `{name}` without an IPv4 range that butler can read");
                let fix = format!("name the range there, or in `{}`", key.place.path);
                report.error(place.problem(&what, fix).provisional_if(true));
            }
            continue;
        };
        match chosen.get() {
            _ if tolerated == Some(range) => {}
            None => chosen = Key::implied(range, place),
            Some(other) if *other == range => {}
            Some(other) => {
                let what = format!(
                    "sets `{name}` to {range}, and `{}` has {other}",
                    chosen.place.path
                );
                report.error(
                    place
                        .problem(&what, "keep one of the two")
                        .provisional_if(true),
                );
            }
        }
    }
    (key.is_unset() && !chosen.is_unset()).then_some(chosen)
}

fn cni(
    file: &FileKeys,
    patches: &[Listed<'_>],
    recorded: Option<&Spec>,
    report: &mut Report,
) -> Option<String> {
    // Without the setting, Talos installs Flannel.
    let chosen = |it: &Patches<'_>| {
        it.text(CNI)
            .or_else(|| it.removes(CNI).then(|| "flannel".into()))
    };
    let named = |it: &Listed<'_>| Some((it.place.clone(), chosen(&it.patch())?));
    let (place, name) = patches.iter().rev().find_map(named)?;
    let is_tolerated = |was: &Spec| {
        chosen(&was.all_patches()).as_ref() == Some(&name) && !suits(&name, was.network.cni.name)
    };
    if recorded.is_some_and(is_tolerated) {
        return None;
    }
    let Some(typed) = file.network.keys().cni.keys().name.value() else {
        return Some(name);
    };
    if !suits(&name, typed) {
        let what = format!(
            "chooses another CNI than `network.cni`, which is {}",
            typed.name()
        );
        report.error(
            place
                .problem(&what, "keep one of the two")
                .provisional_if(true),
        );
    }
    None
}

/// Whether Talos' setting leaves the cluster with exactly this CNI.
fn suits(setting: &str, cni: CniName) -> bool {
    match cni {
        CniName::None => setting != "flannel",
        CniName::Flannel => setting == "flannel",
        CniName::KubeOvn | CniName::Cilium => setting == "none",
    }
}
