//! `--upgrade` learns the newest patches from upstream, and does without if it must.

use serde_json::Value as Json;

use crate::files::files_under;
use crate::lab::{Lab, cluster};
use crate::web;

const TAGS: &str = "upstream/v2/siderolabs/kubelet/tags/list";

/// The versions of Talos and Kubernetes in each spec on record.
fn recorded(lab: &Lab) -> Vec<[Json; 2]> {
    let versions = |path| {
        let spec: Json = serde_json::from_str(&lab.read(path)).unwrap();
        ["talos", "kubernetes"].map(|it| spec[it]["version"].clone())
    };
    let specs = files_under(&lab.path("state/lab/specs"));
    specs.into_iter().map(versions).collect()
}

#[test]
fn an_upgrade_takes_the_patches_that_upstream_had_when_it_was_planned() {
    let mut lab = Lab::new("");
    let upstream = web::serve(lab.path("upstream"));
    let versions =
        format!("talos: {{version: 1.11, factory: '{upstream}'}}\nkubernetes: {{version: 1.33}}");
    lab.write(
        "butler.yaml",
        &cluster(1, 0).replace("gitops: {}", &versions),
    );
    lab.set_env("BUTLER_KUBELET_REGISTRY", "ghcr");
    (lab.butler("plan --upgrade")).exits(2, &["BUTLER_KUBELET_REGISTRY is not"]);
    lab.set_env("BUTLER_KUBELET_REGISTRY", &upstream);

    let upgrade = "--upgrade --until provisioned";
    let warnings = ["Talos goes no further", "Kubernetes goes no further", "404"];
    lab.butler(&format!("plan {upgrade}")).exits(0, &warnings);

    lab.write(
        "upstream/versions",
        r#"["v1.11.40", "v1.11.41-beta.0", "v1.12.40"]"#,
    );
    lab.write(TAGS, r#"{"tags": ["v1.33.40", "v1.34.40"]}"#);
    let offline = format!("plan {upgrade} --offline --out plan.json");
    lab.butler(&offline).ok();
    assert!(!lab.read("plan.json").contains("1.11.40"));
    lab.butler(&format!("plan {upgrade} --out plan.json")).ok();
    assert!(lab.read("plan.json").contains("1.11.40"));

    // Neither the saved plan nor the build that it began is outdated by what comes out later.
    lab.write("upstream/versions", r#"["v1.11.41"]"#);
    lab.write(TAGS, r#"{"tags": ["v1.33.41"]}"#);
    for command in ["up --plan plan.json", &format!("up {upgrade}")] {
        lab.butler(command).ok();
        assert_eq!(recorded(&lab), [["v1.11.40", "1.33.40"]]);
    }
}
