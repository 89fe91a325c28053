//! Requests to the Kubernetes API, and what their failures mean.

use std::fmt::Display;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, StatusCode};
use hyper_util::client::legacy;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::CertificateError::{BadSignature, UnknownIssuer};
use serde_json::Value;

use super::admin;
use crate::http::certificate_problem;
use crate::scrub::Scrubber;
use crate::{causes, json_for_yaml_reader, mentions, root_cause};
use butler_model::Quoted;
use butler_ports::{Kind, ObjectRef, PortError};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub const JSON: &str = "application/json";

pub struct Request<'a> {
    method: Method,
    path: String,
    query: Vec<(&'static str, &'a str)>,
    accept: &'static str,
    body: Option<(&'static str, &'a Value)>,
}

pub fn group_path(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", escape(group), escape(version)),
        None => format!("/api/{}", escape(api_version)),
    }
}

pub fn kind_path(kind: &Kind, namespace: Option<&str>) -> String {
    let scope = namespace.map(|namespace| format!("/namespaces/{}", escape(namespace)));
    let (group, plural) = (group_path(&kind.api_version), escape(&kind.plural));
    format!("{group}{}/{plural}", scope.unwrap_or_default())
}

/// An empty name would address the whole collection, so it becomes one that nothing can have.
pub fn object_path(object: &ObjectRef) -> String {
    let name = if object.name.is_empty() {
        "%"
    } else {
        &object.name
    };
    format!(
        "{}/{}",
        kind_path(&object.kind, object.namespace.as_deref()),
        escape(name)
    )
}

fn escape(segment: &str) -> String {
    utf8_percent_encode(segment, ESCAPED).to_string()
}

impl<'a> Request<'a> {
    pub fn get(path: impl Into<String>) -> Self {
        Self {
            method: Method::GET,
            path: path.into(),
            query: Vec::new(),
            accept: JSON,
            body: None,
        }
    }

    pub fn change(
        method: Method,
        object: &ObjectRef,
        media: &'static str,
        body: &'a Value,
    ) -> Self {
        Self {
            method,
            body: Some((media, body)),
            ..Self::get(object_path(object))
        }
    }

    pub fn subresource(mut self, name: &str) -> Self {
        self.path = format!("{}/{name}", self.path);
        self
    }

    pub fn with(mut self, name: &'static str, value: &'a str) -> Self {
        self.query.push((name, value));
        self
    }

