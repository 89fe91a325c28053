//! A file that names no image, and so boots Hetzner's own Talos ISOs.

use serde_json::{Value as Json, json};

use super::Hetzner;
use crate::providers::Scene;

#[test]
fn each_architecture_boots_the_nearest_iso_and_installs_the_files_talos() {
    let mut scene = Scene::<Hetzner>::new();
    scene.edit(|file| {
        file["provider"]["hetzner"]["snapshot"] = Json::Null;
        file["pools"][1]["serverType"] = "cax11".into();
        file["talos"]["version"] = "v1.14.7".into();
        file["kubernetes"]["version"] = "v1.36".into();
    });
    let mut project = scene.site.project.lock();
    // Hetzner lists so many that Talos is not on the first page.
    for number in 0..60 {
        let name = format!("linux-{number}.iso");
        project.add(
            "isos",
            json!({"name": name, "type": "public", "architecture": "x86"}),
        );
    }
    let name = "hcloud-v1-14-7.amd64.iso";
    project.add(
        "isos",
        json!({"name": name, "type": "private", "architecture": "x86"}),
    );
    project.publish_talos("1.12.4", "x86");
    project.publish_talos("1.11.2", "x86");
    drop(project);

    (scene.lab.butler("up")).exits(1, &["no Talos ISO for arm servers", "`snapshot`"]);

    scene.site.project.lock().publish_talos("1.12.4", "arm");
    let settings = "`kubernetes.version` to v1.35";
    (scene.lab.butler("up")).exits(1, &["Talos 1.12.4 cannot", settings]);
    scene.edit(|file| {
        file["talos"]["configVersion"] = "v1.12".into();
        file["kubernetes"]["version"] = "v1.35".into();
    });
    let (lab, site) = (&scene.lab, &scene.site);
    assert_eq!(site.front.count(|call| call.method != "GET"), 0);

    site.project.lock().publish_talos("1.13.3", "arm");
    let running =
        || ["lab-cp-1", "lab-worker-1"].map(|it| lab.machine(&format!("show {it}")).talos.unwrap());
    lab.butler("up --until healthy").ok();
    assert_eq!(running(), ["v1.12.4", "v1.13.3"]);
    lab.butler("up --until networked").ok();
    assert_eq!(running(), ["v1.14.7"; 2]);
    scene.destroy();
}

#[test]
fn a_named_iso_that_would_refuse_the_config_is_warned_of() {
    let mut scene = Scene::<Hetzner>::new();
    let iso = scene.site.project.lock().publish_talos("1.12.4", "x86");
    scene.edit(|file| {
        let hetzner = &mut file["provider"]["hetzner"];
        (hetzner["snapshot"], hetzner["iso"]) = (Json::Null, iso.into());
    });
    (scene.lab.butler("up --until provisioned")).exits(0, &["x86 servers, Talos 1.12.4 cannot"]);
}
