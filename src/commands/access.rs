//! `butler kubeconfig` and `butler talosconfig`.

use secrecy::{ExposeSecret, SecretString};

use super::merge;
use crate::setup::clusters::Selected;
use crate::setup::global::Global;
use crate::terminal::failure::Failure;
use crate::terminal::output::{self, Format};
use butler_manifests::first_document;
use butler_ports::{SecretFile, SecretStore};
use butler_remote::Snapshots;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print where the file is, not what it holds
    #[arg(long)]
    path: bool,
}

#[derive(Debug, clap::Args)]
pub struct KubeconfigArgs {
    #[command(flatten)]
    print: Args,

    /// Add the cluster to the files that kubectl reads, or update it there
    #[arg(long, conflicts_with = "path")]
    merge: bool,

    /// Merge it under this name, in place of the cluster's
    #[arg(long, requires = "merge", value_parser = entry_name)]
    name: Option<String>,
}

fn entry_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    (!text.is_empty() && text.chars().all(is_plain))
        .then(|| text.to_owned())
        .ok_or("use letters, digits, `-`, `_` and `.`")
}

pub async fn kubeconfig(global: &Global, args: KubeconfigArgs) -> Result<(), Failure> {
    if !args.merge {
        return run(global, SecretFile::Kubeconfig, &args.print).await;
    }
    let cluster = Selected::find(global)?.refreshed(Snapshots::Spared).await?;
    let own = read(&cluster, SecretFile::Kubeconfig)?;
    let name = args.name.as_ref().unwrap_or(&cluster.name);
    merge::run(&cluster, &own, name, global.output).await
}

pub async fn run(global: &Global, file: SecretFile, args: &Args) -> Result<(), Failure> {
    let cluster = Selected::find(global)?.refreshed(Snapshots::Spared).await?;
    let content = read(&cluster, file)?;
    let path = cluster.folder.path().join(file.name());
    if args.path && cluster.encrypted_dir.is_encrypted() {
        let name = file.name();
        return Err(Failure::new(format!(
            "the {name} is stored encrypted, so no program can read it there"
        ))
        .hint(format!("`butler {name}` prints it")));
    }
    let path = std::path::absolute(&path).unwrap_or(path);
    match (args.path, global.output) {
        (true, Format::Text) => output::text(&path.to_string_lossy()),
        (true, Format::Json) => output::json(&serde_json::json!({"path": path.to_string_lossy()})),
        (false, Format::Text) => output::raw(content.expose_secret().as_bytes()),
        (false, Format::Json) => output::json(&first_document(content.expose_secret())),
    }
}

fn read(cluster: &Selected, file: SecretFile) -> Result<SecretString, Failure> {
    (cluster.secret_store().read(file)?).ok_or_else(|| {
        let cause = format!("{} has no {}", cluster.name, file.name());
        Failure::new(cause).hint("`butler up` writes it")
    })
}

/// How the user gets at the cluster.
pub fn whereabouts(cluster: &Selected) -> String {
    if cluster.encrypted_dir.is_encrypted() {
        return "`butler kubeconfig` and `butler talosconfig` print the admin's credentials."
            .into();
    }
    let [kubeconfig, talosconfig] = [SecretFile::Kubeconfig, SecretFile::Talosconfig]
        .map(|it| cluster.secret_store().location(it));
    format!("kubeconfig:  {kubeconfig}\ntalosconfig: {talosconfig}")
}
