//! The Talos Image Factory.

use async_trait::async_trait;

use super::Result;
use butler_model::Digest;
use butler_spec::Version;

#[async_trait]
pub trait Factory: Send + Sync {
    /// Gives it a schematic, and returns its id there. Repeating it is harmless. It takes any names,
    /// and fails only when it is asked for an image.
    async fn upload(&self, schematic: &str) -> Result<Digest>;

    /// What it can add to this release.
    async fn catalog(&self, talos: Version) -> Result<Catalog>;
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    /// As in `siderolabs/iscsi-tools`.
    pub extensions: Vec<String>,
    /// As in `rpi_generic`.
    pub overlays: Vec<String>,
}
