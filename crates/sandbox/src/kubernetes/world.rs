//! What every stand-in may know: which machines are up, and which Pods the API holds.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::api::Api;
use super::config::{Heartbeat, Member};
use super::mirror::Mirror;
use super::objects::Pod;

/// Events come in bursts. Pausing after the first lets one pass deal with many.
const GATHER: Duration = Duration::from_millis(20);

/// The nodes that are up. Cheap to clone.
#[derive(Clone, Default, PartialEq)]
pub struct Members(Arc<BTreeMap<String, Member>>);

impl Members {
    pub fn get(&self, name: &str) -> Option<&Member> {
        self.0.get(name)
    }

    /// The member, unless Kubernetes has noticed that its kubelet is down.
    pub fn reporting(&self, name: &str) -> Option<&Member> {
        self.get(name)
            .filter(|it| it.heartbeat != Heartbeat::Missed)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.0.values()
    }

    /// The addresses at which the API answers.
    pub fn api_addresses(&self) -> impl Iterator<Item = Ipv4Addr> {
        let serving = self.iter().filter(|member| member.serves_api);
        serving.flat_map(|member| {
            [member.address]
                .into_iter()
                .chain(member.balancer)
                .chain(member.front)
        })
    }

    pub fn serve_api(&self) -> bool {
        self.api_addresses().next().is_some()
    }

    /// The member that is running `pod`. A node that is down runs nothing, whatever it last said.
    pub fn running(&self, pod: &Pod) -> Option<&Member> {
        self.get(&pod.spec.node_name).filter(|_| pod.is_running())
    }
}

impl FromIterator<Member> for Members {
    fn from_iter<I: IntoIterator<Item = Member>>(members: I) -> Self {
        let named = members
            .into_iter()
            .map(|member| (member.name.clone(), member));
        Self(Arc::new(named.collect()))
    }
}

#[derive(Clone)]
pub struct World {
    pub api: Api,
    pub members: watch::Receiver<Members>,
    pub pods: Mirror<Pod>,
}

impl World {
    pub fn members(&mut self) -> Members {
        self.members.borrow_and_update().clone()
    }

    /// Waits until the members or the Pods differ from when they were last read.
    pub async fn changed(&mut self) {
        tokio::select! {
            () = changed(&mut self.members) => {}
            () = self.pods.changed() => {}
        }
        tokio::time::sleep(GATHER).await;
    }
}

/// Waits for a new value. A sender only goes when the cluster does, so that is no change.
pub async fn changed<T>(receiver: &mut watch::Receiver<T>) {
    if receiver.changed().await.is_err() {
        std::future::pending().await
    }
}

/// Sends `value` unless it is the current one.
pub fn publish<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|current| {
        let differs = *current != value;
        *current = value;
        differs
    });
}
