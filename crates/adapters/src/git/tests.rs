//! Against real git.

use std::collections::BTreeMap;
use std::process::Command;

use bytes::Bytes;
use http::Response;
use tempfile::TempDir;

use super::*;
use crate::testing::{gitops, kind, script, serve, toolbox};
use butler_spec::Credential;

const TOKEN: &str = "CANARY-token";

struct Remote(TempDir);

impl Remote {
    fn new() -> Self {
        let remote = Self(tempfile::tempdir().unwrap());
        remote.git(&["init", "--quiet", "--bare", "--initial-branch=main"]);
        remote
    }

    fn git(&self, args: &[&str]) {
        let mut git = Command::new("git");
        assert!(
            git.arg("--git-dir")
                .arg(self.0.path())
                .args(args)
                .status()
                .unwrap()
                .success()
        );
    }

    fn client(&self, branch: &str) -> GitCli {
        self.client_at(Url::from_file_path(self.0.path()).unwrap(), branch)
    }

    fn client_at(&self, url: Url, branch: &str) -> GitCli {
        let gitops = gitops(url, branch, TOKEN);
        GitCli::new(toolbox(), &gitops, self.0.path().join("scratch")).unwrap()
    }

    fn hook(&self, name: &str, body: &str) {
        let hooks = self.0.path().join("hooks");
        std::fs::create_dir_all(&hooks).unwrap();
        script(&hooks.join(name), body);
    }
}

pub fn commit(parent: Option<&str>, path: &str, content: &str) -> Commit {
    Commit {
        parent: parent.map(Into::into),
        message: format!("Write {path}"),
        files: BTreeMap::from([(path.into(), content.into())]),
    }
}

/// Pushes one file, and returns the new head.
pub async fn write(git: &GitCli, path: &str, content: &str) -> String {
    let parent = git.read(&[]).await.unwrap().head;
    git.push(&commit(parent.as_deref(), path, content))
        .await
        .unwrap();
    git.read(&[]).await.unwrap().head.unwrap()
}

#[tokio::test]
async fn files_arrive_byte_for_byte_and_others_stay() {
    let remote = Remote::new();
    let git = remote.client("main");
    assert_eq!(git.read(&["a".into()]).await, Ok(Checkout::default()));
    let files = [("-a b/é*.yaml", "one\r\n\n"), ("dir/b", " two")];
    for (path, content) in files {
        write(&git, path, content).await;
    }
    let paths = ["-a b/é*.yaml", "dir/b", "dir", "missing"].map(String::from);
    let checkout = remote.client("main").read(&paths).await.unwrap();
    assert_eq!(
        checkout.files,
        files.map(|(path, text)| (path.into(), text.into())).into()
    );
}

#[tokio::test]
async fn a_new_branch_starts_from_the_default_branch() {
    let remote = Remote::new();
    let first = write(&remote.client("main"), "README", "hello").await;
    let git = remote.client("lab");
    let unborn = git.read(&["README".into()]).await.unwrap();
    assert_eq!((unborn.head, unborn.files.len()), (None, 1));
    let second = write(&git, "a", "1").await;
    assert_eq!(git.read(&["README".into()]).await.unwrap().files.len(), 1);
    assert_eq!(git.descends_from(&second, &first).await, Ok(true));
    assert_eq!(unborn.base.as_ref(), Some(&first));
    let tree = git.tree(&second).await.unwrap().unwrap();
    assert!(tree.keys().eq(["README", "a"]));
    assert_eq!(git.tree(&"f".repeat(40)).await, Ok(None));
}

#[tokio::test]
async fn descent_is_judged_on_the_branch_as_it_is_now() {
    let remote = Remote::new();
    let git = remote.client("main");
    let (first, second) = (write(&git, "a", "1").await, write(&git, "a", "2").await);
    assert_eq!(git.descends_from(&first, &first).await, Ok(true));
    assert_eq!(git.descends_from(&first, &second).await, Ok(false));
    for unknown in ["f".repeat(40).as_str(), "--all", "fetched"] {
        assert_eq!(git.descends_from(unknown, &first).await, Ok(false));
    }
    remote.git(&["update-ref", "refs/heads/main", &first]);
    assert_eq!(git.descends_from(&second, &first).await, Ok(false));
}

