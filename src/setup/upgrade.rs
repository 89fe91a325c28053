//! What `--upgrade` makes of the file's channels.

use url::Url;

use super::file::ClusterFile;
use super::global::Global;
use crate::terminal::failure::Failure;
use crate::terminal::output;
use butler_adapters::published;
use butler_model::{State, Version};
use butler_plan::{awaits_manifests, is_rolling};
use butler_spec::{Published, Spec, is_loopback};

const REGISTRY: &str = "BUTLER_KUBELET_REGISTRY";

/// Lets the channels move on. `saved` is what upstream had published when a plan was saved, and
/// takes the place of asking it.
pub async fn apply(
    global: &Global,
    file: ClusterFile,
    (recorded, state): (Option<&Spec>, &State),
    saved: Option<Published>,
) -> Result<ClusterFile, Failure> {
    // An upgrade that was interrupted is finished, and not taken a minor further.
    if recorded.is_some_and(|it| is_rolling(it, state) || awaits_manifests(it, state)) {
        return Ok(file);
    }
    // A cluster that is half built can take no other Talos, so a new patch must not stop its build.
    let is_half_built = state.machines().next().is_some() && !state.in_service();
    if saved.is_some() || global.offline || is_half_built {
        return Ok(file.upgrading(saved.unwrap_or_default()));
    }
    let file = file.upgrading(Published::default());
    let (factory, registry) = (file.preview(recorded)?.spec.talos.factory, registry()?);
    // The sandbox never leaves this computer.
    let may_ask = |url| file.sandbox().is_none() || is_loopback(url);
    let (talos, kubernetes) = file.channels();
    let (talos, kubernetes) = tokio::join!(
        ask(
            "Talos",
            talos && may_ask(&factory),
            published::talos(&factory)
        ),
        ask(
            "Kubernetes",
            kubernetes && may_ask(&registry),
            published::kubernetes(&registry)
        ),
    );
    Ok(file.upgrading(Published { talos, kubernetes }))
}

async fn ask(
    product: &str,
    is_wanted: bool,
    question: impl Future<Output = butler_ports::Result<Vec<Version>>>,
) -> Vec<Version> {
    if !is_wanted {
        return Vec::new();
    }
    question.await.unwrap_or_else(|error| {
        output::warning(&format!(
            "{product} goes no further than the releases that this butler knows: {error}"
        ));
        Vec::new()
    })
}

fn registry() -> Result<Url, Failure> {
    let named = std::env::var(REGISTRY).ok().filter(|it| !it.is_empty());
    let url = Url::parse(named.as_deref().unwrap_or("https://ghcr.io")).ok();
    (url.filter(|it| ["https", "http"].contains(&it.scheme()))).ok_or_else(|| {
        Failure::bad_input(format!("{REGISTRY} is not the address of a registry"))
            .hint("write it as in `https://ghcr.io`, or unset it")
    })
}
