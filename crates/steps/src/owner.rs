//! Whose a release or an object is. butler takes nothing back, and deletes nothing of another's.

use std::collections::BTreeSet;

use futures::future::try_join_all;

use super::Result;
use super::cascade::{Cascade, erasure, is_data};
use super::kubernetes::{NAMESPACE, Object, Server};
use super::teardown::is_incidental;
use butler_manifests::addon::OWNER_LABEL;
use butler_model::{Consequence, StepId};

/// In the order of how surely a thing is out of butler's hands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Butler,
    /// Another add-on or release, or whoever ran Helm.
    Other,
    Flux,
}

impl Owner {
    /// As seen from the add-on or release `ours`. `None` for an object that nothing manages.
    pub fn of(object: &Object, ours: &str) -> Option<Self> {
        if object.is_flux_managed() {
            return Some(Self::Flux);
        }
        let manager = object.label(OWNER_LABEL).or(object.release())?;
        Some(if manager == ours {
            Self::Butler
        } else {
            Self::Other
        })
    }

    /// Who else manages something that would go with a definition or a namespace.
    pub async fn sharing(server: Server<'_>, holder: &Object, ours: &str) -> Result<Option<Self>> {
        let held = if holder.id.kind == NAMESPACE {
            let mut ids = server
                .kube
                .contents(server.address, &holder.id.name)
                .await?;
            ids.retain(|it| !is_incidental(it));
            let found = try_join_all(ids.into_iter().map(|id| server.get(id))).await?;
            found.into_iter().flatten().collect()
        } else {
            server
                .list(holder.defined_kind().as_slice(), None, "")
                .await?
        };
        let owners = held.iter().filter_map(|it| Self::of(it, ours));
        Ok(owners.max().filter(|it| *it != Self::Butler))
    }
}

/// Objects that are up for deletion, sorted by whether another's would go with them.
#[derive(Default)]
pub struct Deletion {
    pub due: Vec<Object>,
    /// They stay while another add-on or release needs them, which may be the next to go.
    pub shared: Vec<Object>,
    /// They stay, since Flux needs them.
    pub spared: Vec<Object>,
}

impl Deletion {
    pub async fn sort(server: Server<'_>, objects: Vec<Object>, ours: &str) -> Result<Self> {
        let mut sorted = Self::default();
        for object in objects {
            match Owner::sharing(server, &object, ours).await? {
                None | Some(Owner::Butler) => sorted.due.push(object),
                Some(Owner::Other) => sorted.shared.push(object),
                Some(Owner::Flux) => sorted.spared.push(object),
            }
        }
        Ok(sorted)
    }

    pub fn spares_any(&self) -> bool {
        !self.shared.is_empty() || !self.spared.is_empty()
    }

    /// The data that would go, and that which would once its other users have.
    pub async fn erasures(
        self,
        server: Server<'_>,
        step: &StepId,
        ours: &str,
    ) -> Result<Vec<Consequence>> {
        let at_worst = [self.due.clone(), self.shared].concat();
        let cascade = Cascade::read(server, &at_worst).await?;
        let certain = BTreeSet::from_iter(cascade.of(&self.due).into_iter().map(Object::uid));
        let list = |object: &Object| match certain.contains(object.uid()) {
            true => Some(erasure(step, object)),
            false if Owner::of(object, ours) > Some(Owner::Butler) => None,
            false => Some(erasure(step, object).uncertain()),
        };
        let lost = cascade.of(&at_worst).into_iter().filter(|it| is_data(it));
        Ok(lost.filter_map(list).collect())
    }
}
