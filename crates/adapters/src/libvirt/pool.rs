//! A storage pool and its volumes. butler touches no file of the host's itself.

use serde::Deserialize;
use uuid::Uuid;

use super::domain::{Disk, Domain};
use super::virsh::{Content, Virsh};
use super::xml::{self, element};
use butler_ports::{PortError, Result};
use butler_spec::Size;

pub struct Pool<'a> {
    virsh: &'a Virsh,
    pub info: Info,
    pub is_running: bool,
}

#[derive(Debug, Deserialize)]
pub struct Info {
    #[serde(rename = "@type")]
    kind: String,
    pub name: String,
    pub uuid: Uuid,
    /// In bytes.
    pub available: u64,
    #[serde(default)]
    target: Target,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Target {
    path: String,
}

pub enum Format {
    /// Sparse, and of this size to the guest.
    Qcow2(Size),
    Empty,
}

impl Format {
    /// The XML of a new volume.
    fn volume(self, name: &str) -> String {
        let (format, mib) = match self {
            Self::Qcow2(size) => ("qcow2", size.mib()),
            Self::Empty => ("raw", 0),
        };
        element("volume")
            .child(element("name").text(name))
            .child(element("capacity").attr("unit", "MiB").text(mib))
            .child(element("allocation").text(0))
            .child(element("target").child(element("format").attr("type", format)))
            .to_string()
    }
}

impl<'a> Pool<'a> {
    pub async fn find(virsh: &'a Virsh, name: &str) -> Result<Option<Self>> {
        let is_listed = |names: Vec<String>| names.iter().any(|it| it == name);
        if !is_listed(virsh.list(&["pool-list", "--all", "--name"]).await?) {
            return Ok(None);
        }
        Ok(Some(Self {
            virsh,
            info: xml::parse(&virsh.read(&["pool-dumpxml", "--pool", name]).await?)?,
            is_running: is_listed(virsh.list(&["pool-list", "--name"]).await?),
        }))
    }

    pub async fn all(virsh: &'a Virsh) -> Result<Vec<Self>> {
        let uuids = virsh.uuids(&["pool-list", "--all"]).await?;
        let running = virsh.uuids(&["pool-list"]).await?;
        let pool = |info: Info| Self {
            virsh,
            is_running: running.contains(&info.uuid),
            info,
        };
        let all = virsh.dump("pool-dumpxml", &uuids).await?;
        Ok(all.into_iter().map(pool).collect())
    }

    /// Finds it, and starts it if it is the cluster's own.
    pub async fn open(virsh: &'a Virsh, name: &str, cluster: Uuid) -> Result<Option<Self>> {
        let Some(mut pool) = Self::find(virsh, name).await? else {
            return Ok(None);
        };
        if !pool.is_running && pool.info.uuid == cluster {
            pool.command("pool-build").await?;
            pool.command("pool-start").await?;
            pool.is_running = true;
        }
        pool.require_usable().map(|()| Some(pool))
    }

    pub fn missing(name: &str) -> PortError {
        PortError::refused(
            format!("libvirt has no storage pool {name}"),
            format!(
                "name one that `sudo virsh pool-list --all` shows, or make it with `sudo virsh \
                 pool-define-as {name} dir --target FOLDER` and `sudo virsh pool-start {name} --build`"
            ),
        )
    }

    pub fn is_usable(&self) -> bool {
        self.require_usable().is_ok()
    }

    pub fn require_usable(&self) -> Result<()> {
        let Info { name, kind, .. } = &self.info;
        if !["dir", "fs", "netfs"].contains(&kind.as_str()) {
            let cause = format!("the pool {name} is of type {kind}, and butler's disks are files");
            let hint = "name a pool of type dir, fs or netfs, or none for butler to make one";
            return Err(PortError::refused(cause, hint));
        }
        if !self.is_running {
            let hint = format!("run `sudo virsh pool-start {name}` on libvirt's host");
            return Err(PortError::refused(
                format!("the pool {name} is stopped"),
                hint,
            ));
        }
        Ok(())
    }

