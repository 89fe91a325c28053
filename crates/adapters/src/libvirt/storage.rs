//! The cluster's storage: a pool of its own, and its volumes in the pools that the file names.
//!
//! A volume has no metadata, so its name is its mark.

use uuid::Uuid;

use super::Libvirt;
use super::domain::Domain;
use super::pool::{Format, Pool};
use super::xml::element;
use butler_ports::{PortError, Presence, Result};

/// QEMU's user can enter it, and AppArmor and SELinux expect disks there.
const IMAGES: &str = "/var/lib/libvirt/images";

/// Starts the name of each of the cluster's volumes.
pub fn prefix(cluster: Uuid) -> String {
    format!("butler-{cluster}-")
}

/// An empty volume that makes the cluster present in a pool before it has any other there.
fn marker(cluster: Uuid) -> String {
    format!("{}marker", prefix(cluster))
}

impl Libvirt {
    pub(super) async fn pool_presence(&self, name: &str, id: Uuid) -> Result<Presence> {
        Ok(match self.own_pool(name, id).await? {
            None => Presence::Absent,
            Some(pool) if pool.is_running => Presence::Present,
            Some(_) => Presence::Outdated("it is stopped".into()),
        })
    }

    pub(super) async fn build_pool(&self, name: &str, id: Uuid) -> Result<()> {
        if self.require_free_pool_name(name, id).await?.is_none() {
            let path = element("path").text(format!("{IMAGES}/butler-{id}"));
            let pool = element("pool")
                .attr("type", "dir")
                .child(element("name").text(name))
                .child(element("uuid").text(id))
                .child(element("target").child(path));
            self.virsh
                .submit(&["pool-define"], &pool.to_string())
                .await?;
        }
        Pool::open(&self.virsh, name, id).await.map(drop)
    }

    /// Stops short of the pool itself while it holds anything more.
    pub(super) async fn remove_pool(&self, name: &str, id: Uuid) -> Result<()> {
        let Some(found) = self.own_pool(name, id).await? else {
            return Ok(());
        };
        let pool = Pool::open(&self.virsh, name, id).await?.unwrap_or(found);
        pool.command("pool-refresh").await?;
        pool.delete_unused(|it| it.starts_with(&prefix(id))).await?;
        if !pool.volumes().await?.is_empty() {
            return Err(PortError::Unavailable(
                "it holds volumes that are not butler's to delete".into(),
            ));
        }
        for command in ["pool-destroy", "pool-delete", "pool-undefine"] {
            pool.command(command).await?;
        }
        Ok(())
    }

    pub(super) async fn volumes_presence(&self, name: &str, id: Uuid) -> Result<Presence> {
        let Some(pool) = Pool::find(&self.virsh, name).await? else {
            return Ok(Presence::Absent);
        };
        pool.require_usable()?;
        let volumes = pool.volumes().await?;
        Ok(if volumes.contains(&marker(id)) {
            Presence::Present
        } else if volumes.iter().any(|it| it.starts_with(&prefix(id))) {
            Presence::Outdated("its marker is missing".into())
        } else {
            Presence::Absent
        })
    }

    pub(super) async fn mark_volumes(&self, name: &str, id: Uuid) -> Result<()> {
        let pool = Pool::open(&self.virsh, name, id).await?;
        let pool = pool.ok_or_else(|| Pool::missing(name))?;
        match pool.holds(&marker(id)).await? {
            true => Ok(()),
            false => pool.create(&marker(id), Format::Empty).await,
        }
    }

    pub(super) async fn remove_volumes(&self, name: &str, id: Uuid) -> Result<()> {
        match Pool::open(&self.virsh, name, id).await? {
            Some(pool) => pool.delete_unused(|it| it.starts_with(&prefix(id))).await,
            None => Ok(()),
        }
    }

    /// What keeps the cluster's storage, once all of it that can be deleted is gone.
    pub(super) async fn storage_user(&self, name: &str, id: Uuid) -> Result<Option<String>> {
        let pool = Pool::find(&self.virsh, name).await?;
        let Some(pool) = pool.filter(|it| it.is_running) else {
            return Ok(None);
        };
        let (ours, others): (Vec<_>, Vec<_>) =
            (pool.volumes().await?.into_iter()).partition(|it| it.starts_with(&prefix(id)));
        let domains = Domain::all_versions(&self.virsh).await?;
        let user = |volume: &String| {
            let domain = domains.iter().find(|it| it.uses_volume(volume))?;
            Some(format!(
                "the domain {} uses its volume {volume}",
                domain.name
            ))
        };
        let Some(users) = ours.iter().map(user).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let foreign = others.first().filter(|_| pool.info.uuid == id);
        let foreign = foreign.map(|it| format!("it holds the volume {it}, which is not butler's"));
        Ok(users.into_iter().next().or(foreign))
    }

    /// The cluster's own pool, if it has one yet.
    pub(super) async fn require_free_pool_name(
        &self,
        name: &str,
        id: Uuid,
    ) -> Result<Option<Pool<'_>>> {
        match Pool::find(&self.virsh, name).await? {
            Some(pool) if pool.info.uuid != id => Err(PortError::refused(
                format!("the name {name} is taken by a pool that this cluster did not create"),
                format!(
                    "butler leaves it alone: rename the cluster, or use it with `pool: {name}`"
                ),
            )),
            ours => Ok(ours),
        }
    }

    async fn own_pool(&self, name: &str, id: Uuid) -> Result<Option<Pool<'_>>> {
        let pool = Pool::find(&self.virsh, name).await?;
        Ok(pool.filter(|it| it.info.uuid == id))
    }
}
