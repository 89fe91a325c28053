//! Helm, as the several requests that it really makes, so that a crash can fall between them.

use std::net::Ipv4Addr;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::render::definition;
use super::{Memory, unavailable};
use crate::world::{SECRET, Store};
use butler_manifests::merge;
use butler_ports::{Helm, ObjectRef, Release, Result};
use butler_spec::Version;

/// A release's records, oldest first.
fn revisions(store: &Store, name: &str) -> Vec<(u32, ObjectRef, String)> {
    let of_release = store.of_kind("Secret").filter_map(|(id, secret)| {
        let labels = &secret["metadata"]["labels"];
        let number = labels["version"]
            .as_str()
            .filter(|_| labels["name"] == name)?;
        Some((
            number.parse().ok()?,
            id.clone(),
            labels["status"].as_str()?.to_owned(),
        ))
    });
    let mut revisions = Vec::from_iter(of_release);
    revisions.sort();
    revisions
}

/// What the chart renders to.
fn chart(release: &str, namespace: &str, masters: &Value) -> Vec<Value> {
    let workload = |kind, name, masters: &Value| {
        json!({
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"name": name, "namespace": namespace},
            "spec": {"replicas": 1, "masters": masters},
        })
    };
    let mut objects = match release {
        "kube-ovn" => vec![
            definition("kubeovn.io", "Subnet", "subnets"),
            workload("Deployment", "ovn-central", masters),
            workload("DaemonSet", "kube-ovn-cni", &Value::Null),
        ],
        "cilium" => vec![workload("DaemonSet", "cilium", &Value::Null)],
        _ => vec![workload("Deployment", "addon-chart", &Value::Null)],
    };
    let marks = json!({"metadata": {
        "labels": {"app.kubernetes.io/managed-by": "Helm"},
        "annotations": {
            "meta.helm.sh/release-name": release,
            "meta.helm.sh/release-namespace": namespace,
        },
    }});
    objects.iter_mut().for_each(|object| merge(object, &marks));
    objects
}

impl Memory {
    async fn set_status(&self, server: Ipv4Addr, record: ObjectRef, status: &str) -> Result<()> {
        let patch = json!({"metadata": {"labels": {"status": status}}});
        let update = move |store: &mut Store| {
            store.patch(&record, &patch);
            Ok(())
        };
        self.mutate("helm: update the release", server, update)
            .await
    }
}

#[async_trait]
impl Helm for Memory {
    async fn install(&self, server: Ipv4Addr, release: &Release) -> Result<()> {
        let Release {
            name, namespace, ..
        } = release;
        let last = self
            .read(server, |store| revisions(store, name).pop())
            .await?;
        let (number, status) = match last {
            None => (1, "pending-install"),
            Some((number, _, status)) if status == "deployed" => (number + 1, "pending-upgrade"),
            Some(_) => return unavailable("another operation is in progress"),
        };
        let record = SECRET.within(namespace, &format!("sh.helm.release.v1.{name}.v{number}"));
        let mut labels = json!(release.labels);
        let own =
            json!({"owner": "helm", "name": name, "status": status, "version": number.to_string()});
        merge(&mut labels, &own);
        let id = record.clone();
        let begin = move |store: &mut Store| match store.objects.contains_key(&id) {
            true => unavailable("the release exists"),
            false if !store.admits(&id) => unavailable("its namespace is not there"),
            false => {
                store.apply(&id, &json!({"metadata": {"labels": labels}}));
                Ok(())
            }
        };
        self.mutate("helm: begin the release", server, begin)
            .await?;
        for object in chart(name, namespace, &release.values["MASTER_NODES"]) {
            butler_ports::Kube::apply(self, server, "helm", &object).await?;
        }
        self.set_status(server, record, "deployed").await
    }

    async fn definitions(&self, _: &Release, _: Version) -> Result<String> {
        Ok(definition("addon.example", "Gadget", "gadgets").to_string())
    }

    async fn uninstall(&self, server: Ipv4Addr, namespace: &str, name: &str) -> Result<()> {
        let records = self.read(server, |store| revisions(store, name)).await?;
        let Some((_, last, _)) = records.last() else {
            return Ok(());
        };
        self.set_status(server, last.clone(), "uninstalling")
            .await?;
        let objects = chart(name, namespace, &Value::Null);
        let objects = objects.iter().rev().filter_map(ObjectRef::of);
        for id in objects.chain(records.into_iter().map(|(_, id, _)| id)) {
            let delete = move |store: &mut Store| {
                store.delete(&id);
                Ok(())
            };
            self.mutate("helm: delete an object", server, delete)
                .await?;
        }
        Ok(())
    }
}
