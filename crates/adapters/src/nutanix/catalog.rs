//! What the file names in Prism, by name or by UUID. Each is looked up once a run.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::Nutanix;
use super::api::{CLUSTERS, CONTAINERS, IMAGES, SUBNETS, equals};
use crate::list;
use butler_ports::{PortError, Result};

#[derive(Default)]
pub struct Catalog {
    cluster: OnceCell<Entity>,
    subnet: OnceCell<Entity>,
    container: OnceCell<Entity>,
    image: OnceCell<Entity>,
}

/// A cluster, a subnet, a storage container, an image or a category.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Entity(pub Value);

impl Entity {
    pub fn id(&self) -> &str {
        let id = self.0["containerExtId"].as_str();
        id.or(self.0["extId"].as_str()).unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.0["name"].as_str().unwrap_or_default()
    }

    /// The range of a subnet whose addresses Prism manages.
    pub fn managed_range(&self) -> Option<Ipv4Net> {
        let range = &self.0["ipConfig"][0]["ipv4"]["ipSubnet"];
        let address: Ipv4Addr = range["ip"]["value"].as_str()?.parse().ok()?;
        Ipv4Net::new(address, range["prefixLength"].as_u64()?.try_into().ok()?).ok()
    }

    /// The subnet of a VPC belongs to no cluster, and is open to all.
    fn is_open_to(&self, cluster: &str) -> bool {
        let listed = self.0["clusterReferenceList"]
            .as_array()
            .into_iter()
            .flatten();
        let named = [&self.0["clusterReference"], &self.0["clusterExtId"]];
        let owners = Vec::from_iter(listed.chain(named).filter_map(Value::as_str));
        owners.is_empty() || owners.contains(&cluster)
    }

    /// Prism Central lists itself among the clusters.
    fn runs_vms(&self) -> bool {
        let functions = self.0["config"]["clusterFunction"].as_array();
        functions.is_none_or(|all| all.iter().all(|it| it != "PRISM_CENTRAL"))
    }
}

impl Nutanix {
    pub(super) async fn cluster(&self) -> Result<&Entity> {
        let find = || {
            self.resolve(
                CLUSTERS,
                ("cluster", &self.settings.cluster),
                Entity::runs_vms,
            )
        };
        self.catalog.cluster.get_or_try_init(find).await
    }

    pub(super) async fn subnet(&self) -> Result<&Entity> {
        let cluster = self.cluster().await?.id();
        let suits = move |it: &Entity| it.is_open_to(cluster);
        let find = || self.resolve(SUBNETS, ("subnet", &self.settings.subnet), suits);
        self.catalog.subnet.get_or_try_init(find).await
    }

    pub(super) async fn container(&self) -> Result<Option<&Entity>> {
        let Some(wanted) = &self.settings.storage_container else {
            return Ok(None);
        };
        let cluster = self.cluster().await?.id();
        let suits = move |it: &Entity| it.is_open_to(cluster);
        let find = || self.resolve(CONTAINERS, ("storageContainer", wanted), suits);
        self.catalog.container.get_or_try_init(find).await.map(Some)
    }

    /// The ISO image with this name or UUID. A run boots only one.
    pub(super) async fn iso(&self, wanted: &str) -> Result<&Entity> {
        let is_iso = |it: &Entity| it.0["type"] == "ISO_IMAGE";
        let find = || self.resolve(IMAGES, ("image", wanted), is_iso);
        self.catalog.image.get_or_try_init(find).await
    }

    /// The one suitable entity that the file's `key` stands for.
    async fn resolve(
        &self,
        collection: &str,
        (key, wanted): (&str, &str),
        suits: impl Fn(&Entity) -> bool + Send,
    ) -> Result<Entity> {
        let mut found: Vec<Entity> = match wanted.parse::<Uuid>() {
            Ok(id) => match self.api.read(collection, &id.to_string()).await? {
                Some(answer) => vec![answer.data()?],
                None => Vec::new(),
            },
            Err(_) => (self.api.list(collection, Some(equals("name", wanted)))).await?,
        };
        found.retain(&suits);
        if found.len() > 1 {
            return Err(PortError::refused(
                format!("{wanted} is the name of more than one {key}"),
                format!(
                    "set `{key}` to one of: {}",
                    list(found.iter().map(Entity::id))
                ),
            ));
        }
        if let Some(entity) = found.pop() {
            return Ok(entity);
        }
        let mut others: Vec<Entity> = self.api.list(collection, None).await?;
        others.retain(&suits);
        Err(PortError::refused(
            format!("Prism shows no usable {key} {wanted}"),
            format!(
                "if it exists, let the account view it. Otherwise set `{key}` to one of: {}",
                list(others.iter().map(Entity::name))
            ),
        ))
    }
}
