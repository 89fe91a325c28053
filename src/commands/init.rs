//! `butler init`.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use secrecy::ExposeSecret;
use serde_json::json;

use crate::setup::file::{self, ClusterFile};
use crate::setup::global::Global;
use crate::terminal::failure::Failure;
use crate::terminal::output::{self, Format};
use butler_os::fs::{if_found, partial_file};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Where the machines come from
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    provider: Template,

    /// Convert the Go Butler's bootstrap.yaml
    #[arg(long, value_name = "FILE", conflicts_with = "provider")]
    from: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Template {
    #[default]
    Sandbox,
    Libvirt,
    Proxmox,
    Nutanix,
    Hetzner,
    Metal,
}

pub fn run(global: &Global, args: Args) -> Result<(), Failure> {
    let path = file::path_of(global);
    let (text, next) = match args.provider {
        Template::Sandbox => (
            include_str!("init/sandbox.yaml"),
            "run `butler plan`, then `butler up`",
        ),
        Template::Libvirt => (
            include_str!("init/libvirt.yaml"),
            "run `butler plan`, then `butler up`",
        ),
        Template::Metal => (
            include_str!("init/metal.yaml"),
            "put in your own machines and addresses, and run `butler plan`",
        ),
        Template::Proxmox => (
            include_str!("init/proxmox.yaml"),
            "put in your own hosts and addresses, and run `butler validate`",
        ),
        Template::Nutanix => (
            include_str!("init/nutanix.yaml"),
            "put in your own names and addresses, and run `butler validate`",
        ),
        Template::Hetzner => (
            include_str!("init/hetzner.yaml"),
            "put in your address, and run `butler validate`",
        ),
    };
    let next = match args.from {
        None => create(&path, text, 0o644).map(|()| next)?,
        Some(from) => convert(from, &path)?,
    };
    if let Err(error) = keep_out_of_git(&global.state_dir) {
        let state = global.state_dir.display();
        output::warning(&format!(
            "keep {state} out of Git, as it will hold private keys: {error}"
        ));
    }
    match global.output {
        Format::Json => output::json(&json!({"file": path.to_string_lossy()})),
        Format::Text => output::text(&format!("Wrote {}. Next, {next}.", path.display())),
    }
}

/// Says what to do next.
fn convert(from: PathBuf, path: &Path) -> Result<&'static str, Failure> {
    let old = ClusterFile::read_from(from)?;
    let yaml = old.converted().ok_or_else(|| {
        let cause = format!(
            "{} is not the Go Butler's bootstrap.yaml",
            old.path().display()
        );
        Failure::bad_input(cause).hint("it is a butler.yaml already; name it with -f")
    })?;
    create(path, yaml.expose_secret(), 0o600)?;
    Ok("replace any password in it with `{env: NAME}`, and run `butler validate`")
}

/// Writes a whole file or none, and never over another.
fn create(path: &Path, text: &str, mode: u32) -> Result<(), Failure> {
    let write = || {
        let mut file = partial_file(path)?;
        file.write_all(text.as_bytes())?;
        file.as_file()
            .set_permissions(Permissions::from_mode(mode))?;
        file.as_file().sync_all()?;
        file.persist_noclobber(path)?;
        Ok(())
    };
    write().map_err(|error: io::Error| match error.kind() {
        io::ErrorKind::AlreadyExists => {
            Failure::bad_input(format!("{} exists already", path.display()))
                .hint("init overwrites nothing: edit that file, or name a new one with -f")
        }
        kind => Failure::new(format!("cannot write {}: {kind}", path.display()))
            .hint("name a file in a folder that exists and that you can write to"),
    })
}

/// Adds the state folder to the working directory's .gitignore, if it lies below that.
fn keep_out_of_git(state: &Path) -> io::Result<()> {
    let (state, here) = (std::path::absolute(state)?, std::env::current_dir()?);
    let Ok(below) = state.strip_prefix(here) else {
        return Ok(());
    };
    if below.components().any(|part| part == Component::ParentDir) {
        return Ok(());
    }
    let is_plain = |name: &&str| {
        !name.is_empty() && !name.contains(|c: char| c.is_control() || "*?[\\".contains(c))
    };
    let name = below.to_str().filter(is_plain);
    let name = name.ok_or_else(|| io::Error::other("it has no plain name for .gitignore"))?;

    let rules = if_found(fs::read(".gitignore"))?.unwrap_or_default();
    let rules = String::from_utf8_lossy(&rules);
    let covers = |rule: &str| rule.trim_end().trim_end_matches("/*").trim_matches('/') == name;
    if rules.lines().any(covers) {
        return Ok(());
    }
    let gap = if rules.is_empty() || rules.ends_with('\n') {
        ""
    } else {
        "\n"
    };
    let mut file = File::options()
        .append(true)
        .create(true)
        .open(".gitignore")?;
    file.write_all(format!("{gap}/{name}/\n").as_bytes())
}
