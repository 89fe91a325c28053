//! The machine config that lets a control plane come up on an emulated CPU.

use serde_json::{Value, json};

/// Talos gives the scheduler 30 s to start and the controller manager 60 s, and no key changes
/// those probes. Each first makes an RSA key while the API server takes all the CPU that it can, so
/// they get a larger share, which a request is. Longer leases let them outlast a slow API server.
pub fn control_plane() -> Value {
    let component = |cpu: &str| {
        json!({
            "resources": {"requests": {"cpu": cpu}},
            "extraArgs": {
                "leader-elect-lease-duration": "60s",
                "leader-elect-renew-deadline": "50s",
                "leader-elect-retry-period": "5s",
            },
        })
    };
    json!({"cluster": {"scheduler": component("400m"), "controllerManager": component("200m")}})
}
