//! The factory's HTTP API.

use std::convert::Infallible;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{Factory, PUBLIC_HOST, Refusal, catalog, release};
use crate::datacenter::Datacenter;
use crate::https::{self, HangUp};
use butler_model::Digest;
use butler_spec::BootFrom;

const MOST_BYTES: usize = 1 << 20;

type Reply = Response<Full<Bytes>>;

pub async fn serve(listener: TcpListener, datacenter: Datacenter) -> Infallible {
    let answer = move |request: Request<Incoming>| {
        let datacenter = datacenter.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = Limited::new(body, MOST_BYTES).collect().await;
            let body = body.map_err(|_| HangUp)?.to_bytes();
            let factory = &mut datacenter.lock().fleet.factory;
            let outcome = factory.answer(head.method.as_str(), head.uri.path(), &body);
            Ok(outcome.unwrap_or_else(|it| reply(it.status, "text/plain", it.cause + "\n")))
        }
    };
    https::serve_plain(listener, answer).await
}

impl Factory {
    fn answer(&mut self, method: &str, path: &str, body: &[u8]) -> Result<Reply, Refusal> {
        let unrouted = || Refusal::missing("404 page not found");
        let version = |tag: &str| {
            let version = release(tag).or_else(|| tag.parse().ok());
            version.ok_or_else(|| Refusal::missing(format!("version {tag} is not available")))
        };
        let list = |items: Value| reply(StatusCode::OK, "application/json", items.to_string());
        match (method, &Vec::from_iter(path.split('/').skip(1))[..]) {
            ("POST", ["schematics"]) => {
                let id = self.upload(body)?;
                let created = json!({"id": id, "schematic": self.text(&id.to_string())?});
                Ok(reply(
                    StatusCode::CREATED,
                    "application/json",
                    created.to_string(),
                ))
            }
            ("GET", ["schematics", id]) => {
                Ok(reply(StatusCode::OK, "application/yaml", self.text(id)?))
            }
            ("GET", ["version", tag, "extensions", "official"]) => {
                Ok(list(catalog::extensions(&version(tag)?)))
            }
            ("GET", ["version", tag, "overlays", "official"]) => {
                Ok(list(catalog::overlays(&version(tag)?)))
            }
            ("GET" | "HEAD", ["image", _, _, file]) => {
                let url = format!("https://{PUBLIC_HOST}{path}");
                let kind = match file.rsplit('.').next() {
                    Some("iso") => BootFrom::Iso,
                    _ => BootFrom::Disk,
                };
                self.image(&url.parse().map_err(|_| unrouted())?, kind)?;
                Ok(reply(
                    StatusCode::OK,
                    "application/octet-stream",
                    String::new(),
                ))
            }
            _ => Err(unrouted()),
        }
    }

    fn text(&self, id: &str) -> Result<String, Refusal> {
        let schematic = id
            .parse::<Digest>()
            .ok()
            .and_then(|id| self.schematics.get(&id));
        (schematic.map(|it| it.canonical())).ok_or_else(|| Refusal::missing("schematic not found"))
    }
}

fn reply(status: StatusCode, media_type: &'static str, body: String) -> Reply {
    let mut reply = Response::new(Full::from(body));
    *reply.status_mut() = status;
    (reply.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    reply
}
