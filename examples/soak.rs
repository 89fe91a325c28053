//! Kills the real binary at seeded moments of `up`, `rollback` and `destroy`, and checks that no
//! kill breaks a guarantee or needs a person.
//!
//! ```sh
//! cargo run --release --example soak -- --kills 200 --seed 1
//! ```
//!
//! A seed fixes the choices, but not how far a process has come when its moment arrives. So a
//! failure prints the commands that led to it, besides the seed.
#![expect(
    clippy::unwrap_used,
    clippy::panic,
    reason = "this is a test, and fails like one"
)]

#[path = "support/binary.rs"]
mod binary;
#[expect(
    dead_code,
    unused_imports,
    reason = "the tests use more of the harness"
)]
#[path = "../tests/e2e/lab/mod.rs"]
mod lab;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::Parser;
use fastrand::Rng;

use lab::{Lab, PHASES, cluster, rank};

const CONTROL_PLANES: u32 = 3;
const WORKERS: u32 = 2;
const LAST: usize = PHASES.len() - 1;

/// How many commands in a row may be killed before one is left to finish.
const LONGEST_SEQUENCE: usize = 12;

#[derive(Parser)]
#[command(about = "Kills butler at seeded moments, and checks that it always recovers")]
struct Args {
    /// How many kills have to hit a live process
    #[arg(long, default_value_t = 200)]
    kills: usize,

    /// Decides the commands and the moments [default: random]
    #[arg(long)]
    seed: Option<u64>,

    /// How many sandboxes to use side by side
    #[arg(long, default_value = "2")]
    jobs: std::num::NonZeroUsize,

    /// The binary to kill [default: this package's, built for the occasion]
    #[arg(long, value_name = "PATH")]
    butler: Option<PathBuf>,
}

static ARGS: LazyLock<Args> = LazyLock::new(Args::parse);

/// Tells the other jobs to stop.
static FAILED: AtomicBool = AtomicBool::new(false);

fn binary() -> &'static Path {
    const PROFILE: &str = if cfg!(debug_assertions) {
        "dev"
    } else {
        "release"
    };
    static BINARY: LazyLock<PathBuf> =
        LazyLock::new(|| binary::chosen(ARGS.butler.as_deref(), PROFILE));
    &BINARY
}

fn main() -> ExitCode {
    let (seed, jobs) = (
        ARGS.seed.unwrap_or_else(|| fastrand::u64(..)),
        ARGS.jobs.get(),
    );
    println!("Killing {} with seed {seed}.", binary().display());
    let started = Instant::now();
    let mut rng = Rng::with_seed(seed);
    let threads = Vec::from_iter((0..jobs).map(|job| {
        let (rng, kills) = (rng.fork(), (ARGS.kills + job) / jobs);
        std::thread::spawn(move || Soak::new(job, rng).run(kills))
    }));
    let outcomes = Vec::from_iter(threads.into_iter().map(|thread| thread.join()));
    let Ok(tallies) = Result::<Vec<_>, _>::from_iter(outcomes) else {
        let kills = ARGS.kills;
        eprintln!("FAILED with --kills {kills} --jobs {jobs} --seed {seed}");
        return ExitCode::FAILURE;
    };
    report(&tallies, started.elapsed());
    ExitCode::SUCCESS
}

fn report(tallies: &[Tally], took: Duration) {
    let mut kills = BTreeMap::<Command, usize>::new();
    for command in tallies.iter().flat_map(|tally| &tally.killed) {
        *kills.entry(*command).or_default() += 1;
    }
    println!("\nKILLS  COMMAND");
    for (command, count) in &kills {
        println!("{count:5}  {}", command.line());
    }
    println!(
        "\n{} kills in {} sequences, in {}s: no duplicate, no orphan, no second etcd, no manual step.",
        kills.values().sum::<usize>(),
        tallies.iter().map(|tally| tally.sequences).sum::<usize>(),
        took.as_secs()
    );
}

/// With the rank of the phase that it leads to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Command {
    Up(usize),
    Down(usize),
}

impl Command {
    fn line(self) -> String {
        match self {
            Self::Up(LAST) => "up".to_owned(),
            Self::Up(phase) => format!("up --until {}", PHASES[phase]),
            Self::Down(0) => "destroy --yes".to_owned(),
            Self::Down(phase) => format!("rollback --to {} --yes", PHASES[phase]),
        }
    }

