//! Add-ons' sources.

use async_trait::async_trait;
use bytes::Bytes;
use serde_json::json;

use super::Memory;
use super::render::definition;
use butler_ports::{Result, Sources};
use butler_spec::Source;

#[async_trait]
impl Sources for Memory {
    /// A chart is any bytes, or its version. Manifests are an operator, whose ConfigMap is named after the edition.
    async fn fetch(&self, source: &Source) -> Result<Bytes> {
        let edition = self.wire.look(|world| Ok(world.edition)).await?;
        let edition = if source.is_local() { 0 } else { edition };
        let object = |api_version, kind, name: &str| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
        let mut operator = object("apps/v1", "Deployment", "addon-operator");
        operator["spec"] = json!({"replicas": 1, "template": {"spec": {"containers": [
            {"name": "operator", "image": "registry.example.net/operator:v1.2.0"},
        ]}}});
        let objects = [
            object("addon.example/v1", "Widget", "addon-widget"),
            definition("addon.example", "Widget", "widgets"),
            operator,
            object("v1", "ConfigMap", &format!("addon-edition-{edition}")),
        ];
        let manifests = objects.map(|it| format!("---\n{it}\n")).concat();
        let version = match source {
            Source::Chart(chart) => chart.version.as_ref().map(|it| format!("version: {it}")),
            _ => None,
        };
        Ok(version.unwrap_or(manifests).into())
    }
}
