//! Every node is Ready.

use std::collections::BTreeMap;
use std::time::Duration;

use super::kubernetes::{NODE, Server};
use super::{Cni, Context, Observation, Past, Result, Step, rollout, some_of};
use crate::model::{Node, kind};
use crate::spec::{CniName, Timeouts};

pub struct Ready(pub Vec<Node>);

impl Step for Ready {
    type Kind = kind::Ready;
    const ADVICE: &str = "see `kubectl describe node`, and the CNI's Pod on that node";

    fn deadline(timeouts: &Timeouts) -> Duration {
        timeouts.kubernetes.0
    }

    async fn intend(&self, _: &Context, _: Option<&()>) -> Result<()> {
        Ok(())
    }

    async fn observe(
        &self,
        cx: &Context,
        _: &(),
        _: Past<'_, usize>,
    ) -> Result<Observation<usize>> {
        let server = Server::among(cx, &self.0).await?;
        if cx.spec.network.cni.name == CniName::Flannel {
            let workloads = Cni::workloads(server, CniName::Flannel).await?;
            if workloads.is_empty() {
                return Ok(Observation::pending(
                    "Talos has not created Flannel's DaemonSet",
                ));
            } else if let Some(gap) = rollout::gap(cx, server, &workloads).await? {
                return Ok(Observation::Pending(gap));
            }
        }
        let objects = server.list(&[NODE], None, "").await?;
        let unmet: BTreeMap<_, _> = (objects.iter())
            .map(|object| (object.id.name.as_str(), object.unmet("Ready")))
            .collect();
        let waiting: Vec<_> = (self.0.iter())
            .filter_map(|node| match unmet.get(node.name.as_str()) {
                Some(reason) => Some((&node.name, (*reason)?)),
                None => Some((&node.name, "it is not registered")),
            })
            .collect();
        Ok(match waiting.first() {
            None => Observation::Done(self.0.len()),
            Some((_, reason)) => Observation::Pending(format!(
                "not Ready: {} ({reason})",
                some_of(waiting.iter().map(|(name, _)| name))
            )),
        })
    }
}
