//! Against real talosctl and flux.

use super::*;
use crate::testing::{TALOS, script, talos_secrets, toolbox};
use butler_spec::hostname_patch;

fn request(patches: &[(&str, &str)]) -> ConfigRequest {
    let patch = |&(origin, yaml): &(&str, &str)| Patch {
        origin: origin.into(),
        yaml: yaml.into(),
    };
    ConfigRequest {
        cluster: "lab".into(),
        node: "lab-cp-1".into(),
        endpoint: Ipv4Addr::new(192, 0, 2, 10).into(),
        role: Role::ControlPlane,
        talos: TALOS,
        kubernetes: Version::new(1, 34, 3),
        installer_image: "factory.example/installer:v1.12.6".into(),
        install_disk: "/dev/vdb".into(),
        patches: patches.iter().map(patch).collect(),
    }
}

async fn render(patches: &[(&str, &str)]) -> Result<String> {
    let scratch = tempfile::tempdir().unwrap();
    let generators = Generators::new(toolbox(), scratch.path());
    let (secrets, request) = (talos_secrets().await, request(patches));
    let config = generators.machine_config(secrets, &request).await;
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
    config.map(|config| config.expose_secret().to_owned())
}

const RACK_A: (&str, &str) = ("a.yaml", "machine: {nodeLabels: {rack: first}}");
const RACK_B: (&str, &str) = ("b.yaml", "machine: {nodeLabels: {rack: second}}");

#[tokio::test]
async fn configs_are_repeatable_pinned_and_patched_in_order() {
    let patches = [RACK_A, ("blank.yaml", "# nothing yet\n"), RACK_B];
    let config = render(&patches).await.unwrap();
    assert_eq!(config, render(&patches).await.unwrap());
    for part in [
        "rack: second",
        "kubelet:v1.34.3",
        "disk: /dev/vdb",
        "image: factory.example/installer:v1.12.6",
        "endpoint: https://192.0.2.10:6443",
    ] {
        assert!(config.contains(part), "{part}");
    }
}

#[tokio::test]
async fn a_sibling_gets_the_very_config_that_talosctl_would_render() {
    const ECHO: (&str, &str) = (
        "echo.yaml",
        "machine: {files: [{op: create, path: /var/a, content: \"hostname: lab-cp-1\\nb\"}]}",
    );
    let scratch = tempfile::tempdir().unwrap();
    let (generators, secrets) = (
        Generators::new(toolbox(), scratch.path()),
        talos_secrets().await,
    );
    let older = Version::new(1, 11, 0);
    for (talos, patch, names, expected_runs) in [
        (TALOS, RACK_A, ["lab-cp-1", "lab-cp-2", "lab-cp-100"], 1),
        (older, RACK_A, ["lab-cp-1", "lab-cp-2", "lab-cp-100"], 1),
        (TALOS, ECHO, ["lab-cp-1", "lab-cp-2", "lab-cp-3"], 3),
        (
            TALOS,
            RACK_A,
            ["2024-01-100", "2024-01-1", "2024-01-100"],
            2,
        ),
    ] {
        let (siblings, runs) = (Siblings::default(), std::cell::Cell::new(0));
        for name in names {
            let mut request = request(&[patch]);
            (request.talos, request.node) = (talos, name.into());
            request.patches.push(hostname_patch(talos, &request.node));
            let render = || {
                runs.update(|it| it + 1);
                generators.render(secrets, &request)
            };
            let shared = siblings.config(secrets, &request, render).await.unwrap();
            let own = generators.render(secrets, &request).await.unwrap();
            assert_eq!(shared.expose_secret(), own.expose_secret());
        }
        assert_eq!(runs.get(), expected_runs, "{names:?}");
    }
}

#[tokio::test]
async fn a_config_is_tried_out_without_the_clusters_secrets() {
    let scratch = tempfile::tempdir().unwrap();
    let generators = Generators::new(toolbox(), scratch.path());
    assert_eq!(generators.try_out(&request(&[RACK_A])).await, Ok(()));
    let bad = request(&[("bad.yaml", "machine: {misspelt: 1}")]);
    let error = generators.try_out(&bad).await.unwrap_err();
    assert!(error.to_string().contains("bad.yaml"), "{error}");
}

