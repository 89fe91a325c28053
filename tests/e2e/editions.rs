//! A cluster that has the defaults of an older butler.

use ipnet::Ipv4Net;
use serde_json::json;

use crate::lab::Lab;

#[test]
fn an_old_cluster_is_imported_unchanged_and_a_harmful_default_goes_with_an_upgrade() {
    let lab = Lab::new("");
    lab.butler("sandbox start").ok();
    let subnet: Ipv4Net = lab.sandbox().subnet.parse().unwrap();
    let [gateway, address] = [0, 5].map(|nth| subnet.hosts().nth_back(nth).unwrap());
    let file = json!({
        "name": "lab",
        "provider": "sandbox",
        "network": {"subnet": subnet, "gateway": gateway, "kubeVip": {"services": true}},
        "pools": [{"name": "cp", "role": "cp", "addresses": [address]}],
    });
    lab.write("butler.yaml", &file.to_string());
    lab.butler("up").ok();

    // What butler 0.1.0 gave the node.
    let (own, vip) = (format!("- {address}/32"), lab.status()["vip"].take());
    let rules = format!(
        "- {subnet}\n- '!{}/32'\n- '!100.64.0.0/16'",
        vip.as_str().unwrap()
    );
    let widen = |line: &str| match line.strip_suffix(&own) {
        Some(indent) => rules.lines().map(|it| format!("{indent}{it}\n")).collect(),
        None => format!("{line}\n"),
    };
    lab.butler("render --show-secrets").ok();
    let config = lab.read("rendered/talos/lab-cp-1.yaml");
    lab.write("old.yaml", &String::from_iter(config.lines().map(widen)));
    let label = "node.kubernetes.io/exclude-from-external-load-balancers";
    let patch = json!({"machine": {"nodeLabels": {label: ""}}});
    lab.run(&format!("talosctl apply-config -f old.yaml -p {patch}"))
        .ok();

    lab.lose_state_and_import();
    let changes = lab.sandbox().changes;
    lab.butler("up").ok();
    assert_eq!(lab.sandbox().changes, changes);
    for command in ["plan --detailed-exitcode", "status"] {
        (lab.butler(command)).exits(0, &["on lab-cp-1, ", "Service's address", "up --upgrade"]);
    }

    let plan = lab.butler("plan --upgrade").ok();
    let narrowed = format!("+ machine.kubelet.nodeIP.validSubnets[0]: \"{address}/32\"");
    assert!(plan.contains(&narrowed), "{plan}");
    // The request outlives the run that made it.
    (lab.spawn("up --upgrade")
        .until(|it| it["type"] == "spec-recorded"))
    .kill();
    lab.butler("up").ok();
    let plan = lab.butler("plan -o json").json();
    assert_eq!(
        (&plan["changes"], &plan["warnings"]),
        (&json!([]), &json!([]))
    );
    assert!(
        lab.run("talosctl get machineconfig -o yaml")
            .ok()
            .contains(&own)
    );
}
