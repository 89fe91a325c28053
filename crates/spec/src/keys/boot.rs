//! `talos.boot`, which has to suit the provider, the image that the file names and the patches.

use crate::form::{Choice, Key};
use crate::problem::Report;
use crate::{BootChoice, BootFrom, Spec};

pub const BOOT: Choice<BootFrom> =
    Choice(&[(BootFrom::Disk, &["disk"]), (BootFrom::Iso, &["iso"])]);

pub fn resolve(
    key: &Key<BootFrom>,
    spec: &Spec,
    recorded: Option<&Spec>,
    report: &mut Report,
) -> Option<BootFrom> {
    let provider = &spec.provider;
    let chosen = BootChoice::of(key.value(), spec, recorded).map(|it| it.from);
    if let Some(typed) = key.value().filter(|it| chosen != Some(*it)) {
        report.error(match provider.named_image() {
            Some((image, from)) => key.problem(
                &format!("asks for {typed}, and `{image}` names {from}"),
                "remove one of the two. The name of a disk image ends in .qcow2",
            ),
            None => key.problem(
                &format!(
                    "asks for {typed}, which is no choice on {}",
                    provider.name()
                ),
                "remove it",
            ),
        });
    }
    let disk = chosen.filter(|it| *it == BootFrom::Disk);
    if disk.is_some() && spec.has_secure_boot() {
        let what = "is `disk`, and only the ISO enrols the keys for `secureBoot`";
        report.error(key.problem(what, "boot from an ISO image"));
    }
    if let Some(setting) = disk.and_then(|_| spec.installer_setting()) {
        report.warn(key.problem(
            &format!(
                "is `disk`, so a new node gets the patches' `{setting}` only when it is upgraded"
            ),
            "build that into the image, or boot from an ISO image",
        ));
    }
    key.value().or(disk)
}
