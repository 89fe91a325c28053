//! One namespace of the cluster that runs Tinkerbell.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Request};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde_json::{Value, json};

use crate::http::certificate_problem;
use crate::kube::{kind_path, object_path};
use crate::root_cause;
use crate::scrub::Scrubber;
use butler_ports::{Kind, PortError, Result};
use butler_spec as spec;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(40);
const PAGE: &str = "200";
const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

pub struct Api {
    client: kube::Client,
    pub namespace: String,
}

impl Api {
    pub async fn connect(settings: &spec::Tinkerbell) -> Result<Self> {
        let unusable = |why: String| {
            let cause = format!("cannot use {}: {why}", settings.kubeconfig.display());
            PortError::refused(
                cause,
                "give `tinkerbell.kubeconfig` a file that kubectl can use",
            )
        };
        let unreadable = |error| match error {
            // The parser would quote the file.
            KubeconfigError::Parse(_) => unusable("it is not a kubeconfig".into()),
            other => unusable(root_cause(&other)),
        };
        let file = Kubeconfig::read_from(&settings.kubeconfig).map_err(unreadable)?;
        let options = KubeConfigOptions::default();
        let config = kube::Config::from_custom_kubeconfig(file, &options).await;
        let mut config = config.map_err(unreadable)?;
        config.proxy_url = None;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.default_retry = false;
        Ok(Self {
            client: kube::Client::try_from(config).map_err(|error| unusable(root_cause(&error)))?,
            namespace: settings.namespace.clone(),
        })
    }

    pub async fn get(&self, kind: &Kind, name: &str) -> Result<Option<Value>> {
        self.send(Method::GET, self.path(kind, name), None).await
    }

    pub async fn list(&self, kind: &Kind, labels: &str) -> Result<Vec<Value>> {
        let (mut items, mut token) = (Vec::new(), String::new());
        loop {
            let query = form_urlencoded::Serializer::new(String::new())
                .extend_pairs([
                    ("labelSelector", labels),
                    ("limit", PAGE),
                    ("continue", &token),
                ])
                .finish();
            let path = format!("{}?{query}", kind_path(kind, Some(&self.namespace)));
            let page = self.send(Method::GET, path, None).await?;
            let page = page.ok_or_else(|| self.lacks(kind))?;
            items.extend(page["items"].as_array().into_iter().flatten().cloned());
            match page["metadata"]["continue"].as_str() {
                Some(next) if !next.is_empty() && next != token => token = next.into(),
                _ => return Ok(items),
            }
        }
    }

    /// Creates an object, or replaces the very version of it that was read. Losing a race to
    /// another writer is `Unavailable`.
    pub async fn save(&self, kind: &Kind, object: Value) -> Result<Value> {
        self.write(kind, object, "").await
    }

    /// The object as it would be saved, and so without the fields that its definition lacks.
    pub async fn rehearse(&self, kind: &Kind, object: Value) -> Result<Value> {
        self.write(kind, object, "?dryRun=All").await
    }

    async fn write(&self, kind: &Kind, mut object: Value, query: &str) -> Result<Value> {
        object["apiVersion"] = json!(kind.api_version);
        object["kind"] = json!(kind.name);
        let metadata = &object["metadata"];
        let (method, path) = match (metadata["name"].as_str(), &metadata["resourceVersion"]) {
            (Some(name), Value::String(_)) => (Method::PUT, self.path(kind, name)),
            _ => (Method::POST, kind_path(kind, Some(&self.namespace))),
        };
        let saved = self.send(method, path + query, Some(&object)).await?;
        saved.ok_or_else(|| self.lacks(kind))
    }

    /// A missing object is no error.
    pub async fn delete(&self, kind: &Kind, name: &str) -> Result<()> {
        let path = self.path(kind, name);
        self.send(Method::DELETE, path, None).await.map(drop)
    }

    pub async fn allows(&self, verb: &str, kind: &Kind) -> Result<bool> {
        let group = kind
            .api_version
            .split_once('/')
            .map_or("", |(group, _)| group);
        let access = json!({"namespace": self.namespace, "verb": verb, "group": group, "resource": kind.plural});
        let review = json!({"spec": {"resourceAttributes": access}});
        let answer = self
            .send(Method::POST, REVIEWS.into(), Some(&review))
            .await?;
        Ok(answer.is_some_and(|it| it["status"]["allowed"] == true))
    }

    fn path(&self, kind: &Kind, name: &str) -> String {
        object_path(&kind.within(&self.namespace, name))
    }

    fn lacks(&self, kind: &Kind) -> PortError {
        let (namespace, plural, version) = (&self.namespace, &kind.plural, &kind.api_version);
        PortError::refused(
            format!("Tinkerbell's cluster has no {plural} of {version} in {namespace}"),
            "check the kubeconfig's current context, and `tinkerbell.namespace`",
        )
    }

    /// `None` for what is not found.
    async fn send(
        &self,
        method: Method,
        path: String,
        body: Option<&Value>,
    ) -> Result<Option<Value>> {
        let mut scrubber = Scrubber::default();
        scrubber.hide_values(body.map_or(&Value::Null, |it| &it["stringData"]));
        let resource = path.split('?').next().unwrap_or_default();
        let describe = |why: &str| {
            let why = scrubber.scrub(why);
            format!("{method} {resource} at Tinkerbell's cluster failed: {why}")
        };
        let uncertain = |why: &str| match method {
            Method::GET => PortError::Unavailable(describe(why)),
            _ => PortError::Unanswered(describe(why)),
        };
        let exchange = async {
            let request = Request::builder().method(&method).uri(&path);
            let request = request.header(CONTENT_TYPE, "application/json");
            let bytes = body
                .map(|it| it.to_string().into_bytes())
                .unwrap_or_default();
            let request = request.body(bytes.into()).map_err(kube::Error::HttpError)?;
            let (head, body) = self.client.send(request).await?.into_parts();
            Ok::<_, kube::Error>((head.status, body.collect_bytes().await?))
        };
        let (status, reply) = match tokio::time::timeout(DEADLINE, exchange).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(error)) if certificate_problem(&error).is_some() => {
                let hint = "check the server and its authority in the kubeconfig";
                return Err(PortError::refused(describe(&root_cause(&error)), hint));
            }
            Ok(Err(error)) => return Err(uncertain(&root_cause(&error))),
            Err(_) => return Err(uncertain("no answer in time")),
        };
        let reply: Value = serde_json::from_slice(&reply).unwrap_or_default();
        let why = reply["message"].as_str().unwrap_or(status.as_str());
        let hint = match status.as_u16() {
            200..300 if reply.is_object() => return Ok(Some(reply)),
            404 => return Ok(None),
            408..=410 | 429 => return Err(PortError::Unavailable(describe(why))),
            200..300 | 500.. => return Err(uncertain(why)),
            401 => "renew the credentials in `tinkerbell.kubeconfig`",
            403 => "give the kubeconfig's user the Role in docs/metal.md",
            _ => "check that the cluster runs Tinkerbell's v1alpha1 API",
        };
        Err(PortError::refused(describe(why), hint))
    }
}