#[tokio::test]
async fn a_bad_patch_is_named_and_its_values_are_not() {
    for (yaml, clue) in [
        ("machine: {misspelt: CANARY-value}", "misspelt"),
        ("machine: {install: CANARY-value}", "InstallConfig"),
        (
            "machine: {kubelet: {nodeIP: {validSubnets: [CANARY-value]}}}",
            "nodeIP subnet",
        ),
    ] {
        let error = render(&[RACK_A, ("bad.yaml", yaml), RACK_B])
            .await
            .unwrap_err();
        let PortError::Refused { cause, .. } = error else {
            panic!("{error:?}");
        };
        assert!(
            cause.contains("bad.yaml") && cause.contains(clue),
            "{cause}"
        );
        assert!(!cause.contains("CANARY"), "{cause}");
    }
}

/// As in Talos 1.14's `v1alpha1_validation.go`, where `machine.files` is deprecated.
#[tokio::test]
async fn a_later_talosctl_does_not_refuse_what_only_its_own_release_deprecates() {
    const LATER: &str = r#"case "$*" in
version*) echo Talos v1.14.0; exit ;;
validate*--strict*) if grep -q '^ *files:' config.yaml; then
    printf '1 error occurred:\n\t* v1alpha1.Config: 1 error occurred:\n\t* warning: %s\n\n' \
        '.machine.files is deprecated; use dedicated configuration documents instead' >&2
    exit 1
fi ;;
esac"#;
    let (bin, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let real = toolbox().find(Tool::Talosctl).await.unwrap();
    let body = format!("{LATER}\nexec '{}' \"$@\"", real.display());
    script(&bin.path().join("talosctl"), &body);
    let later = Toolbox::new(true, |_| {}).searching(bin.path().into());
    let generators = Generators::new(Arc::new(later), scratch.path());
    let try_out = async |yaml| generators.try_out(&request(&[("a.yaml", yaml)])).await;

    let files = "machine: {files: [{op: create, path: /var/a, content: b}]}";
    assert_eq!(try_out(files).await, Ok(()));
    let error = try_out("machine: {type: join}").await.unwrap_err();
    assert!(error.to_string().contains("warning"), "{error}");

    // What the config's own release deprecates is refused.
    let old = "machine: {install: {extensions: [{image: registry.example/a:v1}]}}";
    let error = render(&[("a.yaml", old)]).await.unwrap_err();
    assert!(error.to_string().contains("deprecated"), "{error}");
}

#[tokio::test]
async fn talosctl_reads_the_talosconfig() {
    let scratch = tempfile::tempdir().unwrap();
    let generators = Generators::new(toolbox(), scratch.path());
    let endpoints = [Ipv4Addr::new(192, 0, 2, 1), Ipv4Addr::new(192, 0, 2, 2)];
    let config = generators.talosconfig(talos_secrets().await, "0123", &endpoints);
    let config = config.await.unwrap();

    let talosctl = toolbox().program(Tool::Talosctl).await.unwrap();
    let job = generators.job(talosctl).await.unwrap();
    job.workspace
        .write("config", config.expose_secret())
        .unwrap();
    let info = job.run(["--talosconfig=config", "config", "info", "--output=json"]);
    let info: Value = serde_json::from_str(info.await.unwrap().unwrap().expose_secret()).unwrap();
    assert_eq!(info["context"], "0123");
    assert_eq!(info["endpoints"], json!(endpoints));
    assert_eq!(info["nodes"], json!(["192.0.2.1"]));
    assert_eq!(info["roles"], json!(["os:admin"]));
}

#[tokio::test]
async fn flux_exports_its_controllers() {
    let scratch = tempfile::tempdir().unwrap();
    let generators = Generators::new(toolbox(), scratch.path());
    let export = FluxExport {
        namespace: "gitops".into(),
        dns_domain: "lab.example".into(),
        extras: vec![butler_spec::SOURCE_WATCHER.into()],
    };
    let manifests = generators.flux_components(&export).await.unwrap();
    assert!(manifests.contains(".svc.lab.example.") && !manifests.contains("svc.cluster.local."));
    for name in ["kustomize-controller", "source-watcher"] {
        assert!(manifests.contains(&format!("name: {name}\n  namespace: gitops\nspec:")));
    }
}
