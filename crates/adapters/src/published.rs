//! Asking upstream for the newest patch of each minor.

use std::time::Duration;

use reqwest::header::LINK;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::{http, sources};
use butler_model::Version;
use butler_ports::{PortError, Result};

/// For all of one question. Without an answer butler has its own table.
const DEADLINE: Duration = Duration::from_secs(15);
const KUBELET: &str = "siderolabs/kubelet";

/// The releases of Talos for which this Image Factory makes images.
pub async fn talos(factory: &Url) -> Result<Vec<Version>> {
    newest_patches(factory, async {
        Ok(get(&at(factory, "versions", None), None).await?.0)
    })
    .await
}

/// The releases of Kubernetes for which Talos has a kubelet, which comes some time after the rest.
pub async fn kubernetes(registry: &Url) -> Result<Vec<Version>> {
    #[derive(Deserialize)]
    struct Grant {
        token: String,
    }
    #[derive(Deserialize)]
    struct Page {
        tags: Option<Vec<String>>,
    }

    newest_patches(registry, async {
        // ghcr.io wants a token even for a public image, and a mirror may have none to give.
        let scope = format!("scope=repository:{KUBELET}:pull");
        let grant = get::<Grant>(&at(registry, "token", Some(&scope)), None).await;
        let token = grant.ok().map(|(it, _)| it.token);
        let (path, mut tags) = (format!("v2/{KUBELET}/tags/list"), Vec::new());
        let mut query = Some("n=1000".to_owned());
        while let Some(due) = query {
            let url = at(registry, &path, Some(&due));
            let (page, next) = get::<Page>(&url, token.as_deref()).await?;
            tags.extend(page.tags.into_iter().flatten());
            query = next;
        }
        Ok(tags)
    })
    .await
}

/// Pre-releases and an image's variants are no versions, and so drop out.
async fn newest_patches(
    source: &Url,
    tags: impl Future<Output = Result<Vec<String>>>,
) -> Result<Vec<Version>> {
    let failed = |what| PortError::Unavailable(format!("{} {what}", shown(source)));
    let tags = tokio::time::timeout(DEADLINE, tags).await;
    let tags = tags.map_err(|_| failed("did not answer in time"))??;
    let mut versions = Vec::<Version>::from_iter(tags.iter().filter_map(|it| it.parse().ok()));
    versions.sort_by(|a, b| b.cmp(a));
    versions.dedup_by(|a, b| a.same_minor(*b));
    match versions.is_empty() {
        true => Err(failed("lists no release")),
        false => Ok(versions),
    }
}

fn at(server: &Url, path: &str, query: Option<&str>) -> Url {
    let mut url = server.clone();
    url.set_path(path);
    url.set_query(query);
    url
}

fn shown(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// The reply, and the query for the next page if there is one.
async fn get<T: DeserializeOwned>(url: &Url, token: Option<&str>) -> Result<(T, Option<String>)> {
    let server = shown(url);
    let lost = |error: reqwest::Error| http::transport_error(&server, &error.without_url());
    let mut request = sources::client(url)?.get(url.clone());
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    let response = request.send().await.map_err(lost)?;
    let answered = |what: &str| PortError::Unavailable(format!("{server} answered {what}"));
    if !response.status().is_success() {
        return Err(answered(&response.status().to_string()));
    }
    let link = response.headers().get(LINK).and_then(|it| it.to_str().ok());
    let next = link.and_then(|it| Some(it.split_once('?')?.1.split_once('>')?.0.to_owned()));
    let body = serde_json::from_slice(&response.bytes().await.map_err(lost)?);
    Ok((
        body.map_err(|_| answered("with no list of releases"))?,
        next,
    ))
}

#[cfg(test)]
mod tests {
    use ::http::{Request, Response};
    use bytes::Bytes;

    use super::*;
    use crate::testing::serve;

    async fn server(answer: fn(Request<Bytes>) -> Response<Bytes>) -> Url {
        format!("http://{}", serve(answer).await).parse().unwrap()
    }

    fn reply(body: &'static str) -> Response<Bytes> {
        Response::new(body.into())
    }

    #[tokio::test]
    async fn the_kubelets_tags_are_read_with_a_token_and_page_by_page() {
        let registry = server(|request| {
            let is_known =
                (request.headers().get("authorization")).is_some_and(|it| it == "Bearer t");
            match &*request.uri().to_string() {
                "/token?scope=repository:siderolabs/kubelet:pull" => reply(r#"{"token":"t"}"#),
                "/v2/siderolabs/kubelet/tags/list?n=1000" if is_known => {
                    let mut page = reply(r#"{"tags":["v1.34.9","v1.35.1","v1.35.2-fat","a"]}"#);
                    let next = r#"</v2/siderolabs/kubelet/tags/list?last=a&n=1000>; rel="next""#;
                    page.headers_mut().insert(LINK, next.parse().unwrap());
                    page
                }
                "/v2/siderolabs/kubelet/tags/list?last=a&n=1000" if is_known => {
                    reply(r#"{"tags":["v1.34.10","v1.36.0-rc.1"]}"#)
                }
                _ => Response::builder().status(401).body(Bytes::new()).unwrap(),
            }
        })
        .await;
        let newest = [Version::new(1, 35, 1), Version::new(1, 34, 10)];
        assert_eq!(kubernetes(&registry).await.unwrap(), newest);
        let refusal = talos(&registry).await.unwrap_err().to_string();
        assert!(refusal.ends_with("answered 401 Unauthorized"), "{refusal}");
    }

    #[tokio::test]
    async fn an_answer_without_a_release_is_an_error() {
        let portal = server(|_| reply("<html>Sign in</html>")).await;
        let early = server(|_| reply(r#"["v1.15.0-beta.1"]"#)).await;
        for (factory, cause) in [(portal, "no list of releases"), (early, "lists no release")] {
            let error = talos(&factory).await.unwrap_err().to_string();
            assert!(error.ends_with(cause), "{error}");
        }
    }
}
