//! The containers that applying manifests would take back to an older release.

use std::collections::BTreeMap;

use butler_manifests::release_of;
use butler_model::{Consequence, StepId, Version};
use serde_json::Value;

use super::kubernetes::{Object, describes};

/// `namespace` is that of a manifest which names none.
pub fn downgrades(
    step: &StepId,
    live: &[Object],
    manifests: &[Value],
    namespace: &str,
) -> Vec<Consequence> {
    let mut all = Vec::new();
    for object in live {
        let manifest = (manifests.iter()).find(|it| describes(it, namespace, &object.id));
        let running = releases(&object.body);
        for (container, to) in manifest.map(releases).unwrap_or_default() {
            if let Some(from) = running.get(&container).filter(|from| to < **from) {
                let what = format!("{} in {}", container.1, object.id);
                all.push(Consequence::downgrades(step, what, from, to));
            }
        }
    }
    all
}

/// By container, and the last part of its image's name, which a mirror keeps.
fn releases(workload: &Value) -> BTreeMap<(&str, &str), Version> {
    let containers = workload["spec"]["template"]["spec"]["containers"].as_array();
    let releases = containers.into_iter().flatten().filter_map(|container| {
        let image = container["image"].as_str()?;
        let name = image.rsplit('/').next()?.split(':').next()?;
        Some(((container["name"].as_str()?, name), release_of(image)?))
    });
    releases.collect()
}
