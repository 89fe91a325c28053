//! Against real Gitea. Starting it takes seconds, so one test takes it through every case.

#[path = "../../../../tests/e2e/conda.rs"]
mod conda;
#[path = "../../../../tests/e2e/git/gitea.rs"]
mod gitea;

use serde_json::{Value, json};

use super::tests::{commit, write};
use super::*;
use crate::ForgeApi;
use crate::testing::{gitops, kind};
use butler_ports::{Finding, Forge};
use butler_spec::{Credential, ForgeKind, GitOps};
use gitea::{Gitea, USER};

struct Site {
    gitea: Gitea,
    toolbox: Arc<Toolbox>,
}

impl Site {
    fn over_https(&self, name: &str) -> GitOps {
        let url = format!("{}{name}.git", self.gitea.https).parse().unwrap();
        GitOps {
            ca_file: Some(self.gitea.file("ca.pem")),
            forge: Some(spec::Forge {
                kind: ForgeKind::Gitea,
                url: self.gitea.https.parse().unwrap(),
            }),
            ..gitops(url, "main", &self.gitea.token)
        }
    }

    fn over_ssh(&self, name: &str, key: Option<SecretString>) -> GitOps {
        GitOps {
            url: format!("{}{name}.git", self.gitea.ssh).parse().unwrap(),
            host_keys: vec![self.gitea.host_key.clone()],
            ssh_key: key.map(Credential::Literal),
            ..self.over_https(name)
        }
    }

    /// Registers a new deploy key, and uses it as a user's own.
    async fn with_new_key(&self, name: &str, title: &str, writable: bool) -> GitOps {
        let forge = self.forge(&self.over_https(name));
        let private = forge.new_key("a comment").unwrap();
        let public = forge.public_half(&private).unwrap();
        forge.add_key(title, &public.key, writable).await.unwrap();
        GitOps {
            forge: None,
            token: None,
            ..self.over_ssh(name, Some(private))
        }
    }

    fn git(&self, gitops: &GitOps) -> GitCli {
        GitCli::new(
            self.toolbox.clone(),
            gitops,
            self.gitea.file("scratch %d 'x"),
        )
        .unwrap()
    }

