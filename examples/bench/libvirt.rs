//! Real Talos under libvirt, from a disk image and from an ISO.

use std::path::Path;

use crate::lab::Lab;
use crate::report::{Report, Samples};
use crate::{meter, up};

pub fn measure([disk, iso]: [&Path; 2], runs: u32, report: &mut Report) {
    let [disk, iso] = [(disk, "disk"), (iso, "iso")]
        .map(|(file, from)| Samples::from_iter((0..runs).map(|_| bootstrap(file, from))));
    let measure = "Real Talos until `bootstrapped`, a disk image against an ISO";
    up::compare(measure.into(), [&disk, &iso], 1.0, report);
}

/// Returns the seconds that it took.
fn bootstrap(file: &Path, from: &str) -> f64 {
    eprintln!("butler: {}", file.display());
    let lab = Lab::new(&std::fs::read_to_string(file).unwrap());
    let machines = Machines(&lab);
    assert_eq!(lab.butler("plan -o json").json()["boot"]["from"], from);
    let seconds = meter::butler(&lab, "up --until bootstrapped")
        .span
        .seconds();
    eprintln!("{}", lab.butler("history --timeline").ok());
    drop(machines);
    seconds
}

/// They go even if the run fails, since its state folder does.
struct Machines<'a>(&'a Lab);

impl Drop for Machines<'_> {
    fn drop(&mut self) {
        _ = self.0.butler("destroy --yes --no-snapshot");
    }
}
