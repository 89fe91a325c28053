//! A stand-in for the Hetzner Cloud API: one project's objects, its lists and its request budget.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use super::changes::{ACTION_TIME, Action};
use crate::lab::Lab;
use crate::providers::front::{Call, Reply, reply};

pub const TOKEN: &str = "hcloud-s3cret";
const BUDGET: u64 = 3600;

/// A status and an error code.
pub type Refusal = (u16, &'static str);

pub struct Project {
    pub lab: Arc<Lab>,
    /// By id, each with its collection.
    pub objects: BTreeMap<u64, (String, Json)>,
    pub actions: Vec<Action>,
    /// Off, a server has no machine in the sandbox, and costs the test nothing.
    pub boots_machines: bool,
    /// How long a new server takes.
    pub create_time: Duration,
    serial: u64,
    started: Instant,
    requests: u64,
}

impl Project {
    pub fn new(lab: &Arc<Lab>) -> Self {
        let mut project = Self {
            lab: lab.clone(),
            objects: BTreeMap::new(),
            actions: Vec::new(),
            boots_machines: true,
            create_time: ACTION_TIME,
            serial: 0,
            started: Instant::now(),
            requests: 0,
        };
        let server_type = |name, architecture| {
            let locations = json!([{"id": 1, "name": "fsn1", "available": true, "recommended": true, "deprecation": null}]);
            json!({"name": name, "architecture": architecture, "cores": 2, "memory": 4.0, "disk": 40, "locations": locations})
        };
        let image = |kind, architecture, labels| json!({"type": kind, "architecture": architecture, "status": "available", "description": "", "labels": labels});
        for (collection, object) in [
            (
                "locations",
                json!({"name": "fsn1", "network_zone": "eu-central"}),
            ),
            (
                "locations",
                json!({"name": "ash", "network_zone": "us-east"}),
            ),
            ("server_types", server_type("cx23", "x86")),
            ("server_types", server_type("cax11", "arm")),
            ("images", image("system", "x86", json!({}))),
            ("images", image("system", "arm", json!({}))),
            (
                "images",
                image(
                    "snapshot",
                    "x86",
                    json!({"os": "talos", "version": "v1.14.7"}),
                ),
            ),
        ] {
            project.add(collection, object);
        }
        project
    }

    /// Adds a public ISO, as of `1.12.4` for `x86`.
    pub fn publish_talos(&mut self, version: &str, architecture: &str) -> String {
        let suffix = if architecture == "arm" {
            "arm64"
        } else {
            "amd64"
        };
        let name = format!("hcloud-v{}.{suffix}.iso", version.replace('.', "-"));
        let iso = json!({
            "name": name,
            "description": "Talos Linux",
            "type": "public",
            "architecture": architecture,
            "deprecation": null,
            "sandbox_talos": version,
        });
        self.add("isos", iso);
        name
    }

    pub fn answer(&mut self, call: &Call) -> Reply {
        self.advance();
        self.requests += 1;
        let remaining = (BUDGET + self.started.elapsed().as_secs()).checked_sub(self.requests);
        let outcome = match remaining {
            _ if call.header("authorization") != Some(&format!("Bearer {TOKEN}")) => {
                Err((401, "unauthorized"))
            }
            None => Err((429, "rate_limit_exceeded")),
            Some(_) => self.route(call),
        };
        let (status, body) = outcome.unwrap_or_else(|(status, code)| {
            let message = code.replace('_', " ");
            (
                status,
                json!({"error": {"code": code, "message": message, "details": null}}),
            )
        });
        let mut reply = reply(status, &body);
        let remaining = remaining.unwrap_or(0).min(BUDGET);
        (reply.headers_mut()).insert("ratelimit-remaining", remaining.into());
        reply
    }

    pub fn next_id(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn add(&mut self, collection: &str, mut object: Json) -> u64 {
        let id = self.next_id();
        object["id"] = id.into();
        self.objects.insert(id, (collection.into(), object));
        id
    }

    pub fn all(&self, collection: &str) -> impl Iterator<Item = &Json> {
        let objects = self
            .objects
            .values()
            .filter(move |(it, _)| it == collection);
        objects.map(|(_, object)| object)
    }

    /// By name, or by id as a number or as text.
    pub fn find(&self, collection: &str, wanted: &Json) -> Result<Json, Refusal> {
        let id = wanted
            .as_u64()
            .or(wanted.as_str().and_then(|it| it.parse().ok()));
        let is_it =
            |it: &&Json| it["id"].as_u64() == id || (wanted.is_string() && it["name"] == *wanted);
        self.all(collection)
            .find(is_it)
            .cloned()
            .ok_or((404, "not_found"))
    }

    pub fn object(&mut self, id: &Json) -> &mut Json {
        &mut self.objects.get_mut(&id.as_u64().unwrap()).unwrap().1
    }

    fn route(&mut self, call: &Call) -> Result<(u16, Json), Refusal> {
        let segments = Vec::from_iter(call.path().split('/').skip(1));
        let one = |collection: &str, object| json!({collection.trim_end_matches('s'): object});
        match (call.method.as_str(), &segments[..]) {
            ("GET", ["v1", "actions"]) => {
                let ids = call.parameters("id");
                let asked = (self.actions.iter()).filter(|it| ids.contains(&it.id.to_string()));
                let actions = Json::from_iter(asked.map(Action::describe));
                let found = (!ids.is_empty()).then(|| (200, json!({"actions": actions})));
                found.ok_or((410, "deprecated_api_endpoint"))
            }
            ("GET", ["v1", "actions", id]) => {
                let action = self.actions.iter().find(|it| it.id.to_string() == *id);
                Ok((
                    200,
                    one("actions", action.ok_or((404, "not_found"))?.describe()),
                ))
            }
            ("GET", ["v1", collection]) => Ok((200, self.list(collection, call))),
            ("POST", ["v1", collection]) => Ok((201, self.create(collection, call.json())?)),
            (method, ["v1", collection, id, rest @ ..]) => {
                let object = self.find(collection, &json!(id))?;
                match (method, rest) {
                    ("GET", []) => Ok((200, one(collection, object))),
                    ("PUT", []) => {
                        let object = self.object(&object["id"]);
                        object["labels"] = call.json()["labels"].take();
                        Ok((200, one(collection, object.clone())))
                    }
                    ("DELETE", []) => self.delete(collection, &object),
                    ("POST", ["actions", name]) => {
                        Ok((201, self.act(&object, name, &call.json())?))
                    }
                    _ => Err((404, "not_found")),
                }
            }
            _ => Err((404, "not_found")),
        }
    }

    fn list(&self, collection: &str, call: &Call) -> Json {
        let number = |name, default| {
            call.parameter(name)
                .map_or(default, |it| it.parse().unwrap())
        };
        let (page, size): (usize, usize) = (number("page", 1), number("per_page", 25).min(50));
        let selector = call.parameter("label_selector").unwrap_or_default();
        let mut found = Vec::from_iter(self.all(collection).filter(|it| selects(&selector, it)));
        for field in ["name", "type", "architecture", "status"] {
            if let Some(wanted) = call.parameter(field) {
                found.retain(|it| it[field] == wanted);
            }
        }
        let last = found.len().div_ceil(size).max(1);
        json!({
            collection: found.chunks(size).nth(page - 1).unwrap_or_default(),
            "meta": {"pagination": {
                "page": page,
                "per_page": size,
                "previous_page": (page > 1).then(|| page - 1),
                "next_page": (page < last).then_some(page + 1),
                "last_page": last,
                "total_entries": found.len(),
            }},
        })
    }
}

/// Knows `k`, `k=v` and `k!=v` with commas between them, and a lone `k in (a,b)`.
pub fn selects(selector: &str, object: &Json) -> bool {
    let labels = &object["labels"];
    if let Some((key, values)) = selector.split_once(" in ") {
        let mut values = values.trim_matches(['(', ')']).split(',');
        return (labels[key].as_str()).is_some_and(|label| values.any(|value| label == value));
    }
    selector
        .split_terminator(',')
        .all(|term| match term.split_once('=') {
            Some((key, value)) => {
                (labels[key.trim_end_matches('!')] == value) != key.ends_with('!')
            }
            None => labels[term].is_string(),
        })
}
