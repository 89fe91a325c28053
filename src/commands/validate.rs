//! `butler validate`.

use crate::setup::clusters::Selected;
use crate::setup::file::ClusterFile;
use crate::setup::global::Global;
use crate::terminal::failure::Failure;
use crate::terminal::output::{self, Format};
use butler_manifests::review;
use butler_spec::{Host, Metal, Pool, Spec};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// With -o json, print patches, chart values and URLs as they are
    #[arg(long)]
    show_secrets: bool,
}

pub fn run(global: &Global, args: Args) -> Result<(), Failure> {
    let file = ClusterFile::read(global)?;
    let preview = file.preview(recorded(global, &file).as_ref())?;
    match global.output {
        Format::Json => match preview.to_json().map_err(Failure::new)? {
            spec if args.show_secrets => output::json(&spec),
            spec => output::json(&review::spec_without_secrets(&spec)),
        },
        Format::Text => output::text(&summary(&file, &preview.spec)),
    }
}

/// The file can be checked whatever has become of the cluster's state.
fn recorded(global: &Global, file: &ClusterFile) -> Option<Spec> {
    let cluster = Selected::of(global, file);
    let recorded = (cluster.state()).and_then(|state| cluster.recorded_spec(&state));
    recorded.unwrap_or_else(|Failure { cause, .. }| {
        output::warning(&format!("using the defaults of a new cluster: {cause}"));
        None
    })
}

fn summary(file: &ClusterFile, spec: &Spec) -> String {
    let header = [
        "POOL",
        "ROLE",
        "NODES",
        "CPU",
        "MEMORY",
        "DISK",
        "ADDRESSES",
    ];
    format!(
        "{} is valid: cluster {}, Talos v{}, Kubernetes {}\n\n{}",
        file.path().display(),
        spec.name,
        spec.talos.version,
        spec.kubernetes.version,
        match spec.inventory() {
            Some(inventory) => hardware(inventory, &spec.pools),
            None => output::table(header, spec.pools.iter().map(row)),
        },
    )
}

/// Each machine as it was read, and the pools that may take it.
fn hardware(inventory: &Metal, pools: &[Pool]) -> String {
    let or_dash = |text: Option<String>| text.filter(|it| !it.is_empty()).unwrap_or("-".into());
    let row = |host: &Host| {
        let takers = pools.iter().filter(|pool| host.suits(pool, pools));
        [
            host.hostname.clone(),
            or_dash(host.mac.map(String::from)),
            (host.static_address()).map_or(host.ip_address.to_string(), |it| it.to_string()),
            or_dash(host.disk.clone()),
            or_dash(host.bmc.as_ref().map(|bmc| bmc.url.authority().into())),
            or_dash(Some(
                Vec::from_iter(takers.map(|pool| pool.name.as_str())).join(", "),
            )),
        ]
    };
    let header = ["MACHINE", "MAC", "ADDRESS", "DISK", "BMC", "POOLS"];
    output::table(header, inventory.hardware.iter().map(row))
}

fn row(pool: &Pool) -> [String; 7] {
    let addresses = if pool.addresses.is_empty() {
        "DHCP"
    } else {
        "static"
    };
    let disks = [pool.disk].into_iter().chain(pool.extra_disks.clone());
    let disks: Vec<_> = disks.map(|size| size.to_string()).collect();
    // A server type decides the sizes, which only the provider knows.
    let [cpu, memory, disks] = match &pool.server_type {
        Some(name) => [(); 3].map(|()| format!("as {name}")),
        None => [
            pool.cpu.to_string(),
            pool.memory.to_string(),
            disks.join(" + "),
        ],
    };
    [
        pool.name.clone(),
        pool.role.to_string(),
        pool.count.to_string(),
        cpu,
        memory,
        disks,
        addresses.into(),
    ]
}
