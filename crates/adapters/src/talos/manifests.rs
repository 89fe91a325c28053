//! Reading the bootstrap manifests that a control plane has rendered.

use serde_json::Value;

use super::connection::{Connection, Stored};
use butler_ports::{PortError, Result};
use butler_talos_api::cosi;
use butler_talos_api::manifests::Manifest;

pub async fn built_in(node: &Connection) -> Result<Vec<Value>> {
    let objects = objects(&node.all_stored().await?).ok_or_else(|| node.malformed(cosi::LIST))?;
    if objects.is_empty() {
        let cause = format!("{} has rendered no bootstrap manifests", node.address);
        return Err(PortError::Unavailable(cause));
    }
    Ok(objects)
}

fn objects(manifests: &[Stored<Manifest>]) -> Option<Vec<Value>> {
    let mut objects = Vec::new();
    for manifest in manifests {
        if manifest.metadata.owner == Manifest::BUILT_IN {
            objects.extend(serde_saphyr::from_str::<Vec<Value>>(&manifest.yaml).ok()?);
        }
    }
    objects.retain(|it| it["kind"] != "Secret");
    Some(objects)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stored(owner: &str, yaml: &str) -> Stored<Manifest> {
        Stored {
            spec: Manifest {},
            yaml: yaml.to_owned(),
            metadata: cosi::Metadata {
                owner: owner.to_owned(),
                ..Default::default()
            },
        }
    }

    #[test]
    fn secrets_and_the_users_own_manifests_are_left_out() {
        let own = "- kind: Secret\n- kind: ConfigMap\n  data:\n    a: \"true\"\n";
        let found = objects(&[
            stored("k8s.ManifestController", own),
            stored("k8s.ExtraManifestController", "- kind: DaemonSet\n"),
        ]);
        let expected = json!({"kind": "ConfigMap", "data": {"a": "true"}});
        assert_eq!(found, Some(vec![expected]));
        assert_eq!(objects(&[stored(Manifest::BUILT_IN, "a: b")]), None);
    }
}
