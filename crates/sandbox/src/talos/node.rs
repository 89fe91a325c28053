//! What a running node says about itself.

use tokio::time::Instant;

use crate::fleet::{Fleet, Machine, Platform, Post, Service};
use butler_model::Role;
use butler_talos_api::machine as api;

const ISO_BYTES: u64 = 300 << 20;

pub struct Node<'a> {
    pub fleet: &'a Fleet,
    pub machine: &'a Machine,
    pub post: Post,
}

impl Node<'_> {
    pub fn is_control_plane(&self) -> bool {
        self.machine
            .config()
            .is_some_and(|config| config.role == Role::ControlPlane)
    }

    /// Of the Talos that it runs.
    pub fn minor(&self) -> u64 {
        self.machine
            .boot()
            .map_or(0, |boot| boot.image.version.minor)
    }

    pub fn version(&self) -> api::Version {
        let image = self.machine.boot().map(|boot| &boot.image);
        api::Version {
            metadata: None,
            version: image.map(|image| api::VersionInfo {
                tag: format!("v{}", image.version),
                os: "linux".into(),
                arch: image.arch.to_string(),
            }),
            platform: image.map(|image| api::PlatformInfo {
                name: image.platform.name().into(),
                mode: if image.platform == Platform::Metal {
                    "metal"
                } else {
                    "cloud"
                }
                .into(),
            }),
            features: Some(api::FeaturesInfo { rbac: true }),
        }
    }

    pub fn disks(&self) -> api::Disks {
        let hardware = &self.machine.hardware;
        let read_only = |device: &str, kind: api::DiskType| api::Disk {
            size: ISO_BYTES,
            device_name: device.into(),
            r#type: kind.into(),
            readonly: true,
            ..Default::default()
        };
        let writable = hardware.disks.iter().map(|disk| api::Disk {
            size: disk.bytes,
            model: "QEMU HARDDISK".into(),
            device_name: disk.device.clone(),
            r#type: api::DiskType::Hdd.into(),
            system_disk: self.machine.system_disk() == Some(&disk.device),
            readonly: false,
        });
        // The kernel does not mark a CD-ROM drive read-only; only its type gives it away.
        let cdrom = hardware.cdrom.as_ref().map(|_| api::Disk {
            readonly: false,
            ..read_only("/dev/sr0", api::DiskType::Cd)
        });
        let root = read_only("/dev/loop0", api::DiskType::Unknown);
        api::Disks {
            metadata: None,
            disks: [root].into_iter().chain(writable).chain(cdrom).collect(),
        }
    }

    /// What the node's clock said at that moment.
    pub fn time(&self, at: Instant) -> Option<api::Timestamp> {
        self.machine.boot().map(|boot| boot.time(at).into())
    }

    pub fn services(&self) -> api::ServiceList {
        let services = self.fleet.services(self.post.machine);
        api::ServiceList {
            metadata: None,
            services: services.into_iter().map(|it| self.service(it)).collect(),
        }
    }

    fn service(&self, service: Service) -> api::ServiceInfo {
        let events = service.events.into_iter().map(|event| api::ServiceEvent {
            msg: event.message,
            state: event.state.into(),
            ts: self.time(event.at),
        });
        let events: Vec<_> = events.collect();
        let last = events.last().cloned().unwrap_or_default();
        api::ServiceInfo {
            id: service.id.into(),
            state: last.state,
            events: Some(api::ServiceEvents { events }),
            health: Some(api::ServiceHealth {
                unknown: service.healthy.is_none(),
                healthy: service.healthy == Some(true),
                last_change: last.ts,
            }),
        }
    }
}