    fn forge(&self, gitops: &GitOps) -> ForgeApi {
        ForgeApi::new(self.toolbox.clone(), gitops, self.gitea.file("scratch")).unwrap()
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(
        kind(&error) == "refused" && format!("{error:?}").contains(words),
        "{error:?}"
    );
}

#[track_caller]
fn assert_fine(outcome: Result<Finding>, words: &str) {
    assert!(
        matches!(&outcome, Ok(Finding::Fine(seen)) if seen.contains(words)),
        "{outcome:?}"
    );
}

#[tokio::test]
async fn every_case_holds_over_https_and_ssh() {
    let site = Site {
        gitea: Gitea::start().await,
        toolbox: Arc::new(Toolbox::new(false, |_| {}).searching(gitea::path())),
    };
    (site.gitea.call("POST orgs", json!({"username": "fleet"}))).await;
    let (own, shared) = (format!("{USER}/one.two"), "fleet/clusters");
    repositories_are_created(&site, [&own, shared]).await;
    deploy_keys_come_and_go(&site, shared).await;
    strangers_are_refused(&site, shared).await;
    let over_ssh = site.with_new_key(shared, "writer", true).await;
    let over_https = site.over_https(&own);
    tokio::join!(
        branches_are_handled(&site, &own, over_https),
        branches_are_handled(&site, shared, over_ssh)
    );
}

async fn repositories_are_created(site: &Site, names: [&str; 2]) {
    for name in names {
        let gitops = GitOps {
            branch: "trunk".into(),
            ..site.over_https(name)
        };
        let forge = site.forge(&gitops);
        assert_fine(forge.survey().await, "can be created");
        assert_fine(site.git(&gitops).survey().await, "yet to be created");
        assert_eq!(forge.keys().await, Ok(Vec::new()));
        // As after a reply that was lost.
        assert_eq!(
            [forge.create().await, forge.create().await],
            [Ok(()), Ok(())]
        );
        let made = site
            .gitea
            .call(&format!("GET repos/{name}"), Value::Null)
            .await;
        assert_eq!([&made["private"], &made["empty"]], [true, true]);
        assert_eq!(made["default_branch"], "trunk");
    }
    assert_refused(
        site.forge(&site.over_https("nobody/x")).survey().await,
        "cannot create it in nobody",
    );
    let without_forge = GitOps {
        forge: None,
        ..site.over_https("fleet/missing")
    };
    assert_refused(site.git(&without_forge).read(&[]).await, "`gitops.forge`");
}

async fn deploy_keys_come_and_go(site: &Site, name: &str) {
    let forge = site.forge(&site.over_ssh(name, None));
    assert_fine(forge.survey().await, "has a pinned key");
    // More than this server puts on a page.
    let reader = site.git(&site.with_new_key(name, "a \"b\" & c", false).await);
    site.with_new_key(name, "second", true).await;
    site.with_new_key(name, "third", false).await;
    let mut keys = forge.keys().await.unwrap();
    keys.sort_by_key(|it| it.id);
    let seen = Vec::from_iter(keys.iter().map(|it| (it.title.as_str(), it.writable)));
    assert_eq!(
        seen,
        [("a \"b\" & c", false), ("second", true), ("third", false)]
    );
    assert_eq!(forge.add_key("second", &keys[1].key, true).await, Ok(()));

    assert_refused(reader.survey().await, "the right to write");
    for _ in 0..2 {
        assert_eq!(forge.remove_key(keys[0].id).await, Ok(()));
    }
    assert_refused(reader.read(&[]).await, "rejects `gitops.sshKey`");
}

async fn strangers_are_refused(site: &Site, name: &str) {
    let host_keys = vec![gitea::make_key(&site.gitea.file("other-key"))];
    let key = std::fs::read_to_string(site.gitea.file("other-key")).unwrap();
    let mut other_server = GitOps {
        host_keys,
        ..site.over_ssh(name, None)
    };
    assert_refused(
        site.forge(&other_server).survey().await,
        "has none of the keys",
    );
    other_server.ssh_key = Some(Credential::Literal(key.into()));
    assert_refused(
        site.git(&other_server).read(&[]).await,
        "has none of the keys",
    );

    let mut https = site.over_https(name);
    https.token = Some(Credential::Literal("0".repeat(40).into()));
    assert_refused(site.forge(&https).exists().await, "rejects `gitops.token`");
    assert_refused(site.git(&https).read(&[]).await, "rejects the login");
    https.ca_file = None;
    assert_refused(site.forge(&https).exists().await, "not trusted");
    assert_refused(site.git(&https).read(&[]).await, "`gitops.caFile`");
}

/// The repository is empty, and its default branch is `trunk`.
async fn branches_are_handled(site: &Site, name: &str, gitops: GitOps) {
    let trunk = site.git(&GitOps {
        branch: "trunk".into(),
        ..gitops.clone()
    });
    assert_fine(trunk.survey().await, "trunk does not exist yet");
    trunk.push(&commit(None, "README", "hello")).await.unwrap();

    let (git, rival) = (site.git(&gitops), site.git(&gitops));
    let first = write(&git, "a", "1").await;
    let commits = ["b", "c"].map(|path| commit(Some(&first), path, "1"));
    let outcomes = tokio::join!(git.push(&commits[0]), rival.push(&commits[1]));
    let ((Err(lost), Ok(())) | (Ok(()), Err(lost))) = &outcomes else {
        panic!("{outcomes:?}");
    };
    assert_eq!(kind(lost), "unavailable", "{lost}");
    let paths = ["README", "a", "b", "c"].map(String::from);
    let checkout = git.read(&paths).await.unwrap();
    let winner = if outcomes.0.is_ok() { "b" } else { "c" };
    assert!(checkout.files.keys().eq(["README", "a", winner]));

    assert_fine(git.survey().await, "no hook objects");
    site.gitea.protect(name, "main").await;
    assert_refused(git.survey().await, "protected branch");
    let change = commit(checkout.head.as_deref(), "d", "1");
    assert_refused(git.push(&change).await, "protected branch");
    assert_eq!(git.read(&paths).await, Ok(checkout));
}
