//! Where add-ons come from.

use async_trait::async_trait;
use bytes::Bytes;

use super::Result;
use butler_spec::Source;

#[async_trait]
pub trait Sources: Send + Sync {
    /// A chart's archive, or else YAML. A source that has not changed gives the same bytes.
    async fn fetch(&self, source: &Source) -> Result<Bytes>;
}
