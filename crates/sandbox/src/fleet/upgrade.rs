//! Upgrading Talos: the checks before a node says yes, and those that its installer makes later.

use tonic::Status;

use super::boot::Departure;
use super::{Config, Fleet, Image, Machine, MachineId};
use crate::moment;
use butler_model::Role;
use butler_talos_api::lifecycle::Containerd;
use butler_talos_api::machine::UpgradeRequest;

impl Fleet {
    /// It looks for the installer only in memory, whatever the CRI has pulled.
    pub fn upgrade(&mut self, id: MachineId, request: &UpgradeRequest) -> Result<(), Status> {
        let reference = &request.image;
        let pulled = self.pull(id, Containerd::IN_MEMORY, reference).ok();
        let image = pulled.and(self.installer(id, reference)).ok_or_else(|| {
            Status::unknown(format!(
                "error validating installer image {reference:?}: failed to pull image: not found"
            ))
        })?;
        let config = self.machine(id)?.config();
        if config.is_some_and(|it| it.role == Role::ControlPlane) && !request.force {
            self.check_etcd_for_upgrade(id).map_err(Status::unknown)?;
        }
        let machine = self.machine(id)?;
        machine.running()?.depart(Departure::Upgrade(image));
        moment::note("upgrade-accepted", &machine.hardware.name);
        self.count_change(Some(id));
        Ok(())
    }

    /// It checks no etcd, and the old system runs on. The inner error is the installer's.
    pub fn install_pulled(
        &mut self,
        id: MachineId,
        from: Containerd,
        name: &str,
    ) -> Result<Result<(), String>, Status> {
        let image = self.installer(id, name);
        let machine = self.machine(id)?;
        let is_pulled = machine.has_image(from, name)?;
        let image = (image.filter(|_| is_pulled))
            .ok_or_else(|| Status::internal("upgrade failed: installer image not found"))?;
        let config = machine.config().cloned();
        let outcome = machine.run_installer(image, config.as_deref());
        self.count_change(Some(id));
        Ok(outcome)
    }

    fn check_etcd_for_upgrade(&self, id: MachineId) -> Result<(), String> {
        let etcd = (self.etcd_member(id))
            .filter(|&(cluster, _)| self.has_quorum(cluster))
            .and_then(|(cluster, _)| self.etcd.get(&cluster))
            .ok_or("failed to acquire upgrade mutex: etcdserver: no leader")?;
        let sick = (etcd.members.iter()).find(|it| it.is_learner() || !self.is_running(it));
        let cause = match (etcd.members.len(), sick) {
            (2, _) => "etcd member count(2) is insufficient to maintain quorum".to_owned(),
            (_, Some(member)) => format!("etcd member {:016x} is not healthy", member.id),
            (_, None) => return Ok(()),
        };
        Err(format!("error validating etcd for upgrade: {cause}"))
    }
}

impl Machine {
    /// Replaces the system and leaves STATE and EPHEMERAL. If it fails, the old system boots.
    /// `config` is the one in force: the installer never sees one that is staged.
    pub(super) fn run_installer(
        &mut self,
        image: Image,
        config: Option<&Config>,
    ) -> Result<(), String> {
        let installation = self.installation.as_mut().ok_or("system disk not found")?;
        let (host, target) = (&installation.image.version, &image.version);
        if host.minor < target.minor.saturating_sub(2) {
            return Err(format!(
                "host version {host} is too old to upgrade to Talos {target}"
            ));
        }
        if host.minor > target.minor.saturating_add(1) {
            return Err(format!(
                "host version {host} is too new to downgrade to Talos {target}"
            ));
        }
        if let Some(config) = config {
            Config::parse(&config.bytes, &image)?;
        }
        installation.image = self.hardware.mainboard.installed(image, config);
        Ok(())
    }
}
