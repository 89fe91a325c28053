//! Measures what butler adds to the time that the machines themselves need, in the sandbox.
//!
//! ```sh
//! cargo run --example bench
//! ```
//!
//! docs/performance.md explains each figure.
#![expect(
    clippy::unwrap_used,
    clippy::panic,
    reason = "this is a test, and fails like one"
)]

mod baseline;
#[path = "../support/binary.rs"]
mod binary;
mod floor;
mod hetzner;
mod idle;
mod journal;
#[expect(
    dead_code,
    unused_imports,
    reason = "the tests use more of the harness"
)]
#[path = "../../tests/e2e/lab/mod.rs"]
mod lab;
mod libvirt;
mod meter;
mod moments;
mod report;
mod resume;
mod rollout;
mod setting;
mod up;
mod upgrade;

#[expect(dead_code, reason = "the tests use more of the stand-in")]
#[path = "../../tests/e2e/providers"]
mod providers {
    pub mod front;
    pub mod hetzner {
        pub mod changes;
        pub mod project;
        pub mod stand_in;
    }
}

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use clap::{Parser, ValueEnum};

use butler_spec::BootFrom;
use report::Report;
use setting::Setting;

#[derive(Parser)]
#[command(about = "Measures butler against the machines' own time, and against a script")]
struct Args {
    /// What to measure [default: all of it]
    parts: Vec<Part>,

    /// How often to repeat each run of six nodes
    #[arg(long, default_value = "3")]
    runs: NonZeroU32,

    /// How often to repeat each run of a large cluster, or of real Talos
    #[arg(long, default_value = "1")]
    large_runs: NonZeroU32,

    /// The nodes in a large cluster
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(40..=700))]
    nodes: u32,

    /// Seconds to create a machine
    #[arg(long, default_value_t = 5)]
    create: u32,

    /// Seconds for a machine to boot
    #[arg(long, default_value_t = 10)]
    boot: u32,

    /// Seconds to install Talos
    #[arg(long, default_value_t = 15)]
    install: u32,

    /// By how many percent the delays vary, in the runs with jitter
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(..=100))]
    jitter: u32,

    /// Two files for one node on libvirt, with absolute paths, which differ only in what it boots
    #[arg(long, num_args = 2, value_names = ["DISK.yaml", "ISO.yaml"])]
    #[arg(required_if_eq("parts", "libvirt"))]
    libvirt: Vec<PathBuf>,

    /// The binary to measure [default: this package's release build]
    #[arg(long, value_name = "PATH")]
    butler: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// 3 + 3 nodes from a disk image and an ISO, against the floor and the baseline
    Small,
    /// Real Talos from a disk image and an ISO, with the files that --libvirt names
    Libvirt,
    /// A large cluster, and one a tenth of its size
    Large,
    /// A large cluster with jitter
    LargeJitter,
    /// `plan`, and `up` with nothing to do, for a large cluster
    Idle,
    /// The requests that a large cluster costs on the Hetzner stand-in
    Hetzner,
    /// A sysctl for 12 workers and for 120
    Rollout,
    /// A Talos upgrade of 3 + 12 nodes
    Upgrade,
    /// What a kill costs, at each kind of step
    Resume,
    /// Reading a long history
    Journal,
}

static ARGS: LazyLock<Args> = LazyLock::new(Args::parse);

fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> =
        LazyLock::new(|| binary::chosen(ARGS.butler.as_deref(), "release"));
    &BINARY
}

fn main() {
    let even = Setting {
        nodes: 6,
        from: BootFrom::Disk,
        create: ARGS.create,
        boot: ARGS.boot,
        install: ARGS.install,
        jitter: 0,
    };
    let uneven = Setting {
        jitter: ARGS.jitter,
        ..even
    };
    let (runs, large_runs, nodes) = (ARGS.runs.get(), ARGS.large_runs.get(), ARGS.nodes);
    let mut report = Report::default();
    for part in Part::value_variants() {
        match part {
            _ if !ARGS.parts.is_empty() && !ARGS.parts.contains(part) => {}
            Part::Small => up::small(even, ARGS.jitter, runs, &mut report),
            Part::Libvirt => match &ARGS.libvirt[..] {
                [disk, iso] => libvirt::measure([disk, iso], large_runs, &mut report),
                _ => eprintln!("real Talos is left out, for want of --libvirt"),
            },
            Part::Large => up::growth(Setting { nodes, ..even }, large_runs, &mut report),
            Part::LargeJitter => {
                _ = up::large(Setting { nodes, ..uneven }, large_runs, &mut report)
            }
            Part::Idle => idle::measure(nodes, runs, &mut report),
            Part::Hetzner => hetzner::measure(Setting { nodes, ..even }, &mut report),
            Part::Rollout => rollout::measure(&mut report),
            Part::Upgrade => upgrade::measure(Setting { nodes: 15, ..even }, &mut report),
            Part::Resume => resume::measure(runs, &mut report),
            Part::Journal => journal::measure(runs, &mut report),
        }
    }
    report.print();
}