    /// One that has work to do in a cluster at `phase`. Going up takes longest, so it is favoured,
    /// or the late phases would seldom be seen.
    fn choose(rng: &mut Rng, phase: usize) -> Self {
        match rng.u8(..10) {
            0..4 if phase < LAST => Self::Up(LAST),
            4..6 if phase < LAST => Self::Up(rng.usize(phase + 1..=LAST)),
            _ => Self::Down(rng.usize(..phase.max(1))),
        }
    }
}

/// How long it takes on this machine to enter each phase, and to leave it.
#[derive(Default)]
struct Timings {
    up: [Duration; PHASES.len()],
    down: [Duration; PHASES.len()],
}

impl Timings {
    fn expected(&self, command: Command, from: usize) -> Duration {
        let bootstrapped = rank("bootstrapped");
        match command {
            Command::Up(to) => self.up[(from + 1).min(to)..=to].iter().sum(),
            Command::Down(to) if to >= bootstrapped => {
                self.down[to + 1..=from.max(to + 1)].iter().sum()
            }
            // One wipe or deletion takes with it all that lies above.
            Command::Down(0) => self.down[1],
            Command::Down(to) => {
                let costs = &self.down[to + 1..=from.clamp(to + 1, bootstrapped)];
                *costs.iter().max().unwrap()
            }
        }
    }
}

#[derive(Default)]
struct Tally {
    killed: Vec<Command>,
    sequences: usize,
}

struct Soak {
    job: usize,
    lab: Lab,
    rng: Rng,
    timings: Timings,
    tally: Tally,
}

impl Soak {
    fn new(job: usize, rng: Rng) -> Self {
        Self {
            job,
            lab: Lab::new(&cluster(CONTROL_PLANES, WORKERS)),
            rng,
            timings: Timings::default(),
            tally: Tally::default(),
        }
    }

    fn run(mut self, kills: usize) -> Tally {
        self.measure();
        while self.tally.killed.len() < kills && !FAILED.load(Ordering::Relaxed) {
            let length = self.rng.usize(1..=LONGEST_SEQUENCE);
            self.sequence(length.min(kills - self.tally.killed.len()));
        }
        self.finish(Command::Up(LAST));
        self.finish(Command::Down(0));
        std::mem::take(&mut self.tally)
    }

    fn measure(&mut self) {
        for phase in 1..=LAST {
            self.timings.up[phase] = self.finish(Command::Up(phase));
        }
        for phase in (1..=LAST).rev() {
            self.timings.down[phase] = self.finish(Command::Down(phase - 1));
        }
    }

    /// Each killed command is followed by itself or by another. The last is run again to its end.
    fn sequence(&mut self, length: usize) {
        let mut unfinished = None;
        for _ in 0..length {
            let phase = rank(self.lab.phase());
            let resumed = unfinished.filter(|_| self.rng.bool());
            let command = resumed.unwrap_or_else(|| Command::choose(&mut self.rng, phase));
            let moment = (self.timings.expected(command, phase)).mul_f64(self.rng.f64());
            unfinished = self.kill(command, moment).then_some(command);
        }
        if let Some(command) = unfinished {
            self.finish(command);
        }
        self.tally.sequences += 1;
    }

    /// Says whether the command was still running at that moment.
    fn kill(&mut self, command: Command, moment: Duration) -> bool {
        let outcome = self.lab.spawn(&command.line()).kill_after(moment);
        if !outcome.was_killed() {
            outcome.ok();
            self.assert_done(command);
            return false;
        }
        self.say(command, &format!("killed after {moment:.2?}"));
        self.lab.assert_safe();
        self.tally.killed.push(command);
        true
    }

    /// Returns how long the command took.
    fn finish(&self, command: Command) -> Duration {
        let started = Instant::now();
        self.lab.butler(&command.line()).ok();
        let took = started.elapsed();
        self.assert_done(command);
        took
    }

    fn assert_done(&self, command: Command) {
        self.say(command, "finished");
        let nodes = (CONTROL_PLANES + WORKERS) as usize;
        match command {
            Command::Down(phase) | Command::Up(phase @ LAST) => {
                self.lab.assert_machines_in(PHASES[phase], nodes);
            }
            // Stopping early leaves as it is whatever a killed run had begun beyond that phase.
            Command::Up(phase) => {
                assert!(rank(self.lab.phase()) >= phase);
                assert_eq!(self.lab.assert_safe().machines.len(), nodes);
            }
        }
    }

    fn say(&self, command: Command, ending: &str) {
        println!("[{}] {}: {ending}", self.job, command.line());
    }
}

impl Drop for Soak {
    fn drop(&mut self) {
        FAILED.fetch_or(std::thread::panicking(), Ordering::Relaxed);
    }
}
