//! What Prism's errors mean, in a reply or inside a task.

use std::fmt::Display;

use reqwest::StatusCode;
use serde_json::Value;

use crate::mentions;
use crate::scrub::Scrubber;
use butler_ports::PortError;

/// The object has changed since it was read. The next try reads it again.
const STALE: &[&str] = &["vmm-30303", "vm_etag_mismatch", "plat-10005"];

/// A reply other than success.
#[derive(Debug)]
pub struct Rejection {
    status: StatusCode,
    /// Whether the API gave a reason, as a proxy or an older Prism would not.
    is_explained: bool,
    pub cause: String,
}

impl Rejection {
    pub fn new(
        request: impl Display,
        status: StatusCode,
        error: &Value,
        scrubber: &Scrubber,
    ) -> Self {
        let reason = explain(error);
        let text = reason.clone().unwrap_or_else(|| status.to_string());
        Self {
            status,
            is_explained: reason.is_some(),
            cause: scrubber.scrub(&format!("Prism answered {request}: {text}")),
        }
    }

    pub fn is_missing(&self) -> bool {
        self.status == StatusCode::NOT_FOUND && self.is_explained
    }

    /// Whether the request was understood and allowed, and turned down for what it asks.
    pub fn is_about_the_object(&self) -> bool {
        self.is_explained && matches!(self.status.as_u16(), 400 | 409 | 422)
    }
}

impl From<Rejection> for PortError {
    fn from(rejection: Rejection) -> Self {
        let (is_missing, cause) = (rejection.is_missing(), rejection.cause);
        match rejection.status.as_u16() {
            401 => Self::refused(
                "Prism Central rejects the credentials",
                "check `apiKey`, or `username` and `password`; a few more tries lock the account",
            ),
            403 => Self::refused(cause, "grant the operations that docs/nutanix.md lists"),
            500.. => Self::Unanswered(cause),
            408 | 409 | 412 | 423 | 429 => Self::Unavailable(cause),
            _ if is_missing || mentions(&cause, STALE) || mentions(&cause, &["already exists"]) => {
                Self::Unavailable(cause)
            }
            _ if rejection.is_explained => Self::refused(
                cause,
                "correct that setting under `provider.nutanix` or `pools`",
            ),
            _ => Self::refused(
                cause,
                "check that `endpoint` is Prism Central 2024.3 or later",
            ),
        }
    }
}

/// Sorts a task that failed or was cancelled, by what is said of it.
pub fn task_failure(cause: String) -> PortError {
    match mentions(&cause, STALE) {
        true => PortError::Unavailable(cause),
        false => PortError::refused(cause, "see the task in Prism Central"),
    }
}

/// An error is either a list of messages, or an object that lists what failed validation.
pub fn explain(error: &Value) -> Option<String> {
    let messages = (error.as_array()).or(error["validationErrorMessages"].as_array())?;
    let describe = |message: &Value| {
        let parts = ["attributePath", "message", "code", "errorGroup"];
        Vec::from_iter(parts.iter().filter_map(|part| message[part].as_str())).join(" ")
    };
    (!messages.is_empty()).then(|| Vec::from_iter(messages.iter().map(describe)).join("; "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::kind;

    fn rejection(status: u16, error: Value) -> Rejection {
        let status = StatusCode::from_u16(status).unwrap();
        Rejection::new("GET /x", status, &error, &Scrubber::default())
    }

    #[test]
    fn both_forms_of_error_are_read_and_sorted() {
        let invalid =
            json!({"validationErrorMessages": [{"attributePath": "/name", "message": "too long"}]});
        for (status, error, expected, text) in [
            (400, invalid, "refused", "/name too long"),
            (400, json!([{"code": "VMM-30303"}]), "unavailable", "30303"),
            (412, json!([{"code": "PLAT-10005"}]), "unavailable", "10005"),
            (404, Value::Null, "refused", "Not Found"),
            (429, Value::Null, "unavailable", "429"),
            (503, Value::Null, "unanswered", "503"),
        ] {
            let error = PortError::from(rejection(status, error));
            assert_eq!(kind(&error), expected, "{error}");
            assert!(error.to_string().contains(text), "{error}");
        }
    }

    #[test]
    fn only_prisms_own_404_proves_absence() {
        assert!(rejection(404, json!([{"code": "VMM-30100"}])).is_missing());
        assert!(!rejection(404, Value::Null).is_missing());
    }
}
