//! Add-ons that the API server calls on: admission and conversion webhooks, and aggregated APIs.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value as Json, json};

use crate::lab::{Lab, eventually};
use crate::providers::front::{Call, Front, Reply, reply};

/// In the worst order. Its webhook also guards its own namespace.
const BUNDLE: &str = "\
{apiVersion: hooks.example.net/v2, kind: Widget, metadata: {name: first}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: hooks}
webhooks:
  - name: all.hooks.example.net
    clientConfig: CLIENT
    admissionReviewVersions: [v1]
    sideEffects: None
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: hooks}}
    rules:
      - {apiGroups: ['*'], apiVersions: ['*'], operations: [CREATE, UPDATE], resources: [namespaces, widgets]}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.hooks.example.net}
spec:
  group: hooks.example.net
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: CLIENT}}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
    - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: server}}
";

/// Its API never comes up, as its Service is missing.
const CHART: &str = "\
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Release.Namespace }}
  labels: {pod-security.kubernetes.io/enforce: privileged, from: chart}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.meters.example.net}
spec:
  group: meters.example.net
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {namespace: {{ .Release.Namespace }}, name: missing}
";

const HOOKS: &str = "  - {name: hooks, manifest: hooks.yaml, namespace: hooks}\n";
const METERS: &str = "  - {name: meters, chart: meters, podSecurity: baseline}\n";

/// Admits and converts anything.
fn review(call: &Call) -> Reply {
    let mut review = call.json();
    let mut request = review["request"].take();
    let mut objects = request["objects"].take();
    for object in objects.as_array_mut().into_iter().flatten() {
        object["apiVersion"] = request["desiredAPIVersion"].clone();
    }
    review["response"] = json!({
        "uid": request["uid"],
        "allowed": true,
        "result": {"status": "Success"},
        "convertedObjects": objects,
    });
    reply(200, &review)
}

/// The file has to end in its list of add-ons.
pub fn being_down_holds_up_neither_their_repair_nor_their_removal(lab: &Lab) {
    let is_up = Arc::new(AtomicBool::new(true));
    let answers = is_up.clone();
    let server = Front::serve(move |call| match answers.load(SeqCst) {
        true => review(call),
        false => reply(503, &Json::Null),
    });
    let authority = BASE64_STANDARD.encode(lab.read(server.ca_file()));
    let client = json!({"url": server.url, "caBundle": authority});
    lab.write("hooks.yaml", &BUNDLE.replace("CLIENT", &client.to_string()));
    lab.write(
        "meters/Chart.yaml",
        "{apiVersion: v2, name: meters, version: 1.0.0}",
    );
    lab.write("meters/templates/all.yaml", CHART);
    lab.write("butler.yaml", &(lab.read("butler.yaml") + HOOKS + METERS));

    lab.butler("up").ok();
    lab.assert_nothing_is_planned();
    let labels = lab.kubectl("get namespace meters --show-labels");
    assert!(
        labels.contains("from=chart") && labels.contains("enforce=baseline"),
        "{labels}"
    );
    let written = [
        "sa/server",
        "validatingwebhookconfiguration/hooks",
        "widget/first",
    ]
    .map(|it| {
        let query = format!("get {it} -n hooks -o jsonpath={{.metadata.resourceVersion}}");
        lab.kubectl(&query).trim().parse::<u64>().unwrap()
    });
    assert!(written.is_sorted(), "{written:?}");

    // The server comes back only once butler has put back what it needs.
    let mends = |revive: &dyn Fn()| {
        lab.kubectl("delete sa server -n hooks");
        let up = lab.spawn("up");
        eventually(|| lab.kubectl("get sa -n hooks").contains("server"));
        revive();
        up.finish().ok();
    };
    is_up.store(false, SeqCst);
    mends(&|| is_up.store(true, SeqCst));
    // The same kind, as if an aggregated API served it.
    let elsewhere = json!({
        "metadata": {"labels": null},
        "spec": {"service": {"namespace": "hooks", "name": "missing"}, "insecureSkipTLSVerify": true},
    });
    lab.kubectl(&format!(
        "patch apiservice v2.hooks.example.net --type merge -p {elsewhere}"
    ));
    lab.kubectl("wait apiservice v2.hooks.example.net --for condition=Available=false");
    mends(&|| _ = lab.kubectl("delete apiservice v2.hooks.example.net"));

    for (addon, lost) in [(METERS, "Namespace meters"), (HOOKS, "Widget hooks/first")] {
        is_up.store(addon != HOOKS, SeqCst);
        lab.edit(addon, "");
        lab.butler("up").exits(2, &[lost]);
        lab.butler("up --yes").ok();
    }
    let left =
        lab.kubectl("get namespaces,crds,apiservices,validatingwebhookconfigurations -o name");
    assert!(
        !left.contains("meters") && !left.contains("hooks"),
        "{left}"
    );
}
