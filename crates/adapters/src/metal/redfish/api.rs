//! Requests to one BMC, and what their failures mean.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::header::{ACCEPT, ETAG, HeaderValue, IF_MATCH};
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use url::Url;

use super::Medium;
use crate::scrub::Scrubber;
use crate::{credentials, http, root_cause};
use butler_ports::{PortError, Result};
use butler_spec::Bmc;

const READ_TIMEOUT: Duration = Duration::from_secs(30);
/// Some BMCs fetch a whole ISO before they answer.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(300);
const MOST_PAGES: usize = 100;

pub struct Api {
    client: reqwest::Client,
    url: Url,
    /// For messages.
    peer: String,
    username: String,
    password: SecretString,
    scrubber: Scrubber,
    /// BMCs lock an account after a few wrong passwords, so one is tried only once.
    rejection: OnceLock<PortError>,
}

pub struct Resource {
    pub path: String,
    pub body: Value,
    etag: Option<HeaderValue>,
}

/// Where a reference to another resource points.
pub fn link(reference: &Value) -> Option<&str> {
    reference["@odata.id"].as_str()
}

impl Api {
    pub fn new(client: reqwest::Client, host: &str, bmc: &Bmc, medium: &Medium) -> Result<Self> {
        let password = credentials::read(&bmc.password)?;
        let mut scrubber = Scrubber::default();
        scrubber.hide(password.expose_secret());
        scrubber.hide(&format!("{}:{}", bmc.username, password.expose_secret()));
        if let Medium::Iso(iso) = medium {
            scrubber.hide_url(iso);
        }
        Ok(Self {
            client,
            peer: format!("the BMC of {host} at {}", bmc.url.authority()),
            url: bmc.url.clone(),
            username: bmc.username.clone(),
            password,
            scrubber,
            rejection: OnceLock::new(),
        })
    }

    /// A sentence about the BMC.
    pub fn says(&self, what: &str) -> String {
        format!("{} {}", self.peer, self.scrubber.scrub(what))
    }

    pub async fn get(&self, path: &str) -> Result<Resource> {
        let request = self.request(Method::GET, path)?.timeout(READ_TIMEOUT);
        let (etag, body) = self
            .send(request, path)
            .await
            .map_err(|error| match error {
                PortError::Unanswered(cause) => PortError::Unavailable(cause),
                other => other,
            })?;
        if !body.is_object() {
            let cause = self.says(&format!("does not answer {path} in Redfish"));
            return Err(PortError::refused(cause, "check the BMC's address"));
        }
        let path = path.to_owned();
        Ok(Resource { path, body, etag })
    }

    /// The paths in a collection, over all its pages. One that is not linked to is empty.
    pub async fn members(&self, reference: &Value) -> Result<Vec<String>> {
        let mut members = Vec::new();
        let mut next = link(reference).map(str::to_owned);
        for _ in 0..MOST_PAGES {
            let Some(path) = next else { break };
            let page = self.get(&path).await?.body;
            let listed = page["Members"].as_array().into_iter().flatten();
            members.extend(listed.filter_map(link).map(str::to_owned));
            next = page["Members@odata.nextLink"].as_str().map(str::to_owned);
        }
        Ok(members)
    }

    pub async fn patch(&self, resource: &Resource, change: Value) -> Result<()> {
        let mut request = self.request(Method::PATCH, &resource.path)?.json(&change);
        if let Some(etag) = &resource.etag {
            request = request.header(IF_MATCH, etag);
        }
        self.send(request, &resource.path).await.map(drop)
    }

    pub async fn act(&self, resource: &Resource, action: &str, parameters: Value) -> Result<()> {
        let target = resource.body["Actions"][format!("#{action}")]["target"].as_str();
        let target = target.ok_or_else(|| {
            let hint = "update its firmware, or boot the machine yourself with `boot: none`";
            PortError::refused(self.says(&format!("does not offer {action}")), hint)
        })?;
        let request = self.request(Method::POST, target)?.json(&parameters);
        self.send(request, action).await.map(drop)
    }

    /// A link that leads off the BMC is not followed, since the password would go with it.
    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        if let Some(rejection) = self.rejection.get() {
            return Err(rejection.clone());
        }
        let url = self.url.join(path).ok();
        let url = url
            .filter(|url| url.origin() == self.url.origin())
            .ok_or_else(|| {
                let hint = "give `bmc_url` the address that the BMC calls itself by";
                PortError::refused(self.says(&format!("links to another server: {path}")), hint)
            })?;
        Ok((self.client.request(method, url))
            .basic_auth(&self.username, Some(self.password.expose_secret()))
            .header(ACCEPT, "application/json")
            .header("OData-Version", "4.0")
            .timeout(CHANGE_TIMEOUT))
    }

    async fn send(
        &self,
        request: RequestBuilder,
        what: &str,
    ) -> Result<(Option<HeaderValue>, Value)> {
        let response = request.send().await.map_err(|error| self.lost(&error))?;
        let (status, etag) = (response.status(), response.headers().get(ETAG).cloned());
        tracing::trace!(peer = self.peer, what, %status, "Redfish answered");
        let body = response.bytes().await.map_err(|error| self.lost(&error))?;
        let body = serde_json::from_slice(&body).unwrap_or_default();
        match status.is_success() {
            true => Ok((etag, body)),
            false => Err(self.rejected(what, status, &body)),
        }
    }

    fn lost(&self, error: &reqwest::Error) -> PortError {
        if http::certificate_problem(error).is_none() {
            return http::transport_error(&self.peer, error);
        }
        PortError::refused(
            format!(
                "the certificate of {} is not trusted: {}",
                self.peer,
                root_cause(error)
            ),
            "name its authority in `provider.metal.caFile`, or give its SHA-256 fingerprint as the \
             machine's `bmc_fingerprint`",
        )
    }

    fn rejected(&self, what: &str, status: StatusCode, body: &Value) -> PortError {
        let error = &body["error"];
        let detail = error["@Message.ExtendedInfo"][0]["Message"].as_str();
        let detail = detail.or(error["message"].as_str()).unwrap_or_default();
        let cause = self.says(&format!("answered {what} with {status} {detail}"));
        match status.as_u16() {
            401 => {
                let cause = self.says("rejects the login");
                let hint = "correct the machine's `bmc_username` or `bmc_password`";
                (self
                    .rejection
                    .get_or_init(|| PortError::refused(cause, hint)))
                .clone()
            }
            403 => PortError::refused(
                cause,
                "give the BMC's user the Operator role and virtual media",
            ),
            408 | 409 | 412 | 423 | 429 => PortError::Unavailable(cause),
            500 | 502.. => PortError::Unanswered(cause),
            _ if what.ends_with("InsertMedia") => PortError::refused(
                cause,
                "the BMC fetches the ISO itself: put a copy where it can, and name that in \
                 `provider.metal.image`",
            ),
            _ => PortError::refused(
                cause,
                "check the BMC's address, and that Redfish is enabled",
            ),
        }
    }
}
