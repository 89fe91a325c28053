//! Serves a project, and points a file at it.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value as Json, json};

use super::changes::{balance, public_address};
use super::project::Project;
use crate::providers::front::Front;

pub fn serve(project: Arc<Mutex<Project>>) -> Front {
    Front::serve(move |call| {
        let reply = project.lock().answer(call);
        if call.is("POST", "/load_balancers") && reply.status().is_success() {
            let made: Json = serde_json::from_slice(reply.body()).unwrap();
            let (project, address) = (project.clone(), public_address(&made["load_balancer"]));
            tokio::spawn(async move { balance(&project, address).await });
        }
        reply
    })
}

pub fn describe(front: &Front, file: &mut Json, token: &str) {
    file["provider"] = json!({"hetzner": {
        "endpoint": format!("{}/v1", front.url),
        "caFile": front.ca_file(),
        "token": token,
        "locations": ["fsn1"],
        "snapshot": "os=talos",
        "allowFrom": ["127.0.0.1"],
    }});
    (file["network"]["vip"], file["network"]["subnet"]) = (Json::Null, "127.8.0.0/16".into());
    for pool in file["pools"].as_array_mut().unwrap() {
        pool["serverType"] = "cx23".into();
    }
}
