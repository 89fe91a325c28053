//! A call to the API, and the ways it fails.

use std::collections::BTreeMap;
use std::str::FromStr;

use http::{Method, StatusCode};
use percent_encoding::percent_decode_str;

use crate::fault::Operation;

#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    /// Decoded, and without `/api2/json`.
    pub path: Vec<String>,
    pub params: BTreeMap<String, String>,
    /// The user or token that made it.
    pub caller: &'static str,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ApiError {
    pub status: StatusCode,
    /// Sent as the reason phrase, and nowhere else.
    pub reason: String,
    /// The parameter at fault, and what is wrong with it.
    pub parameter: Option<(String, String)>,
}

impl ApiError {
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self {
            status,
            reason: reason.into(),
            parameter: None,
        }
    }

    /// Nearly everything is a 500, even "not found".
    pub fn failed(reason: impl Into<String>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, reason)
    }

    pub fn parameter(name: &str, problem: impl Into<String>) -> Self {
        Self {
            parameter: Some((name.into(), problem.into())),
            ..Self::new(StatusCode::BAD_REQUEST, "Parameter verification failed.")
        }
    }

    pub fn unknown_parameter(name: &str) -> Self {
        let problem =
            "property is not defined in schema and the schema does not allow additional properties";
        Self::parameter(name, problem)
    }
}

impl Call {
    pub fn split(path: &str) -> Vec<String> {
        let segments = path.split('/').filter(|segment| !segment.is_empty());
        segments
            .map(|it| percent_decode_str(it).decode_utf8_lossy().into())
            .collect()
    }

    pub fn segments(&self) -> Vec<&str> {
        self.path.iter().map(String::as_str).collect()
    }

    /// Refuses any parameter that is not in `known`.
    pub fn accept(&self, known: &[&str]) -> Result<(), ApiError> {
        match self
            .params
            .keys()
            .find(|name| !known.contains(&name.as_str()))
        {
            Some(name) => Err(ApiError::unknown_parameter(name)),
            None => Ok(()),
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.params.get(name).map(String::as_str)
    }

    pub fn require(&self, name: &str) -> Result<&str, ApiError> {
        let missing = || ApiError::parameter(name, "property is missing and it is not optional");
        self.get(name).ok_or_else(missing)
    }

    pub fn number<N: FromStr>(&self, name: &str) -> Result<Option<N>, ApiError> {
        let wrong = |_| ApiError::parameter(name, "type check ('integer') failed");
        self.get(name)
            .map(|text| text.parse().map_err(wrong))
            .transpose()
    }

    /// What a planned fault would call this.
    pub fn operation(&self) -> Option<Operation> {
        Some(match (self.method.as_str(), self.segments().as_slice()) {
            ("POST", ["nodes", _, "qemu"]) => Operation::Create,
            ("POST" | "PUT", ["nodes", _, "qemu", _, "config"]) => Operation::Configure,
            ("PUT", ["nodes", _, "qemu", _, "resize"]) => Operation::Resize,
            ("POST", ["nodes", _, "qemu", _, "status", "start"]) => Operation::Start,
            ("POST", ["nodes", _, "qemu", _, "status", "stop" | "shutdown"]) => Operation::Stop,
            ("DELETE", ["nodes", _, "qemu", _]) => Operation::Delete,
            ("POST", ["nodes", _, "storage", _, "download-url"]) => Operation::Download,
            ("DELETE", ["nodes", _, "storage", ..]) => Operation::DeleteIso,
            _ => return None,
        })
    }
}

pub fn vmid(text: &str) -> Result<u32, ApiError> {
    let vmid = text
        .parse()
        .ok()
        .filter(|vmid| (100..1_000_000_000).contains(vmid));
    let problem = "invalid format - value does not look like a valid VM ID";
    vmid.ok_or_else(|| ApiError::parameter("vmid", problem))
}
