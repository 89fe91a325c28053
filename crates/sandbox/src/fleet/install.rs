//! Installing Talos. Until 1.13 a node is silent meanwhile; since then it answers with its config.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::machine::{Data, Installation, WARM_UP};
use super::{Config, Hardware, Image, Machine, Pace};
use crate::factory::Factory;
use butler_talos_api::block::{InstallPhase, InstallStatus};

/// How long the controller tries to pull an image that does not exist.
const PULL_TIMEOUT: Duration = Duration::from_mins(20);

/// One attempt at an install that goes on while the API is open.
pub(super) struct Install {
    /// The one that it began with.
    config: Arc<Config>,
    until: Instant,
    phase: InstallPhase,
    error: String,
}

impl Install {
    pub(super) fn begin(
        config: Arc<Config>,
        hardware: &Hardware,
        pace: Pace,
        factory: &Factory,
    ) -> Self {
        let (disks, arch) = (&hardware.disks, hardware.mainboard.arch);
        let is_unattended = config.installs_unattended();
        let lacks_image = config
            .installer()
            .is_some_and(|it| factory.installer(it, arch).is_err());
        let (phase, error, time) = if is_unattended && config.install_disk(disks).is_none() {
            (
                InstallPhase::Pending,
                "no disk matched the selector",
                WARM_UP,
            )
        } else if is_unattended && lacks_image {
            (InstallPhase::Installing, "", PULL_TIMEOUT)
        } else {
            (InstallPhase::Installing, "", pace.install)
        };
        Self {
            config,
            until: Instant::now() + time,
            phase,
            error: error.into(),
        }
    }
}

impl Machine {
    /// Talos does not look for a named disk until it installs, long after it said yes.
    pub(super) fn install(
        &mut self,
        config: Arc<Config>,
        running: Image,
        factory: &Factory,
    ) -> Result<(), String> {
        let disk =
            (config.install_disk(&self.hardware.disks)).ok_or("the install disk does not exist")?;
        let board = &self.hardware.mainboard;
        let image =
            (config.installer()).map_or(Ok(running), |it| factory.installer(it, board.arch));
        self.installation = Some(Installation {
            device: disk.device.clone(),
            image: board.installed(image.map_err(|it| it.to_string())?, Some(&config)),
            config: Some(config),
            data: Data::default(),
        });
        Ok(())
    }

    /// The boot sequence reboots whatever came of its install. The controller tries again with the
    /// config that the node has by then, and after a success stays up until that is on the disk.
    pub(super) fn advance_install(&mut self, pace: Pace, factory: &Factory) {
        let now = Instant::now();
        let Some(boot) = self.boot_mut() else { return };
        let Some((mut attempt, config)) = boot
            .install
            .take_if(|it| it.until <= now)
            .zip(boot.config.clone())
        else {
            return;
        };
        let running = boot.image.clone();
        if attempt.phase != InstallPhase::WaitingForReboot {
            self.trouble = self.install(attempt.config.clone(), running, factory).err();
        }
        if attempt.phase == InstallPhase::WaitingForReboot || !config.installs_unattended() {
            return self.restart(pace);
        }
        if let Some(installation) = &mut self.installation {
            installation.config = Some(config);
            (attempt.phase, attempt.until) = (InstallPhase::WaitingForReboot, now + WARM_UP);
        } else {
            attempt = Install::begin(
                config,
                &self.hardware,
                pace.of(&self.hardware.name),
                factory,
            );
        }
        if let Some(boot) = self.boot_mut() {
            boot.install = Some(attempt);
        }
    }

    pub fn install_status(&self) -> Option<InstallStatus> {
        let (config, attempt) = (self.config()?, self.boot()?.install.as_ref());
        let image = attempt.map_or(config, |it| &it.config).installer();
        config.installs_unattended().then(|| InstallStatus {
            image: image.unwrap_or_default().into(),
            phase: attempt
                .map_or(InstallPhase::Installed, |it| it.phase)
                .into(),
            error: attempt.map(|it| it.error.clone()).unwrap_or_default(),
        })
    }
}