    pub fn accept(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    pub fn is_read(&self) -> bool {
        self.method == Method::GET
    }

    pub fn build(&self) -> Result<http::Request<kube::client::Body>, kube::Error> {
        let mut uri = self.path.clone();
        if !self.query.is_empty() {
            let mut query = form_urlencoded::Serializer::new(String::new());
            uri = format!("{uri}?{}", query.extend_pairs(&self.query).finish());
        }
        tracing::trace!(method = %self.method, uri, "calling Kubernetes");
        let builder = http::Request::builder().method(&self.method).uri(uri);
        let builder = builder.header(ACCEPT, self.accept);
        let request = match self.body {
            Some((media, body)) => builder
                .header(CONTENT_TYPE, media)
                .body(json_for_yaml_reader(body).into_bytes().into()),
            None => builder.body(kube::client::Body::empty()),
        };
        request.map_err(kube::Error::HttpError)
    }

    /// For a failure after which a change may yet happen.
    pub fn uncertain(&self, server: impl Display, why: &str) -> PortError {
        let cause = self.describe(server, why);
        if self.is_read() {
            PortError::Unavailable(cause)
        } else {
            PortError::Unanswered(cause)
        }
    }

    pub fn lost(&self, server: impl Display, error: &kube::Error) -> PortError {
        let why = root_cause(error);
        if matches!(
            certificate_problem(error),
            Some(UnknownIssuer | BadSignature)
        ) {
            return PortError::refused(
                format!("{server}:6443 is not this cluster's Kubernetes API: {why}"),
                "make sure that nothing else uses that address",
            );
        }
        let unsent = causes(error).any(|e| e.downcast_ref().is_some_and(legacy::Error::is_connect));
        if unsent {
            return PortError::Unavailable(format!("cannot connect to {server}:6443: {why}"));
        }
        self.uncertain(server, &why)
    }

    pub fn rejected(&self, server: impl Display, status: StatusCode, body: &[u8]) -> PortError {
        let message = self.scrubber().scrub(&message(status, body));
        let message = match may_quote_values(status, body) {
            true => format!("{} ({status})", Quoted(message)),
            false => message,
        };
        let cause = self.describe(&server, &message);
        match status.as_u16() {
            401 => PortError::refused(cause, admin::RENEW),
            403 | 405 if mentions(&message, &["terminat", "not yet ready"]) => {
                PortError::Unavailable(cause)
            }
            404 | 408..=410 | 429 => PortError::Unavailable(cause),
            // The server blames itself for a manifest that does not fit the schema.
            500 if mentions(&message, &["typed patch object"]) => PortError::refused(
                cause,
                "check that the manifest suits this Kubernetes version",
            ),
            500 if mentions(&message, &["more than one poddisruptionbudget"]) => {
                PortError::refused(cause, "leave only one budget that selects this Pod")
            }
            // Admission comes before anything is stored.
            500 if mentions(&message, &["failed calling webhook"]) => PortError::Unavailable(cause),
            500.. => self.uncertain(server, &message),
            _ => PortError::refused(
                cause,
                "remove what stands in the way, which kubectl can show",
            ),
        }
    }

    /// Validation errors quote the values that they object to.
    fn scrubber(&self) -> Scrubber {
        let mut scrubber = Scrubber::default();
        if let Some((_, body)) = self.body {
            scrubber.hide_values(&body["data"]);
            scrubber.hide_values(&body["stringData"]);
        }
        scrubber
    }

    fn describe(&self, server: impl Display, why: &str) -> String {
        format!(
            "{} {} at {server}:6443 failed: {why}",
            self.method, self.path
        )
    }
}

/// Any `Status` may, of the request or of what is stored, but a budget's refusal of an eviction.
fn may_quote_values(status: StatusCode, body: &[u8]) -> bool {
    let parsed: Value = serde_json::from_slice(body).unwrap_or_default();
    let is_budget = parsed["details"]["causes"][0]["reason"] == "DisruptionBudget";
    parsed["message"].is_string() && !(is_budget && status == StatusCode::TOO_MANY_REQUESTS)
}

/// The message of a `Status`, or the failed checks of a health endpoint.
fn message(status: StatusCode, body: &[u8]) -> String {
    let parsed: Value = serde_json::from_slice(body).unwrap_or_default();
    if let Some(message) = parsed["message"].as_str() {
        // Only the causes name the budget that refuses an eviction.
        let causes = parsed["details"]["causes"].as_array().into_iter().flatten();
        let budgets = causes.filter(|cause| cause["reason"] == "DisruptionBudget");
        let details = budgets.filter_map(|cause| cause["message"].as_str());
        return Vec::from_iter([message].into_iter().chain(details)).join(" ");
    }
    let text = String::from_utf8_lossy(body);
    let mut failed = text.lines().filter_map(|line| line.strip_prefix("[-]"));
    match (failed.next(), failed.count()) {
        (None, _) => status.to_string(),
        (Some(check), 0) => format!("{status}; {check}"),
        (Some(check), more) => format!("{status}; {check}, and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::kind;

    const SECRET: Kind = Kind::new("v1", "Secret", "secrets");

    #[test]
    fn names_cannot_leave_their_path_segment() {
        let role = Kind::new(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            "clusterroles",
        );
        assert_eq!(
            object_path(&role.named("system:a/b?c")),
            "/apis/rbac.authorization.k8s.io/v1/clusterroles/system%3Aa%2Fb%3Fc"
        );
        assert_eq!(
            object_path(&SECRET.within("n", "")),
            "/api/v1/namespaces/n/secrets/%25"
        );
    }

    #[test]
    fn a_refusal_is_shown_whole_and_journaled_without_the_values_that_it_quotes() {
        let pod = Kind::new("v1", "Pod", "pods").within("shop", "db");
        let manifest = json!({"spec": {"containers": [{"env": [{"value": "new"}]}]}});
        let request = Request::change(Method::PATCH, &pod, JSON, &manifest);
        let body = json!({"message": "Forbidden: - Value: old + Value: new"}).to_string();
        let status = StatusCode::UNPROCESSABLE_ENTITY;
        let error = request.rejected("127.0.0.1", status, body.as_bytes());
        assert!(error.to_string().contains("- Value: old + Value: new"));
        assert_eq!(
            butler_model::Note::new(error).as_str(),
            "PATCH /api/v1/namespaces/shop/pods/db at 127.0.0.1:6443 failed: <hidden> \
             (422 Unprocessable Entity)"
        );
    }

    #[test]
    fn rejected_changes_are_sorted_and_scrubbed() {
        let manifest = json!({"stringData": {"password": "s3cret"}});
        let request = Request::change(Method::PATCH, &SECRET.within("n", "a"), JSON, &manifest);
        for (status, message, expected) in [
            (401, "Unauthorized", "refused"),
            (403, "denied by a policy", "refused"),
            (
                403,
                "no new content in namespace n because it is being terminated",
                "unavailable",
            ),
            (404, "namespaces \"n\" not found", "unavailable"),
            (422, "Invalid value: \"s3cret\"", "refused"),
            (500, "failed to create typed patch object", "refused"),
            (500, "failed calling webhook \"a\": EOF", "unavailable"),
            (500, "conversion webhook for a/v1 failed", "unanswered"),
            (429, "slow down", "unavailable"),
            (500, "etcdserver: request timed out", "unanswered"),
        ] {
            let body = json!({"message": message}).to_string();
            let status = StatusCode::from_u16(status).unwrap();
            let error = request.rejected("127.0.0.1", status, body.as_bytes());
            assert_eq!(kind(&error), expected, "{message}");
            assert!(!error.to_string().contains("s3cret"));
        }
    }
}
