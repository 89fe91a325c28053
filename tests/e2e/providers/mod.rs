//! Every provider, through the real binary. Each has a [`Site`], and passes the one [`contract`].

mod contract;
pub mod front;
mod hetzner;
mod metal;
mod nutanix;
mod proxmox;

pub use front::client;

use std::sync::Arc;

use serde_json::{Value as Json, json};

use crate::lab::{Lab, python};
use front::{Call, Front};

/// A provider's stand-in, whose machines are the sandbox's.
pub trait Site: Sized {
    /// Whether a foreign machine with a node's name keeps butler from making that node.
    const NAMES_ARE_UNIQUE: bool = false;

    /// Whether a machine says whose it is before it has a config.
    const HAS_MARKS: bool = true;

    fn start(lab: &Arc<Lab>) -> Self;

    /// All of butler's calls to the provider pass through it.
    fn front(&self) -> &Front;

    /// The token or the password. With a letter appended, it must be a wrong one.
    fn secret(&self) -> String;

    /// Completes the file, which has a VIP and the pools `cp` and `worker` of one node each.
    fn describe(&self, file: &mut Json, secret: &str);

    /// Whether the call brings a machine into being, or takes hold of one that was waiting.
    fn is_create(call: &Call) -> bool;

    /// Adds somebody else's running machine, which the sandbox reports as foreign.
    fn plant(&self, lab: &Lab, name: &str);

    /// Fills the provider's lists, so that the cluster's machines are not on their first page.
    fn poll_budget(&self) {}

    /// A name for each machine that butler holds. One that was given back is not among them.
    fn held(&self, lab: &Lab) -> Vec<String> {
        let sandbox = lab.sandbox();
        sandbox.ours().iter().map(|it| it.name.clone()).collect()
    }

    /// All else of butler's making that the provider has.
    fn assets(&self, lab: &Lab) -> Vec<String>;

    /// Puts machines that were given back as they were at the start.
    fn restock(&self) {}
}

/// A lab whose butler.yaml names a site.
pub struct Scene<S> {
    /// First, so that it stops before the sandbox does.
    pub site: S,
    pub lab: Arc<Lab>,
    pub file: Json,
}

impl<S: Site> Scene<S> {
    pub fn new() -> Self {
        let lab = Arc::new(Lab::new(""));
        let mut file = lab.butler("sandbox enroll lab -o json").json();
        file["name"] = "lab".into();
        file["timeouts"] =
            json!({"machine": "2m", "talos": "3m", "kubernetes": "3m", "settle": "1s"});
        file["pools"] = json!([
            {"name": "cp", "role": "control-plane"},
            {"name": "worker", "role": "worker"},
        ]);
        let site = S::start(&lab);
        site.describe(&mut file, &site.secret());
        let mut scene = Self { site, lab, file };
        scene.edit(|_| {});
        scene
    }

    pub fn edit(&mut self, edit: impl FnOnce(&mut Json)) {
        edit(&mut self.file);
        self.lab.write("butler.yaml", &format!("{:#}", self.file));
    }

    /// A flag for a VIP that is not the file's.
    pub fn other_vip(&self) -> String {
        let other = self.lab.butler("sandbox enroll other -o json").json();
        format!("--vip {}", other["network"]["vip"].as_str().unwrap())
    }

    #[track_caller]
    pub fn assert_holds(&self, machines: usize) {
        let held = self.site.held(&self.lab);
        assert_eq!(held.len(), machines, "{held:?}");
    }

    #[track_caller]
    pub fn destroy(&self) {
        self.lab.butler("destroy --yes").ok();
        assert_eq!(self.site.assets(&self.lab), [""; 0]);
        self.assert_holds(0);
        assert_eq!(self.lab.phase(), "empty");
    }

    /// Runs a script of `clients/`, which reads the site and butler's changes from site.json.
    #[track_caller]
    pub fn ask_vendor(&self, script: &str, packages: &[&str]) {
        let front = self.site.front();
        let describe = |call: &Call| {
            let body = String::from_utf8_lossy(&call.body);
            json!({"method": call.method, "path": call.path(), "body": body})
        };
        let calls = front.calls();
        let changes = calls.iter().filter(|call| call.method != "GET");
        let site = json!({
            "url": front.url,
            "ca": front.ca_file(),
            "secret": self.site.secret(),
            "calls": Json::from_iter(changes.map(describe)),
        });
        self.lab.write("site.json", &site.to_string());
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/providers/clients");
        let mut command = self.lab.command(&python(packages).join("python"), "");
        command.arg(format!("{folder}/{script}"));
        command.env("REQUESTS_CA_BUNDLE", front.ca_file());
        self.lab.start(command).finish().ok();
    }
}
