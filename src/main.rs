//! butler takes one YAML file to a running Talos Linux Kubernetes cluster under Flux, and picks up
//! where it left off after any failure.

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}
