//! The images that a node has been told to pull.

use std::collections::BTreeSet;
use std::time::Duration;

use tonic::Status;

use super::{Fleet, Image, Machine, MachineId};
use butler_talos_api::lifecycle::Containerd;

/// Each by where it is kept, and its name.
pub(super) type Images = BTreeSet<(Containerd, String)>;

impl Fleet {
    /// How long a pull has yet to take. One that is going to fail takes no time.
    pub fn pull_time(
        &mut self,
        id: MachineId,
        into: Containerd,
        name: &str,
    ) -> Result<Duration, Status> {
        let (pace, exists) = (self.pace, self.exists(id, name));
        let machine = self.machine(id)?;
        Ok(match exists && !machine.has_image(into, name)? {
            true => pace.of(&machine.hardware.name).pull(),
            false => Duration::ZERO,
        })
    }

    /// No registry is asked for an image that the node has.
    pub fn pull(&mut self, id: MachineId, into: Containerd, name: &str) -> Result<(), Status> {
        let exists = self.exists(id, name);
        let machine = self.machine(id)?;
        if !(exists || machine.has_image(into, name)?) {
            return Err(Status::not_found(format!(
                "error pulling image: failed to pull image {name:?}: {name}: not found"
            )));
        }
        machine.store(into)?.insert((into, name.into()));
        Ok(())
    }

    pub fn images(&mut self, id: MachineId, within: Containerd) -> Result<Vec<String>, Status> {
        let all = self.machine(id)?.store(within)?.iter();
        let here = all.filter(|(place, _)| *place == within);
        Ok(here.map(|(_, name)| name.clone()).collect())
    }

    /// Any image does that no fault has withdrawn, but for an installer that nobody can build.
    fn exists(&self, id: MachineId, name: &str) -> bool {
        let is_withdrawn = self.withdrawn_images.iter().any(|it| name.contains(it));
        !is_withdrawn && (!name.contains("installer") || self.installer(id, name).is_some())
    }

    /// One name serves every architecture, and a node pulls its own.
    pub(super) fn installer(&self, id: MachineId, name: &str) -> Option<Image> {
        let arch = self.machines.get(&id)?.hardware.mainboard.arch;
        self.factory.installer(name, arch).ok()
    }
}

impl Machine {
    pub(super) fn has_image(&mut self, within: Containerd, name: &str) -> Result<bool, Status> {
        Ok(self.store(within)?.contains(&(within, name.into())))
    }

    fn store(&mut self, of: Containerd) -> Result<&mut Images, Status> {
        match of {
            Containerd::IN_MEMORY => Ok(&mut self.running()?.pulled),
            Containerd::SYSTEM | Containerd::CRI if self.is_warm() => Ok(&mut self.pulled),
            Containerd::SYSTEM | Containerd::CRI => {
                Err(Status::unavailable("error connecting to containerd"))
            }
            _ => Err(Status::invalid_argument("invalid containerd namespace")),
        }
    }
}
