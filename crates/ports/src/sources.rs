//! Where add-ons and boot images come from.

use async_trait::async_trait;
use bytes::Bytes;
use url::Url;

use super::Result;
use butler_model::Digest;
use butler_spec::Source;

#[async_trait]
pub trait Sources: Send + Sync {
    /// A chart's archive, or else YAML. A source that has not changed gives the same bytes.
    async fn fetch(&self, source: &Source) -> Result<Bytes>;

    /// Gives an Image Factory a schematic, and returns its id there. Repeating it is harmless.
    async fn upload_schematic(&self, factory: &Url, schematic: &str) -> Result<Digest>;
}
