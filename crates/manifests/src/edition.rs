//! Which edition of butler's defaults a node is due, and where an old one does harm.

use std::collections::BTreeMap;

use super::{install_disk, node_addresses};
use butler_model::{Digest, Edition, NodeName, State, kind};
use butler_spec::{Node, Spec};

/// A default of an older edition that is worth a roll of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    ServiceAddress,
    InstallDisk,
}

impl Harm {
    pub const fn describe(self) -> &'static str {
        match self {
            Self::ServiceAddress => {
                "the kubelet and etcd can take a Service's address for their own"
            }
            Self::InstallDisk => "installing Talos again could erase one of the extra disks",
        }
    }

    fn of(edition: Edition, spec: &Spec, node: &Node<'_>) -> impl Iterator<Item = Self> + use<> {
        let is_first = edition < Edition::SECOND;
        let service_address = is_first
            && node_addresses::shares_link_with_services(spec, node.pool)
            && node_addresses::is_pinned(spec, node);
        let install_disk = is_first && install_disk::needs_selector(spec, node);
        let found = [
            service_address.then_some(Self::ServiceAddress),
            install_disk.then_some(Self::InstallDisk),
        ];
        found.into_iter().flatten()
    }
}

/// A node keeps its edition while that gives the config which it has, and otherwise gets the
/// newest. `inputs` is the digest of its request in an edition.
pub fn due(
    spec: &Spec,
    state: &State,
    node: &Node<'_>,
    inputs: impl FnOnce(Edition) -> Digest,
) -> Edition {
    let given = state.intent::<kind::Config>(Some(&node.name));
    let Some(given) = given.filter(|it| it.edition < Edition::NEWEST && !it.inherited) else {
        return Edition::NEWEST;
    };
    let is_upgraded =
        given.edition < spec.edition && Harm::of(given.edition, spec, node).next().is_some();
    // A config that was changed by hand has no inputs, and is put back as it was.
    match !is_upgraded && [Digest::ZERO, inputs(given.edition)].contains(&given.inputs) {
        true => given.edition,
        false => Edition::NEWEST,
    }
}

/// The nodes that `up` would leave with each harm.
pub fn harms(spec: &Spec, state: &State) -> BTreeMap<Harm, Vec<NodeName>> {
    let mut harms = BTreeMap::<_, Vec<_>>::new();
    for node in spec.node_diff(state).kept {
        let edition = super::machine_config::basis(spec, state, &node).edition;
        for harm in Harm::of(edition, spec, &node) {
            harms.entry(harm).or_default().push(node.name.clone());
        }
    }
    harms
}
