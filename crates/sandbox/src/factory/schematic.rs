//! A schematic as the factory reads it, and as it writes it back to find its id.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::yaml::Tree;
use butler_model::Digest;

pub const GUEST_AGENT: &str = "siderolabs/qemu-guest-agent";

/// Every field, in the order in which it is written among its siblings.
const ORDER: &str = "overlay image name options customization embeddedMachineConfiguration \
    extraKernelArgs meta key value systemExtensions officialExtensions bootloader secureboot \
    enrollKeys includeWellKnownCertificates diskImage sectorSize";
/// Those that are written even if they are empty.
const ALWAYS: [&str; 5] = ["customization", "image", "name", "key", "value"];

macro_rules! strict {
    ($($block:item)+) => {$(
        #[derive(Default, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        $block
    )+};
}

strict! {
    pub struct Schematic {
        overlay: Overlay,
        customization: Customization,
    }

    struct Overlay {
        image: String,
        name: String,
        options: Map<String, Value>,
    }

    struct Customization {
        embedded_machine_configuration: String,
        extra_kernel_args: Vec<String>,
        meta: Vec<Meta>,
        system_extensions: Extensions,
        bootloader: String,
        secureboot: SecureBoot,
        disk_image: DiskImage,
    }

    struct Meta {
        key: u8,
        value: String,
    }

    struct Extensions {
        official_extensions: Vec<String>,
    }

    struct SecureBoot {
        enroll_keys: String,
        include_well_known_certificates: bool,
    }

    struct DiskImage {
        sector_size: u32,
    }
}

impl Schematic {
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        if text.trim_ascii().is_empty() {
            return Err("EOF".into());
        }
        let mut options = serde_saphyr::Options::default();
        options.strict_booleans = true;
        serde_saphyr::from_slice_with_options(text, options)
            .map_err(|error| error.to_string().lines().take(1).collect())
    }

    pub fn with_guest_agent() -> Self {
        let mut schematic = Self::default();
        let extensions = &mut schematic.customization.system_extensions;
        extensions.official_extensions.push(GUEST_AGENT.into());
        schematic
    }

    pub fn extensions(&self) -> &[String] {
        &self.customization.system_extensions.official_extensions
    }

    pub fn kernel_args(&self) -> &[String] {
        &self.customization.extra_kernel_args
    }

    pub fn overlay(&self) -> Option<&str> {
        Some(self.overlay.name.as_str()).filter(|it| !it.is_empty())
    }

    pub fn canonical(&self) -> String {
        fields(&json!(self)).to_string()
    }

    pub fn id(&self) -> Digest {
        Digest::of(self.canonical())
    }
}

fn fields(value: &Value) -> Tree {
    let field = |name: &str| {
        let is_written = |it: &&Value| ALWAYS.contains(&name) || !is_zero(name, it);
        let value = value.get(name).filter(is_written)?;
        let tree = match name {
            "options" => Tree::sorted(value),
            _ => fields(value),
        };
        Some((name.to_owned(), tree))
    };
    match value {
        Value::Object(_) => Tree::Map(ORDER.split(' ').filter_map(field).collect()),
        Value::Array(items) => Tree::List(items.iter().map(fields).collect()),
        scalar => Tree::sorted(scalar),
    }
}

fn is_zero(name: &str, value: &Value) -> bool {
    match value {
        Value::Object(options) if name == "options" => options.is_empty(),
        Value::Object(block) => block.iter().all(|(name, it)| is_zero(name, it)),
        Value::Array(items) => items.is_empty(),
        scalar => *scalar == "" || *scalar == 0 || *scalar == false,
    }
}
