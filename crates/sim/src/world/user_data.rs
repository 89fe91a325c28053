//! The referee's rules for what users keep in Kubernetes: butler has none of it deleted without a
//! consent that names it, and takes back no release.

use serde_json::{Value, json};

use super::{Store, World};
use butler_model::{ConsequenceKind, StepKind};
use butler_ports::ObjectRef;

/// The steps that have objects deleted. Consent to wiping etcd excuses none of them.
const DELETERS: [StepKind; 5] = [
    StepKind::Addon,
    StepKind::Cni,
    StepKind::Flux,
    StepKind::FluxManifests,
    StepKind::FluxSync,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Author {
    Butler,
    User,
}

/// Marks an object as one that its user would miss.
pub fn with_data(mut object: Value) -> Value {
    object["holdsData"] = true.into();
    object
}

pub fn claim(namespace: &str, name: &str) -> Value {
    let metadata = json!({"name": name, "namespace": namespace});
    with_data(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata}))
}

/// Unless the user has deleted it.
pub(super) fn is_user_data(object: &Value) -> bool {
    object["holdsData"] == true && deleter(object) == Author::Butler
}

pub(super) fn deleter(object: &Value) -> Author {
    match object["isDiscarded"] == true {
        true => Author::User,
        false => Author::Butler,
    }
}

impl Store {
    pub fn delete_as(&mut self, author: Author, id: &ObjectRef) {
        if author == Author::User {
            self.patch(id, &json!({"isDiscarded": true}));
        }
        self.delete(id);
    }
}

impl World {
    pub fn note_push(&mut self, author: Author) {
        for etcd in self.etcds.values_mut() {
            etcd.store.pusher = Some(author);
        }
        self.stir();
    }

    /// Flux and the garbage collector may act on a call long after its run has ended.
    pub(super) fn note_consents(&mut self) {
        for consent in self.journaled.consents() {
            if consent.kind == ConsequenceKind::Erases
                && DELETERS.contains(&consent.step.kind)
                && !self.erasable.contains(consent)
            {
                self.erasable.push(consent.clone());
            }
        }
    }

    pub(super) fn judge_losses(&mut self, store: &mut Store) {
        for (id, object) in std::mem::take(&mut store.lost) {
            let uid = &object["metadata"]["uid"];
            if !(self.erasable.iter()).any(|it| it.is_unknown() || uid == it.uid.as_str()) {
                self.violation(format!("{id} was deleted without consent"));
            }
        }
    }

    /// Before Helm changes a release.
    pub fn judge_helm(&mut self, release: &str) {
        if self.is_taken_over(release) {
            self.violation(format!("the release {release} was taken back from Flux"));
        }
    }

    pub fn is_taken_over(&self, release: &str) -> bool {
        let mut objects = self.etcds.values().flat_map(|it| it.store.objects.values());
        objects.any(|it| it["metadata"]["labels"]["helm.toolkit.fluxcd.io/name"] == release)
    }
}
