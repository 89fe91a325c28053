//! What a BMC's errors mean. Firmware puts the reason in one of several places.

use reqwest::StatusCode;
use serde_json::Value;

use butler_ports::PortError;

/// An iLO or an iDRAC is still busy with the last request, whatever status it gives that.
const BUSY: [&str; 3] = ["InvalidOperationForSystemState", "SYS518", "RAC0679"];

/// A reply other than success.
pub struct Rejection {
    pub status: StatusCode,
    /// The whole `error` object. It is not scrubbed, so it is only searched.
    error: String,
    cause: String,
    hint: &'static str,
}

impl Rejection {
    /// `says` makes a sentence about the BMC.
    pub fn new(
        what: &str,
        status: StatusCode,
        error: &Value,
        says: impl Fn(&str) -> String,
    ) -> Self {
        let info = &error["@Message.ExtendedInfo"];
        let info = info.get(0).unwrap_or(info);
        let details = [&info["Message"], &info["MessageId"], &error["message"]];
        let detail = details.into_iter().find_map(Value::as_str);
        let detail = detail.unwrap_or_default();
        Self {
            status,
            error: error.to_string(),
            cause: says(&format!("answered {what} with {status} {detail}")),
            hint: "check the BMC's address, and that Redfish is enabled",
        }
    }

    pub fn names(&self, word: &str) -> bool {
        self.error.contains(word)
    }

    pub fn is_busy(&self) -> bool {
        BUSY.into_iter().any(|it| self.names(it))
    }

    /// The next step, unless the status calls for another.
    pub fn hinting(self, hint: &'static str) -> Self {
        Self { hint, ..self }
    }
}

impl From<Rejection> for PortError {
    fn from(rejection: Rejection) -> Self {
        let is_busy = rejection.is_busy();
        let Rejection { cause, hint, .. } = rejection;
        match rejection.status.as_u16() {
            403 => Self::refused(
                cause,
                "give the BMC's user the Operator role and virtual media",
            ),
            405 | 501 => Self::refused(
                cause,
                "update its firmware, or boot the machine yourself with `boot: none`",
            ),
            408 | 409 | 412 | 423 | 428 | 429 => Self::Unavailable(cause),
            500.. => Self::Unanswered(cause),
            _ if is_busy => Self::Unavailable(cause),
            _ => Self::refused(cause, hint),
        }
    }
}
