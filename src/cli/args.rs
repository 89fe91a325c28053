//! The command line.

use std::path::PathBuf;

use clap::{ArgAction, Args, CommandFactory, Parser, Subcommand};

use super::output::Format;

/// Each is shown in the help of the command that it runs.
pub const EXAMPLES: &str = include_str!("examples.txt");

const FIRST_STEPS: &str = "Examples:
  butler init
  butler plan
  butler up
  butler status";

/// The command line, with its examples.
pub fn command() -> clap::Command {
    (Cli::command().after_help(FIRST_STEPS)).mut_subcommands(|it| with_examples(it, "butler"))
}

fn with_examples(command: clap::Command, parent: &str) -> clap::Command {
    const MOST: usize = 4;
    let path = format!("{parent} {}", command.get_name());
    let runs_it = |example: &&str| format!("{example} ").starts_with(&format!("{path} "));
    let examples: Vec<_> = EXAMPLES.lines().filter(runs_it).take(MOST).collect();
    command
        .after_help(format!("Examples:\n  {}", examples.join("\n  ")))
        .mut_subcommands(|it| with_examples(it, &path))
}

/// Takes one YAML file to a running Talos Linux Kubernetes cluster under Flux
#[derive(Debug, Parser)]
#[command(name = "butler", version, max_term_width = 100)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The cluster's file [default: butler.yaml]
    #[arg(short, long, global = true)]
    pub file: Option<PathBuf>,

    /// The folder that holds each cluster's state
    #[arg(long, global = true, value_name = "DIR")]
    #[arg(env = "BUTLER_STATE_DIR", default_value = "state")]
    pub state_dir: PathBuf,

    /// How to print data
    #[arg(short, long, global = true, value_name = "FORMAT")]
    #[arg(value_enum, default_value_t, ignore_case = true)]
    pub output: Format,

    /// Never install a missing program; keep `status` to the journal
    #[arg(long, global = true)]
    pub offline: bool,

    /// Trace what butler does; twice for every poll
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Write a butler.yaml to start from
    Init(super::init::Args),
    /// Check the file without touching the network; -o json prints it with its defaults
    Validate,
    /// Show what `up` would do, and run its checks; change nothing
    Plan(super::plan::Args),
    /// Write the machine configs and manifests into a folder, for review
    Render(super::render::Args),
    /// Bring the cluster to what the file says, from wherever it is
    Up(super::up::Args),
    /// Record a running cluster as it is, to adopt it or to replace a lost journal
    Import(super::import::Args),
    /// Show the cluster's phase, nodes and health
    Status,
    /// Show what was done, when and by whom
    History(super::history::Args),
    /// Replace a node
    #[command(subcommand)]
    Node(super::node::Command),
    /// Mend drift and replace dead nodes, once or unattended
    Repair(super::repair::Args),
    /// Save, list and restore snapshots of etcd
    #[command(subcommand)]
    Etcd(super::etcd::Command),
    /// Return the cluster to an earlier phase, or to the file of an earlier run
    Rollback(super::rollback::Args),
    /// Delete the cluster's machines; keep its history, secrets, snapshots and Git
    Destroy(super::rollback::Options),
    /// Print the admin's kubeconfig, or merge it into kubectl's
    Kubeconfig(super::access::KubeconfigArgs),
    /// Print the admin's talosconfig
    Talosconfig(super::access::Args),
    /// List or renew the cluster's certificates
    #[command(subcommand)]
    Certs(super::certs::Command),
    /// Hand a cluster's state over, as one encrypted archive
    #[command(subcommand)]
    State(super::state::Command),
    /// Print a JSON Schema of the file, for editors
    Schema,
    /// Run a stand-in datacenter on this machine
    #[command(subcommand)]
    Sandbox(super::sandbox::Command),
    /// Test butler at the file's provider with a throwaway cluster, and write a report
    Acceptance(super::acceptance::Args),
    /// Find or install the programs that butler runs, and print where they are
    Tools(super::tools::Args),
    /// Write an archive without secrets, for a bug report
    Support(super::support::Args),
    /// Print a completion script for a shell
    Completions(super::manual::Completions),
    /// Print the man page
    Man(super::manual::Pages),
}
