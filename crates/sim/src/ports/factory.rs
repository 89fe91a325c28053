//! The Image Factory.

use async_trait::async_trait;

use super::Memory;
use crate::world::World;
use butler_model::Digest;
use butler_ports::{Catalog, Factory, Result};
use butler_spec::Version;

#[async_trait]
impl Factory for Memory {
    async fn upload(&self, schematic: &str) -> Result<Digest> {
        let (id, text) = (Digest::of(schematic), schematic.to_owned());
        let upload = move |world: &mut World| {
            world.schematics.insert(id, text.clone());
            Ok(())
        };
        (self.wire.change("upload a schematic", upload).await).map(|()| id)
    }

    async fn catalog(&self, _: Version) -> Result<Catalog> {
        let names = ["iscsi-tools", "qemu-guest-agent"].map(|it| format!("siderolabs/{it}"));
        let catalog = Catalog {
            extensions: names.into(),
            overlays: vec!["rpi_generic".into()],
        };
        self.wire.look(|_| Ok(catalog)).await
    }
}
