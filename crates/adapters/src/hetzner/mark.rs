//! The labels that prove something ours. They are part of the request that creates it.

use std::collections::BTreeMap;

use butler_model::{Claim, Identity, Placement, Role};

pub type Labels = BTreeMap<String, String>;

pub const CLUSTER: &str = "butler/cluster";
pub const CLUSTER_ID: &str = "butler/cluster-id";
pub const ROLE: &str = "butler/role";
pub const UUID: &str = "butler/uuid";
/// On a server that boots an ISO, until Talos is about to be installed.
pub const NEEDS_ISO: &str = "butler/needs-iso";

const NODE: &str = "butler/node";
const POOL: &str = "butler/pool";
const PLACE: &str = "butler/place";
const LOCATION: &str = "butler/location";

pub fn of_cluster(cluster: &Identity) -> Labels {
    Labels::from([
        (CLUSTER.into(), cluster.name.clone()),
        (CLUSTER_ID.into(), cluster.id.to_string()),
    ])
}

pub fn of_claim(claim: &Claim) -> Labels {
    let own = [
        (NODE, claim.node.to_string()),
        (POOL, claim.pool.clone()),
        (ROLE, claim.role.to_string()),
        (UUID, claim.uuid.to_string()),
        (PLACE, claim.placement.id.clone()),
        (LOCATION, claim.placement.host.clone()),
    ];
    let mut labels = of_cluster(&claim.cluster);
    labels.extend(own.map(|(key, value)| (key.to_owned(), value)));
    labels
}

/// Selects all that the cluster owns.
pub fn selector(cluster: &Identity) -> String {
    format!("{CLUSTER_ID}={}", cluster.id)
}

pub fn is_of(labels: &Labels, cluster: &Identity) -> bool {
    labels.get(CLUSTER_ID) == Some(&cluster.id.to_string())
}

/// The claim that a server was made for, by any butler.
pub fn claim(labels: &Labels) -> Option<Claim> {
    let text = |key: &str| labels.get(key).cloned();
    let roles = [Role::ControlPlane, Role::Worker];
    Some(Claim {
        cluster: Identity {
            name: text(CLUSTER)?,
            id: text(CLUSTER_ID)?.parse().ok()?,
        },
        node: text(NODE)?.as_str().into(),
        pool: text(POOL)?,
        role: (roles.into_iter()).find(|role| Some(role.to_string()) == text(ROLE))?,
        uuid: text(UUID)?.parse().ok()?,
        placement: Placement {
            id: text(PLACE)?,
            host: text(LOCATION)?,
        },
    })
}
