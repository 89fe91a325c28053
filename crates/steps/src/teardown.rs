//! Taking things out of Kubernetes, one stage at a time. Each stage is worked out from what is
//! there now, so a teardown can stop anywhere and carry on.

use serde_json::json;

use super::kubernetes::{Object, POD, Server};
use super::{Remains, Result, StepError, some_of};
use butler_ports::ObjectRef;

/// The next stage of a teardown.
pub enum Teardown {
    Delete(Vec<Object>),
    /// Removes the finalizers of objects whose controller is gone.
    Release(Vec<Object>),
    Await(Vec<Object>),
}

impl Teardown {
    /// Deletes these objects, or waits for them if that has begun. `None` once there are none.
    pub fn delete(objects: Vec<Object>) -> Option<Self> {
        let (terminating, standing): (Vec<_>, Vec<_>) =
            objects.into_iter().partition(Object::is_terminating);
        if standing.is_empty() {
            Self::wait_for(terminating)
        } else {
            Some(Self::Delete(standing))
        }
    }

    pub fn wait_for(objects: Vec<Object>) -> Option<Self> {
        (!objects.is_empty()).then_some(Self::Await(objects))
    }

    /// Deletes definitions whose controllers have stopped. Their objects' finalizers would block
    /// that for ever, so those go first.
    pub async fn definitions(server: Server<'_>, definitions: Vec<Object>) -> Result<Option<Self>> {
        let kinds: Vec<_> = definitions
            .iter()
            .filter_map(Object::defined_kind)
            .collect();
        let mut held = server.list(&kinds, None, "").await?;
        held.retain(|object| object.text("/metadata/finalizers/0").is_some());
        Ok(if held.is_empty() {
            Self::delete(definitions)
        } else {
            Some(Self::Release(held))
        })
    }

    /// Deletes a namespace, unless somebody keeps anything of their own in it.
    pub async fn namespace(server: Server<'_>, namespace: Object) -> Result<Option<Self>> {
        let name = namespace.id.name.as_str();
        let is_vacant = async || {
            let mut contents = server.kube.contents(server.address, name).await?;
            contents.retain(|it| !is_incidental(it) && it.kind != POD);
            // With their workloads gone, Pods that had an owner are on their way out.
            let pods = server.list(&[POD], Some(name), "").await?;
            let is_owned = |pod: &Object| pod.text("/metadata/ownerReferences/0/kind").is_some();
            Ok::<_, StepError>(contents.is_empty() && pods.iter().all(is_owned))
        };
        let goes = namespace.is_terminating() || is_vacant().await?;
        Ok(Self::delete(Vec::from_iter(goes.then_some(namespace))))
    }

    pub fn describe(stage: Option<Self>) -> Remains {
        let names = |objects: Vec<Object>| some_of(objects.iter().map(|object| &object.id));
        match stage {
            None => Remains::Gone,
            Some(Self::Delete(it)) => Remains::Present(format!("deleting {}", names(it))),
            Some(Self::Release(it)) => Remains::Present(format!("releasing {}", names(it))),
            Some(Self::Await(it)) => Remains::Going(format!("still there: {}", names(it))),
        }
    }

    pub async fn carry_out(stage: Option<Self>, server: Server<'_>) -> Result<()> {
        match stage {
            Some(Self::Delete(objects)) => {
                for object in &objects {
                    server.delete(object).await?;
                }
            }
            Some(Self::Release(objects)) => {
                for object in &objects {
                    let patch = json!({"metadata": {"finalizers": null}});
                    server.patch(&object.id, patch).await?;
                }
            }
            Some(Self::Await(_)) | None => {}
        }
        Ok(())
    }
}

/// What Kubernetes puts in every namespace, or makes for other objects and removes with them.
pub fn is_incidental(object: &ObjectRef) -> bool {
    match object.kind.name.as_ref() {
        "ServiceAccount" => object.name == "default",
        "ConfigMap" => object.name == "kube-root-ca.crt",
        "ControllerRevision" | "ReplicaSet" => true,
        "Endpoints" | "EndpointSlice" | "Lease" | "PodMetrics" => true,
        _ => false,
    }
}
