//! A stand-in for Prism Central's v4 API: tasks, request ids, ETags, and lists that lag.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::store::{CLUSTER, Store, object_type};
use crate::lab::Lab;
use crate::providers::front::{Call, Reply, reply};

pub const SECRET: &str = "prism-s3cret";
const TASK_TIME: Duration = Duration::from_millis(60);

/// A status, an error code and its message.
pub type Refusal = (u16, &'static str, String);

pub struct Prism {
    lab: Arc<Lab>,
    pub store: Store,
    tasks: Vec<Task>,
    /// The number of the task that each request id started.
    request_ids: BTreeMap<String, usize>,
    /// Every task that creates a VM fails for lack of memory.
    pub is_full: bool,
    /// A new VM gets a BIOS UUID of Prism's choosing, whichever was asked for.
    pub chooses_uuids: bool,
}

struct Task {
    due: Instant,
    job: Option<Job>,
    created: Timestamp,
    outcome: Result<Json, Refusal>,
}

enum Job {
    Create(String, Json),
    /// With the ETag that it was asked under.
    PowerOn(String, String),
    PowerOff(String, String),
    Delete(String, Option<String>),
}

impl Prism {
    pub fn new(lab: &Arc<Lab>) -> Self {
        Self {
            lab: lab.clone(),
            store: Store::new(lab.sandbox().subnet.parse().unwrap()),
            tasks: Vec::new(),
            request_ids: BTreeMap::new(),
            is_full: false,
            chooses_uuids: false,
        }
    }

    pub fn answer(&mut self, call: &Call) -> Reply {
        self.advance();
        self.route(call).unwrap_or_else(|refusal| {
            let error = json!({
                "$objectType": "vmm.v4.error.ErrorResponse",
                "error": [message("vmm", &refusal)],
            });
            reply(refusal.0, &json!({"data": error}))
        })
    }

    /// Finishes the tasks that are due.
    pub fn advance(&mut self) {
        for number in 0..self.tasks.len() {
            let due = self.tasks[number].due;
            if let Some(job) = self.tasks[number].job.take_if(|_| due <= Instant::now()) {
                self.tasks[number].outcome = self.work(job, due);
            }
        }
    }

    /// As when a user comes back later.
    pub fn age_tasks(&mut self) {
        for task in &mut self.tasks {
            task.created -= Duration::from_mins(5);
        }
    }

    fn route(&mut self, call: &Call) -> Result<Reply, Refusal> {
        let basic = format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("butler:{SECRET}"))
        );
        if call.header("x-ntnx-api-key") != Some(SECRET)
            && call.header("authorization") != Some(&basic)
        {
            return Ok(reply(401, &json!({"message": "Authentication required."})));
        }
        let path = percent_decode_str(call.path()).decode_utf8_lossy();
        let segments = Vec::from_iter(path.split('/').skip(2));
        let rest = match segments[..] {
            [_, "unversioned", "info"] => return Ok(reply(200, &json!({"data": "v4.2"}))),
            ["vmm", _, "ahv", "config", ref rest @ ..]
            | ["vmm", _, "content", ref rest @ ..]
            | [
                "prism" | "clustermgmt" | "networking",
                _,
                "config",
                ref rest @ ..,
            ] => rest,
            _ => return Ok(reply(404, &Json::Null)),
        };
        let job = match (call.method.as_str(), rest) {
            ("GET", ["tasks", id]) => return self.task(id),
            ("GET", ["clusters", CLUSTER, "hosts"]) => return self.store.list("hosts", call),
            ("GET", [collection]) => return self.store.list(collection, call),
            ("GET", [collection, id]) => return self.store.read(collection, id),
            ("POST", ["categories"]) => return self.store.add_category(call.json()),
            ("DELETE", ["categories", id]) => return self.store.delete_category(id),
            ("POST", [collection]) => Job::Create((*collection).into(), call.json()),
            ("POST", ["vms", id, "$actions", "power-on"]) => {
                Job::PowerOn((*id).into(), self.precondition(id, call)?)
            }
            ("POST", ["vms", id, "$actions", "power-off"]) => {
                Job::PowerOff((*id).into(), self.precondition(id, call)?)
            }
            ("DELETE", ["vms", id]) => {
                Job::Delete((*id).into(), Some(self.precondition(id, call)?))
            }
            ("DELETE", ["images", id]) => Job::Delete((*id).into(), None),
            _ => return Ok(reply(405, &Json::Null)),
        };
        let request_id = call
            .header("ntnx-request-id")
            .filter(|it| it.parse::<Uuid>().is_ok());
        let request_id = request_id.ok_or((400, "PLAT-10001", "no NTNX-Request-Id".to_owned()))?;
        let number = *self
            .request_ids
            .entry(request_id.into())
            .or_insert_with(|| {
                self.tasks.push(Task {
                    due: Instant::now() + TASK_TIME,
                    job: Some(job),
                    created: Timestamp::now(),
                    outcome: Ok(Json::Null),
                });
                self.tasks.len() - 1
            });
        let task =
            json!({"$objectType": "prism.v4.config.TaskReference", "extId": task_id(number)});
        Ok(reply(202, &json!({"data": task})))
    }

    /// Whether the ETag is still the VM's is found out only inside the task.
    fn precondition(&self, id: &str, call: &Call) -> Result<String, Refusal> {
        self.store.read("vms", id)?;
        match call.header("if-match") {
            None => Err((428, "PLAT-10004", "If-Match is missing".into())),
            Some(etag) if etag.starts_with("YXBw") => Ok(etag.into()),
            Some(_) => Err((412, "PLAT-10005", "If-Match is invalid".into())),
        }
    }

    fn task(&self, id: &str) -> Result<Reply, Refusal> {
        let number = (0..self.tasks.len()).find(|number| task_id(*number) == id);
        let task = &self.tasks[number.ok_or((404, "TSKS-20001", "no such task".to_owned()))?];
        let mut data = match (&task.job, &task.outcome) {
            (Some(_), _) => json!({"status": "RUNNING"}),
            (_, Ok(entities)) => json!({"status": "SUCCEEDED", "entitiesAffected": entities}),
            (_, Err(why)) => json!({"status": "FAILED", "errorMessages": [message("prism", why)]}),
        };
        data["$objectType"] = object_type("tasks").into();
        (data["extId"], data["createdTime"]) = (id.into(), json!(task.created));
        Ok(reply(200, &json!({"data": data})))
    }

    /// Gives the entities that the job affected.
    fn work(&mut self, job: Job, now: Instant) -> Result<Json, Refusal> {
        let vm = |id: &str| json!({"extId": id, "rel": "vmm:ahv:config:vm"});
        match job {
            Job::Create(collection, mut image) if collection == "images" => {
                image["sizeBytes"] = (300 << 20).into();
                let id = self.store.add("images", image, now);
                Ok(json!([{"extId": id, "rel": "vmm:content:image"}]))
            }
            Job::Create(_, settings) => {
                let settings = self.build(settings)?;
                Ok(json!([vm(&self.store.add("vms", settings, now))]))
            }
            Job::PowerOn(id, etag) => {
                // Prism goes on changing a new VM after its task has ended.
                let record = self.store.record(&id)?;
                record.version = record.version.max(2);
                record.require(Some(etag))?;
                let machine = (self.lab).machine(&format!("power {} on", record.machine()));
                let learned = json!({"learnedIpAddresses": [{"value": machine.address}]});
                record.body["nics"][0]["networkInfo"]["ipv4Info"] = learned;
                record.body["powerState"] = "ON".into();
                record.version += 1;
                Ok(json!([vm(&id)]))
            }
            Job::PowerOff(id, etag) => {
                let record = self.store.record(&id)?;
                record.require(Some(etag))?;
                (self.lab).machine(&format!("power {} off", record.machine()));
                record.body["powerState"] = "OFF".into();
                record.version += 1;
                Ok(json!([vm(&id)]))
            }
            Job::Delete(id, etag) => {
                let record = self.store.record(&id)?;
                record.require(etag)?;
                record.deleted = Some(now);
                if record.collection == "vms" {
                    self.lab.machine(&format!("remove {}", record.machine()));
                }
                Ok(json!([]))
            }
        }
    }

    /// Adds the VM's machine to the sandbox. Names may repeat.
    fn build(&mut self, mut vm: Json) -> Result<Json, Refusal> {
        if self.is_full {
            return Err((500, "VMM-34100", "no host has enough memory".into()));
        }
        if vm["bootConfig"]["bootOrder"].as_array().unwrap().len() != 3 {
            return Err((400, "VMM-30102", "the boot order lacks a device".into()));
        }
        if self.chooses_uuids {
            vm["biosUuid"] = json!(Uuid::new_v4());
        }
        let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
        let network = &vm["nics"][0]["networkInfo"];
        let references = [&vm["cluster"], &network["subnet"], &vm["categories"][0]];
        for reference in references {
            self.store.record(&text(&reference["extId"]))?;
        }
        let source = &vm["cdRoms"][0]["backingInfo"]["dataSource"]["reference"];
        let image = &self.store.record(&text(&source["imageExtId"]))?.body;
        let (name, uuid, iso) = (
            text(&vm["name"]),
            text(&vm["biosUuid"]),
            text(&image["source"]["url"]),
        );
        let mut command = format!("add {name} --off --uuid {uuid} --iso {iso}");
        // Linux names disks in the order in which they turn up. Here the boot disk is the last.
        let disks = vm["disks"].as_array().unwrap();
        let letters = Vec::from_iter(('a'..).take(disks.len()));
        for (disk, letter) in disks.iter().zip(letters.iter().rev()) {
            command += &format!(
                " --disk /dev/sd{letter}={}B",
                disk["backingInfo"]["diskSizeBytes"]
            );
        }
        if let Some(address) = network["ipv4Config"]["ipAddress"]["value"].as_str() {
            command += &format!(" --address {address}");
        }
        self.lab.machine(&command);
        if vm["bootConfig"]["bootOrder"][0] != "DISK" {
            self.lab.machine(&format!("boot-from {uuid} cdrom"));
        }
        vm["powerState"] = "OFF".into();
        Ok(vm)
    }
}

fn task_id(number: usize) -> String {
    format!("ZXJnb24=:{}", Uuid::from_u128(number as u128))
}

fn message(namespace: &str, (_, code, text): &Refusal) -> Json {
    let kind = format!("{namespace}.v4.error.AppMessage");
    json!({"$objectType": kind, "code": code, "message": text})
}
