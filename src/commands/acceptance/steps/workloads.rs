//! A Pod, and a commit for Flux.

use serde_json::{Value as Json, json};

use super::{Result, Runner, eventually, not_run, passed};
use crate::terminal::failure::Failure;
use butler_ports::Commit;
use butler_spec::Provider;
use butler_steps::{CONFIG_MAP, POD};

/// Of the Pod and of the ConfigMap, both in the namespace `default`.
const OBJECT: &str = "butler-acceptance";

impl Runner<'_> {
    pub(super) async fn pod(&self) -> Result {
        let view = self.cluster.view().await?;
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": OBJECT, "namespace": "default"},
            "spec": {
                "containers": [{"name": "main", "image": self.image}],
                "terminationGracePeriodSeconds": 1,
            },
        });
        let timeout = view.spec.timeouts.kubernetes;
        // A new namespace refuses Pods until it has its service account.
        let apply = async || {
            Ok((view
                .ports
                .kube
                .apply(view.server().await?, OBJECT, &manifest))
            .await?)
        };
        eventually(timeout, apply).await?;
        let look = async || running(&view.get(&POD.within("default", OBJECT)).await?);
        let seen = eventually(timeout, look).await?;
        match view.spec.provider {
            Provider::Sandbox(_) => not_run("no container runs in the sandbox"),
            _ => passed(format!("{} {seen}", self.image)),
        }
    }

    pub(super) async fn flux(&self) -> Result {
        let view = self.cluster.view().await?;
        let (Some(git), Some(gitops)) = (&view.ports.git, &view.spec.gitops) else {
            return not_run("the cluster has no Git repository");
        };
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": OBJECT, "namespace": "default"},
        });
        let path = format!("{}/{OBJECT}.yaml", gitops.path);
        let push = async || {
            let commit = Commit {
                parent: git.read(&[]).await?.head,
                message: "Add a ConfigMap for Flux to apply".into(),
                files: [(path.clone(), format!("{manifest:#}\n"))].into(),
            };
            Ok(git.push(&commit).await?)
        };
        let (timeout, object) = (
            view.spec.timeouts.kubernetes,
            CONFIG_MAP.within("default", OBJECT),
        );
        eventually(timeout, push).await?;
        eventually(timeout, async || view.get(&object).await).await?;
        passed(format!("{object} was pushed to Git, and is in the cluster"))
    }
}

/// Where a Pod is Ready, or else what it waits for.
fn running(pod: &Json) -> Result<String> {
    let status = &pod["status"];
    let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    if conditions.any(|it| it["type"] == "Ready" && it["status"] == "True") {
        let (node, address) = (text(&pod["spec"]["nodeName"]), text(&status["podIP"]));
        return Ok(format!("is Ready on {node}, at {address}"));
    }
    let waiting = &status["containerStatuses"][0]["state"]["waiting"];
    let words = [&status["phase"], &waiting["reason"], &waiting["message"]].map(text);
    Err(Failure::new(format!(
        "the Pod is {}",
        words.join(" ").trim_end()
    )))
}
