//! The requests that a large cluster costs on the Hetzner stand-in.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;

use crate::meter;
use crate::providers::hetzner::project::{Project, TOKEN};
use crate::providers::hetzner::stand_in;
use crate::report::Report;
use crate::setting::{CONTROL_PLANES, Setting};

const BUDGET: usize = 3600;

pub fn measure(setting: Setting, report: &mut Report) {
    eprintln!("butler: {setting}, on Hetzner");
    let lab = Arc::new(setting.lab(0));
    let mut project = Project::new(&lab);
    project.create_time = Duration::from_secs(setting.create.into());
    let front = stand_in::serve(Arc::new(Mutex::new(project)));

    let mut file = lab.butler("sandbox enroll lab -o json").json();
    file["name"] = "lab".into();
    file["pools"] = json!([
        {"name": "cp", "role": "control-plane", "count": CONTROL_PLANES},
        {"name": "worker", "role": "worker", "count": setting.workers()},
    ]);
    stand_in::describe(&front, &mut file, TOKEN);
    lab.write("butler.yaml", &file.to_string());

    let took = meter::butler(&lab, "up").span.seconds();
    assert_eq!(lab.phase(), "gitops");
    let (requests, refused) = (front.calls().len(), front.count(|it| it.status == 429));
    report.judge(
        format!("Requests to Hetzner, {} nodes", setting.nodes),
        format!("{requests} in {took:.0} s, {refused} refused"),
        "≤ 3,600 an hour",
        requests <= BUDGET && refused == 0,
    );
}