#[tokio::test]
async fn a_lost_race_may_be_retried() {
    let remote = Remote::new();
    let git = remote.client("main");
    let (first, second) = (write(&git, "a", "1").await, write(&git, "a", "2").await);
    let stale = git.push(&commit(Some(&first), "b", "1")).await;
    assert_eq!(kind(&stale.unwrap_err()), "unavailable");

    // The branch moves while the server is taking the push.
    remote.hook("update", &format!("git update-ref refs/heads/main {first}"));
    let overtaken = git.push(&commit(Some(&second), "b", "1")).await;
    assert_eq!(kind(&overtaken.unwrap_err()), "unavailable");
}

#[tokio::test]
async fn a_protected_branch_is_refused_in_the_servers_words() {
    let remote = Remote::new();
    remote.hook("pre-receive", "echo main is protected >&2; exit 1");
    let error = remote
        .client("main")
        .push(&commit(None, "a", "1"))
        .await
        .unwrap_err();
    assert_eq!(kind(&error), "refused");
    assert!(error.to_string().contains("main is protected"), "{error}");
}

#[tokio::test]
async fn http_failures_are_sorted_and_never_repeat_the_token() {
    let address = serve(|request| {
        let status = request.uri().path().split('/').nth(1).unwrap();
        let sent = request.headers()["authorization"].to_str().unwrap();
        assert_eq!(sent, "Basic Z2l0OkNBTkFSWS10b2tlbg==");
        let response = Response::builder()
            .status(status)
            .header("content-type", "text/plain");
        response
            .body(Bytes::from(format!("{TOKEN} {sent}")))
            .unwrap()
    });
    let (address, remote) = (address.await, Remote::new());
    for (status, expected) in [
        (301, "refused"),
        (401, "refused"),
        (403, "refused"),
        (404, "refused"),
        (503, "unavailable"),
    ] {
        let url = format!("http://{address}/{status}/fleet.git")
            .parse()
            .unwrap();
        let error = remote.client_at(url, "main").read(&[]).await.unwrap_err();
        assert_eq!(kind(&error), expected, "{error}");
        let text = error.to_string();
        assert!(!text.contains("CANARY") && !text.contains("Z2l0"), "{text}");
    }
}

#[tokio::test]
async fn a_build_applies_patches_and_reads_nothing_outside_the_repository() {
    let remote = Remote::new();
    let git = remote.client("main");
    let object = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}";
    write(&git, "base/a.yaml", object).await;
    write(&git, "base/kustomization.yaml", "resources: [a.yaml]").await;
    let patched = "{resources: [../base], namePrefix: my-}";
    let head = write(&git, "-a b/kustomization.yaml", patched).await;
    assert!(
        git.build(&head, "-a b/")
            .await
            .unwrap()
            .contains("name: my-a")
    );

    // As under Flux, a single file may come from anywhere in the repository.
    let patch = object.replace("name: a", "name: a, labels: {from: afar}");
    write(&git, "patches/b.yaml", &patch).await;
    let reaching = "resources:\n- ../base/a.yaml\npatches: [{path: './../patches/b.yaml'}]";
    let head = write(&git, "-a b/kustomization.yaml", reaching).await;
    let built = git.build(&head, "-a b/").await.unwrap();
    assert!(built.contains("from: afar"), "{built}");

    let outside = remote.0.path().join("HEAD").display().to_string();
    for outside in [format!("{}{outside}", "../".repeat(20)), outside] {
        let greedy = format!("configMapGenerator: [{{name: a, files: [{outside:?}]}}]");
        let head = write(&git, "-a b/kustomization.yaml", &greedy).await;
        let error = git.build(&head, "-a b/").await.unwrap_err();
        assert!(error.to_string().contains("is not in or below"), "{error}");
    }
}

#[test]
fn keys_that_cannot_work_are_refused_without_being_shown() {
    let locked =
        "-----BEGIN ENCRYPTED PRIVATE KEY-----\nCANARY\n-----END ENCRYPTED PRIVATE KEY-----";
    for (key, complaint) in [
        ("ssh-ed25519 CANARY", "not a private key"),
        (locked, "passphrase"),
    ] {
        let error = ssh::read_key(&Credential::Literal(key.into()))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(complaint) && !error.contains("CANARY"),
            "{error}"
        );
    }
    assert!(read_age_key(&Credential::Literal("age1public".into())).is_err());
}
