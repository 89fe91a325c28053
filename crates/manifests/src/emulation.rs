//! The machine config that lets a node work on an emulated CPU. Few of Talos' probes and timeouts
//! can be changed, so this cuts work and shares out the rest.

use serde_json::{Value, json};

use super::merge;
use butler_model::Role;
use butler_spec::Spec;

pub fn settings(spec: &Spec, role: Role) -> Value {
    let mut settings = json!({
        "machine": {
            "env": go_runtime(),
            // At 39 each, these three outweigh all Pods. On a busy CPU the API server then misses
            // its clients' deadlines, and their retries take the rest.
            "sysfs": {
                "fs/cgroup/init/cpu.weight": "10",
                "fs/cgroup/system/cpu.weight": "20",
                "fs/cgroup/podruntime/cpu.weight": "50",
            },
            "kubelet": {"extraArgs": {"housekeeping-interval": "60s"}},
        },
    });
    if role == Role::ControlPlane {
        merge(&mut settings, &control_plane());
    }
    if role == Role::ControlPlane && spec.talos.is_split() {
        // Only this layout gives the API server probes, which would kill a slow one.
        settings["cluster"]["apiServer"]["startupProbes"] = false.into();
    }
    settings
}

/// Switching threads is what an emulator does worst, and collecting garbage less often is cheap.
fn go_runtime() -> Value {
    json!({"GOMAXPROCS": "1", "GOGC": "200"})
}

/// The scheduler has 30 s to make its RSA keys, and 1 s to answer each probe, so it gets the
/// largest share, which a request is. Neither it nor the controller manager gives up on a slow API
/// server, at its start or over its lease.
fn control_plane() -> Value {
    let component = |cpu| json!({"resources": {"requests": {"cpu": cpu}}, "env": go_runtime()});
    let client = |cpu| {
        let mut settings = component(cpu);
        settings["extraArgs"] = json!({
            "authentication-skip-lookup": "true",
            "leader-elect-lease-duration": "60s",
            "leader-elect-renew-deadline": "50s",
            "leader-elect-retry-period": "10s",
        });
        settings
    };
    json!({"cluster": {
        "apiServer": component("400m"),
        "controllerManager": client("200m"),
        "scheduler": client("600m"),
    }})
}