    pub fn has_folder_of(&self, disk: &Disk) -> bool {
        !disk.folder().is_empty() && disk.folder() == self.info.target.path
    }

    pub fn path_of(&self, volume: &str) -> String {
        format!("{}/{volume}", self.info.target.path)
    }

    /// The names, cut at the first space, which none of butler's has.
    pub async fn volumes(&self) -> Result<Vec<String>> {
        let rows = self.virsh.list(&["vol-list", &self.id()]).await?;
        let names = rows.iter().filter_map(|row| row.split_whitespace().next());
        Ok(names.map(str::to_owned).collect())
    }

    pub async fn holds(&self, name: &str) -> Result<bool> {
        Ok(self.volumes().await?.iter().any(|it| it == name))
    }

    pub async fn create(&self, name: &str, format: Format) -> Result<()> {
        let command = ["vol-create", "--pool", &self.id()];
        self.virsh.submit(&command, &format.volume(name)).await
    }

    /// Uploads a volume, in place of any of that name.
    pub async fn store(&self, name: &str, format: Format, content: Content<'_>) -> Result<()> {
        self.delete_if_present(name).await?;
        self.create(name, format).await?;
        self.virsh.upload(self.info.uuid, name, content).await
    }

    /// Makes a disk from an image, in place of any of that name. It is a whole copy, so that it
    /// outlives the image.
    pub async fn copy(&self, (from, image): (&Self, &str), name: &str, size: Size) -> Result<()> {
        self.delete_if_present(name).await?;
        let copy = [
            "vol-create-from",
            "--pool",
            &self.id(),
            "--inputpool",
            &from.id(),
            "--vol",
            image,
        ];
        (self.virsh.submit(&copy, &Format::Qcow2(size).volume(name))).await?;
        // The copy is as large as the image, whatever libvirt was asked for.
        self.grow(name, size).await
    }

    /// Sees to it that there is a disk of this name, and of at least this size.
    pub async fn provide(&self, name: &str, size: Size) -> Result<()> {
        match self.holds(name).await? {
            true => self.grow(name, size).await,
            false => self.create(name, Format::Qcow2(size)).await,
        }
    }

    async fn grow(&self, name: &str, size: Size) -> Result<()> {
        #[derive(Deserialize)]
        struct Volume {
            /// In bytes.
            capacity: u64,
        }

        let pool = self.id();
        let on = |command| [command, "--pool", &pool, "--vol", name];
        // This also makes libvirt look at the file again. It resizes by what it last saw.
        let volume: Volume = xml::parse(&self.virsh.read(&on("vol-dumpxml")).await?)?;
        if volume.capacity >> 20 >= size.mib() {
            return Ok(());
        }
        let capacity = format!("--capacity={}MiB", size.mib());
        (self
            .virsh
            .change(&[&on("vol-resize")[..], &[&capacity]].concat()))
        .await
    }

    pub async fn delete_if_present(&self, name: &str) -> Result<()> {
        match self.holds(name).await? {
            true => self.delete(name).await,
            false => Ok(()),
        }
    }

    /// Deletes the volumes that `is_ours` picks, apart from those that a domain uses.
    pub async fn delete_unused(&self, is_ours: impl Fn(&String) -> bool) -> Result<()> {
        let ours = Vec::from_iter(self.volumes().await?.into_iter().filter(is_ours));
        if ours.is_empty() {
            return Ok(());
        }
        let domains = Domain::all_versions(self.virsh).await?;
        for volume in ours {
            if !domains.iter().any(|it| it.uses_volume(&volume)) {
                self.delete(&volume).await?;
            }
        }
        Ok(())
    }

    pub async fn command(&self, command: &str) -> Result<()> {
        self.virsh.change(&[command, &self.id()]).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let command = ["vol-delete", "--pool", &self.id(), "--vol", name];
        self.virsh.change(&command).await
    }

    fn id(&self) -> String {
        self.info.uuid.to_string()
    }
}
