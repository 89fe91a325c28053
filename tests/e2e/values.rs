//! A chart's values in butler.yaml, against the same text in a file for real Helm.

use serde_json::{Value as Json, json};

use crate::lab::{Lab, cluster};

const SCALARS: &str = "0440 0o440 0x1F -0X1f 0b101 1_000 1_0.5 _1 +1 -0 007 08 09.5 0.10 1.30 1.0 1. \
    .5 -.5 ._5 1e3 1E+3 1.5e-3 1e 1e999 1:30 0x 0x+1 1.2.3 inf nan 2024-01-01 9007199254740993 \
    99999999999999999999 y n Y yes No ON off yEs true NULL ~ '0440' \"y\" 10m 1Gi";

#[test]
fn values_mean_what_they_mean_to_helm() {
    let lab = Lab::new("");
    lab.write(
        "echo/Chart.yaml",
        "{apiVersion: v2, name: echo, version: 1.0.0}",
    );
    lab.write("echo/templates/echo.yaml", "echo: {{ toJson .Values }}");
    let as_helm_has = |values: &str| {
        lab.write("values.yaml", values);
        let rendered = lab.run("helm template echo -f values.yaml").ok();
        serde_json::from_str::<Json>(rendered.split_once("echo: ").unwrap().1).unwrap()
    };
    let through_butler = |values: &str| {
        let addons = format!("addons: [{{name: echo, chart: echo, values: {values}}}]");
        lab.write("butler.yaml", &(cluster(1, 0) + &addons));
        let spec = lab.butler("validate -o json --show-secrets").json();
        as_helm_has(&spec["addons"][0]["values"].to_string())
    };
    let list = Vec::from_iter(SCALARS.split_whitespace()).join(", ");
    let values =
        format!("{{mode: 0440, rate: 0.10, hashtag: 1.30, tags: {{a: 0.10}}, all: [{list}]}}");
    assert_eq!(through_butler(&values), as_helm_has(&values));
    assert_eq!(as_helm_has(&values)["mode"], 288);

    let versions = "{tag: 1.30, version: 1.0, imageTag: 12e03, K8S_VERSIONS: [1.30, 1.31, 2]}";
    assert_eq!(
        through_butler(versions),
        json!({"tag": "1.30", "version": "1.0", "imageTag": "12e03", "K8S_VERSIONS": ["1.30", 1.31, 2]})
    );
}
