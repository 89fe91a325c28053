//! The resources that describe the image which a node has booted.

use serde_json::json;

use super::node::Node;
use super::resources::resource;
use butler_talos_api::cosi::{Found, Singleton};
use butler_talos_api::image::{ExtensionMetadata, ExtensionStatus, SecurityState};

/// Each has its layer's number as its id. The sandbox gives them all Talos' version.
pub fn extensions(node: &Node) -> Vec<Found> {
    let Some(image) = node.machine.boot().map(|boot| &boot.image) else {
        return Vec::new();
    };
    let official = (image.extensions.iter()).map(|it| {
        (
            it.trim_start_matches("siderolabs/"),
            format!("v{}", image.version),
        )
    });
    let schematic = (image.schematic).map(|id| (ExtensionStatus::SCHEMATIC, id.to_string()));
    let status = |(layer, (name, version)): (usize, (&str, String))| {
        let metadata = json!({"name": name, "version": version});
        let yaml = json!({"image": format!("{layer}.sqsh"), "metadata": metadata});
        let name = name.into();
        let metadata = Some(ExtensionMetadata { name, version });
        resource(&layer.to_string(), &ExtensionStatus { metadata }, &yaml)
    };
    official.chain(schematic).enumerate().map(status).collect()
}

pub fn security_state(node: &Node) -> Found {
    let secure_boot = node.machine.has_secure_boot();
    let yaml = json!({"secureBoot": secure_boot});
    resource(SecurityState::ID, &SecurityState { secure_boot }, &yaml)
}
