//! A retired control plane leaves Kube-OVN's Raft databases. They would go on counting it, and lose
//! their quorum when the next one goes.

use std::time::Duration;

use super::context::Silence;
use super::kubernetes::{DEPLOYMENT, JOB, Object, Server};
use super::{Context, Gap, Observation, Past, Result, Step};
use butler_manifests::cni::NAMESPACE;
use butler_manifests::ovn_exit::{CENTRAL, job, job_name};
use butler_model::{Node, kind};
use butler_spec::Timeouts;

pub struct OvnExit {
    node: Node,
    control_planes: Vec<Node>,
    silence: Silence,
}

impl OvnExit {
    pub fn new(node: Node, control_planes: Vec<Node>) -> Self {
        Self {
            node,
            control_planes,
            silence: Silence::default(),
        }
    }

    /// The databases' Deployment, and the Job.
    async fn objects(&self, server: Server<'_>) -> Result<(Option<Object>, Option<Object>)> {
        let central = server.get(DEPLOYMENT.within(NAMESPACE, CENTRAL)).await?;
        let job = JOB.within(NAMESPACE, &job_name(&self.node));
        Ok((central, server.get(job).await?))
    }
}

impl Step for OvnExit {
    type Kind = kind::OvnExit;
    const ACTION: &str = "starting a Job that removes it";
    const RECONCILING: &str = "trying again";
    const ADVICE: &str = "see the log of the butler-raft-exit Job in kube-system. If Kube-OVN's \
                          databases have no quorum, recover them by Kube-OVN's guide";

    fn deadline(timeouts: &Timeouts) -> Duration {
        timeouts.kubernetes.0
    }

    async fn intend(&self, _: &Context, _: Option<&()>) -> Result<()> {
        Ok(())
    }

    async fn observe(&self, cx: &Context, _: &(), past: Past<'_, ()>) -> Result<Observation<()>> {
        if past.proof.is_some() {
            return Ok(Observation::Done(()));
        }
        let server = Server::among(cx, &self.control_planes).await?;
        let (Some(central), job) = self.objects(server).await? else {
            return Ok(Observation::Done(()));
        };
        // A network that is down altogether must not keep a dead node from being replaced.
        let available = central.body["status"]["availableReplicas"].as_u64();
        let is_down = self.silence.is_lasting(cx, available.unwrap_or(0) == 0);
        Ok(match job {
            _ if is_down => Observation::Done(()),
            None => Observation::ABSENT,
            Some(job) if job.unmet("Complete").is_none() => Observation::Done(()),
            Some(job) if job.unmet("Failed").is_none() => Observation::drifted("its Job failed"),
            Some(job) => Observation::Pending(format!("{} has not finished", job.id)),
        })
    }

    async fn apply(&self, cx: &Context, _: &(), _: &Gap) -> Result<()> {
        let server = Server::among(cx, &self.control_planes).await?;
        match self.objects(server).await? {
            (_, Some(job)) if job.unmet("Failed").is_none() => server.delete(&job).await,
            (Some(central), None) => {
                let image = central.text("/spec/template/spec/containers/0/image");
                let job = job(&self.node, image.unwrap_or_default());
                server.apply("butler", &job).await
            }
            _ => Ok(()),
        }
    }
}
