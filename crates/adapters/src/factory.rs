//! The Talos Image Factory, over its HTTP API.

use async_trait::async_trait;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::sources::{client, exchange};
use butler_model::{Digest, Quoted};
use butler_ports::{Catalog, Factory, PortError, Result};
use butler_spec::Version;

const NOT_A_FACTORY: &str = "check that `talos.factory` is an Image Factory";
const LONGEST_REASON: usize = 200;

/// Former names of extensions, which the factory still takes and does not list, and today's.
const RENAMED: [(&str, &str); 10] = [
    ("amdgpu-firmware", "amdgpu"),
    ("gasket", "gasket-driver"),
    ("i915-ucode", "i915"),
    ("nonfree-kmod-nvidia", "nonfree-kmod-nvidia-lts"),
    ("nvidia-container-toolkit", "nvidia-container-toolkit-lts"),
    (
        "nvidia-open-gpu-kernel-modules",
        "nvidia-open-gpu-kernel-modules-lts",
    ),
    ("talos-vmtoolsd", "vmtoolsd-guest-agent"),
    ("usb-modem", "usb-modem-drivers"),
    ("v4l-uvc", "v4l-uvc-drivers"),
    ("xe-guest-utilities", "xen-guest-agent"),
];

pub struct ImageFactory {
    url: Url,
}

impl ImageFactory {
    pub fn new(url: &Url) -> Self {
        Self { url: url.clone() }
    }

    /// `if_absent` is the hint for a 404.
    async fn ask<T: DeserializeOwned>(
        &self,
        (method, path): (Method, &str),
        body: &str,
        if_absent: &str,
    ) -> Result<T> {
        let mut url = self.url.clone();
        url.set_path(path);
        let shown = format!("{}{}", url.origin().ascii_serialization(), url.path());
        let request = client(&url)?.request(method, url.clone());
        let (status, reply) = exchange(&url, request.body(body.to_owned())).await?;
        if status.is_success() {
            return serde_json::from_slice(&reply).map_err(|_| {
                PortError::refused(format!("{shown} gave an unknown reply"), NOT_A_FACTORY)
            });
        }
        let text = String::from_utf8_lossy(&reply);
        let words = Vec::from_iter(text.split_whitespace()).join(" ");
        let reason = String::from_iter(words.chars().take(LONGEST_REASON));
        let hint = match status {
            StatusCode::NOT_FOUND => if_absent,
            StatusCode::BAD_REQUEST => "upgrade the factory, or do without what it names",
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                "butler has no login there: make the schematic yourself, and put its id in `schematic`"
            }
            _ => NOT_A_FACTORY,
        };
        let cause = format!("{shown} answered {status}: {}", Quoted(reason));
        Err(PortError::refused(cause, hint))
    }

    /// The names of its official `extensions` or `overlays`.
    async fn official(&self, kind: &str, talos: Version) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Entry {
            name: String,
        }

        let path = format!("version/v{talos}/{kind}/official");
        let hint = "check `talos.version`, and that `talos.factory` is an Image Factory";
        // Go writes an empty list as null.
        let listed = self.ask::<Option<Vec<Entry>>>((Method::GET, &path), "", hint);
        match listed.await {
            Ok(entries) => Ok(entries.into_iter().flatten().map(|it| it.name).collect()),
            Err(PortError::Unanswered(cause)) => Err(PortError::Unavailable(cause)),
            Err(other) => Err(other),
        }
    }
}

#[async_trait]
impl Factory for ImageFactory {
    async fn upload(&self, schematic: &str) -> Result<Digest> {
        #[derive(Deserialize)]
        struct Created {
            id: Digest,
        }

        let created = self.ask((Method::POST, "schematics"), schematic, NOT_A_FACTORY);
        created.await.map(|Created { id }| id)
    }

    async fn catalog(&self, talos: Version) -> Result<Catalog> {
        let (mut extensions, overlays) = tokio::try_join!(
            self.official("extensions", talos),
            self.official("overlays", talos)
        )?;
        for (former, present) in RENAMED {
            let [former, present] = [former, present].map(|it| format!("siderolabs/{it}"));
            if extensions.contains(&present) && !extensions.contains(&former) {
                extensions.push(former);
            }
        }
        Ok(Catalog {
            extensions,
            overlays,
        })
    }
}

#[cfg(test)]
mod tests {
    use ::http::{Request, Response};
    use bytes::Bytes;

    use super::*;
    use crate::testing::{kind, serve};

    const TALOS: Version = Version::new(1, 12, 6);

    async fn factory(
        answer: impl Fn(&str) -> (u16, &'static str) + Send + Sync + 'static,
    ) -> ImageFactory {
        let address = serve(move |request: Request<Bytes>| {
            let (status, body) = answer(request.uri().path());
            Response::builder()
                .status(status)
                .body(body.into())
                .unwrap()
        });
        ImageFactory::new(&format!("http://{}", address.await).parse().unwrap())
    }

    #[tokio::test]
    async fn the_catalog_has_the_former_name_of_an_extension_that_it_lists() {
        let factory = factory(|path| match path {
            "/version/v1.12.6/extensions/official" => (200, r#"[{"name": "siderolabs/i915"}]"#),
            "/version/v1.12.6/overlays/official" => (200, "null"),
            _ => (404, ""),
        });
        let catalog = factory.await.catalog(TALOS).await.unwrap();
        assert_eq!(
            catalog.extensions,
            ["siderolabs/i915", "siderolabs/i915-ucode"]
        );
        assert_eq!(catalog.overlays, [""; 0]);
    }

    #[tokio::test]
    async fn a_failure_is_sorted_and_quotes_the_factory() {
        for (status, body, wanted, phrase) in [
            (
                400,
                "yaml:\n  field overlay not found\n",
                "refused",
                "yaml: field overlay not found",
            ),
            (
                404,
                "version 1.12.6 is not available",
                "refused",
                "is not available",
            ),
            (200, "<html>", "refused", "unknown reply"),
            (503, "", "unavailable", "503"),
        ] {
            let factory = factory(move |_| (status, body)).await;
            let errors = [
                factory.upload("{}").await.err(),
                factory.catalog(TALOS).await.err(),
            ];
            for error in errors.map(Option::unwrap) {
                assert_eq!(kind(&error), wanted, "{error}");
                assert!(error.to_string().contains(phrase), "{error}");
            }
        }
    }
}
