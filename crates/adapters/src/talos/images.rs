//! Listing and pulling images, with whichever calls the node serves.

use std::collections::BTreeSet;

use tonic::Code;

use super::connection::{Connection, Failure};
use super::refusal;
use butler_ports::{Image, ImageStore, Result};
use butler_talos_api::lifecycle::{self, Containerd, Listed, Pulled};
use butler_talos_api::{cri, machine};

pub async fn missing(node: &Connection, images: &[Image]) -> Result<Vec<Image>> {
    let mut missing = images.to_vec();
    for store in BTreeSet::from_iter(images.iter().map(|it| it.store)) {
        let names = list(node, containerd(store)).await?;
        missing.retain(|it| it.store != store || !names.contains(&stored_name(&it.reference)));
    }
    Ok(missing)
}

/// Before Talos 1.13 only the CRI's instance can be reached. An installer that is pulled there is
/// known to exist, but the upgrade downloads it again.
pub async fn pull(node: &Connection, image: &Image) -> Result<()> {
    let containerd = containerd(image.store);
    let outcome = match pull_into(node, containerd, &image.reference).await {
        Err(failure) if failure.code == Some(Code::Unimplemented) => {
            let request = cri::ImagePullRequest {
                namespace: containerd.namespace,
                reference: image.reference.clone(),
            };
            let reply = node.call::<machine::Done>(cri::IMAGE_PULL, request);
            reply.await.map(drop)
        }
        outcome => outcome.map(drop),
    };
    outcome.map_err(|failure| refusal::of_pull(&failure))
}

/// Returns the name under which the node keeps the image.
pub async fn pull_into(
    node: &Connection,
    containerd: Containerd,
    reference: &str,
) -> Result<String, Failure> {
    let request = lifecycle::PullRequest {
        containerd: Some(containerd),
        image_ref: reference.into(),
    };
    let replies: Vec<Pulled> = node.collect(lifecycle::PULL, request).await?;
    (replies.into_iter().find_map(|it| it.name)).ok_or_else(|| node.malformed(lifecycle::PULL))
}

async fn list(node: &Connection, containerd: Containerd) -> Result<BTreeSet<String>, Failure> {
    let request = lifecycle::ListRequest {
        containerd: Some(containerd),
    };
    match node.collect::<Listed>(lifecycle::LIST, request).await {
        Err(failure) if failure.code == Some(Code::Unimplemented) => {
            let namespace = containerd.namespace;
            let request = cri::ImageListRequest { namespace };
            let listed: Vec<cri::ListedImage> = node.collect(cri::IMAGE_LIST, request).await?;
            Ok(listed.into_iter().map(|it| it.name).collect())
        }
        listed => Ok(listed?.into_iter().map(|it| it.name).collect()),
    }
}

const fn containerd(store: ImageStore) -> Containerd {
    match store {
        ImageStore::Installers => Containerd::IN_MEMORY,
        ImageStore::Services => Containerd::SYSTEM,
        ImageStore::Pods => Containerd::CRI,
    }
}

/// Talos fills in Docker's defaults, and drops a tag that comes with a digest.
fn stored_name(reference: &str) -> String {
    let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
    let (host, rest) = match reference.split_once('/') {
        Some(("index.docker.io", rest)) => ("docker.io", rest),
        Some((host, rest)) if is_host(host) => (host, rest),
        _ => ("docker.io", reference),
    };
    let (tagged, digest) = rest.split_once('@').unwrap_or((rest, ""));
    let (path, tag) = tagged.split_once(':').unwrap_or((tagged, "latest"));
    let is_official = host == "docker.io" && !path.contains('/');
    let library = if is_official { "library/" } else { "" };
    match digest {
        "" => format!("{host}/{library}{path}:{tag}"),
        _ => format!("{host}/{library}{path}@{digest}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_looked_for_under_the_name_that_talos_gives_it() {
        for (reference, stored) in [
            ("ghcr.io/a/kubelet:v1", "ghcr.io/a/kubelet:v1"),
            ("mirror:5000/kubelet", "mirror:5000/kubelet:latest"),
            ("localhost/kubelet:v1", "localhost/kubelet:v1"),
            ("ghcr.io/a/b:v1@sha256:0f", "ghcr.io/a/b@sha256:0f"),
            ("team/kubelet:v1", "docker.io/team/kubelet:v1"),
            ("kubelet:v1", "docker.io/library/kubelet:v1"),
            ("index.docker.io/etcd:v3", "docker.io/library/etcd:v3"),
        ] {
            assert_eq!(stored_name(reference), stored);
        }
    }
}
