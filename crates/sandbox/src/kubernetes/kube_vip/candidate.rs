//! Which kube-vip Pods are set up well enough to stand for election.

use std::net::Ipv4Addr;

use crate::kubernetes::Member;
use crate::kubernetes::objects::{Container, Pod};
use crate::kubernetes::world::Members;
use butler_model::Role;

/// The containers that make the `kubernetes` Service's address work on their node.
const SERVICE_PROXIES: [&str; 2] = ["kube-proxy", "cilium-agent"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    pub node: String,
    pub address: Ipv4Addr,
    pub pod_path: String,
    /// The Pod's service account, as a user name.
    pub user: String,
    pub lease_namespace: String,
    pub lease_name: String,
    pub lease_seconds: u32,
}

/// Why a running kube-vip Pod will never raise its address. Its status does not show it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Flaw {
    #[error("it does not run the `manager` command")]
    Command,
    #[error("it needs the host's network, NET_ADMIN and NET_RAW")]
    Privileges,
    #[error("{0} is not true")]
    Disabled(&'static str),
    #[error("`address` is not an IPv4 address")]
    Address,
    #[error("{0} is outside 127.0.0.0/8, the only range that the sandbox binds")]
    NotLoopback(Ipv4Addr),
    #[error("it cannot reach the API through KUBERNETES_SERVICE_HOST or a service proxy")]
    NoApi,
}

/// Judges every kube-vip Pod that runs on a control plane.
pub fn survey<'a>(
    members: &Members,
    pods: impl Iterator<Item = &'a Pod>,
) -> Vec<Result<Candidate, Flaw>> {
    let running: Vec<_> = pods
        .filter_map(|pod| Some((pod, members.running(pod)?)))
        .filter(|(_, host)| host.role == Role::ControlPlane)
        .collect();
    let judge = |&(pod, host): &(&Pod, &Member)| {
        let container = pod
            .spec
            .containers
            .iter()
            .find(|found| is_kube_vip(found))?;
        let proxied = running.iter().any(|(other, beside)| {
            let proxies = |name: &&str| other.container(name).is_some();
            beside.name == host.name && SERVICE_PROXIES.iter().any(proxies)
        });
        Some(if reaches_api(container, host, members, proxied) {
            candidate(pod, container)
        } else {
            Err(Flaw::NoApi)
        })
    };
    running.iter().filter_map(judge).collect()
}

fn is_kube_vip(container: &Container) -> bool {
    container.name == "kube-vip" || container.image.contains("/kube-vip:")
}

/// The VIP itself is no way in: it would have to be up before anyone could raise it.
fn reaches_api(container: &Container, host: &Member, members: &Members, proxied: bool) -> bool {
    let port = container.variable("KUBERNETES_SERVICE_PORT");
    match (container.variable("KUBERNETES_SERVICE_HOST"), port) {
        (None, None) => proxied && members.serve_api(),
        (Some("127.0.0.1" | "localhost"), Some("6443")) => host.serves_api,
        // KubePrism, which balances over every control plane.
        (Some("127.0.0.1" | "localhost"), Some("7445")) => members.serve_api(),
        (Some(server), Some("6443")) => {
            let mut serving = members.api_addresses();
            serving.any(|address| server.parse() == Ok(address))
        }
        _ => false,
    }
}

fn candidate(pod: &Pod, container: &Container) -> Result<Candidate, Flaw> {
    if !container.command_line().any(|word| word == "manager") {
        return Err(Flaw::Command);
    }
    let capable = container.security_context.privileged
        || (container.adds_capability("NET_ADMIN") && container.adds_capability("NET_RAW"));
    if !(capable && pod.spec.host_network) {
        return Err(Flaw::Privileges);
    }
    for switch in ["cp_enable", "vip_arp", "vip_leaderelection"] {
        let value = container.variable(switch);
        if !matches!(value, Some("true" | "True" | "TRUE" | "t" | "T" | "1")) {
            return Err(Flaw::Disabled(switch));
        }
    }
    let setting = |name, default| container.variable(name).unwrap_or(default);
    let address: Ipv4Addr = setting("address", "").parse().map_err(|_| Flaw::Address)?;
    if !address.is_loopback() {
        return Err(Flaw::NotLoopback(address));
    }
    let (namespace, account) = (&pod.metadata.namespace, &pod.spec.service_account_name);
    Ok(Candidate {
        node: pod.spec.node_name.clone(),
        address,
        pod_path: pod.path(),
        user: format!("system:serviceaccount:{namespace}:{account}"),
        lease_namespace: setting("cp_namespace", "kube-system").to_owned(),
        lease_name: setting("vip_leasename", "plndr-cp-lock").to_owned(),
        lease_seconds: setting("vip_leaseduration", "").parse().unwrap_or(15),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const HOST: &str = "KUBERNETES_SERVICE_HOST";
    const PORT: &str = "KUBERNETES_SERVICE_PORT";

    fn running(node: &str, container: serde_json::Value) -> Pod {
        let mut pod = Pod::example(node, container);
        pod.status.phase = "Running".into();
        pod
    }

    fn kube_vip(node: &str, overrides: &[(&str, &str)]) -> Pod {
        let defaults = [
            ("address", "127.0.1.9"),
            ("cp_enable", "true"),
            ("vip_arp", "true"),
            ("vip_leaderelection", "true"),
            (HOST, "127.0.0.1"),
            (PORT, "6443"),
        ];
        let env: Vec<_> = (defaults.iter().chain(overrides))
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        let security = json!({"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}});
        let container = json!({
            "name": "kube-vip",
            "args": ["manager"],
            "env": env,
            "securityContext": security,
        });
        running(node, container)
    }

    fn flaws(pods: &[Pod]) -> Vec<Option<Flaw>> {
        let members = Members::from_iter([
            Member::example("cp", 1, Role::ControlPlane),
            Member::example("worker", 2, Role::Worker),
        ]);
        let judged = survey(&members, pods.iter());
        judged.into_iter().map(Result::err).collect()
    }

    #[test]
    fn only_pods_on_live_control_planes_stand() {
        let pods = ["cp", "worker", "down"].map(|node| kube_vip(node, &[]));
        assert_eq!(flaws(&pods), [None]);
    }

    #[test]
    fn a_wrong_setting_disqualifies() {
        for (setting, flaw) in [
            (("cp_enable", "yes"), Flaw::Disabled("cp_enable")),
            (("address", "127.0.1.9/32"), Flaw::Address),
            (
                ("address", "192.0.2.10"),
                Flaw::NotLoopback([192, 0, 2, 10].into()),
            ),
            ((HOST, "127.0.1.9"), Flaw::NoApi),
            ((PORT, "443"), Flaw::NoApi),
        ] {
            assert_eq!(flaws(&[kube_vip("cp", &[setting])]), [Some(flaw)]);
        }
    }

    #[test]
    fn the_service_address_needs_a_proxy_on_the_same_node() {
        let beside_proxy_on = |node| {
            let proxy = running(node, json!({"name": "kube-proxy"}));
            flaws(&[kube_vip("cp", &[(HOST, ""), (PORT, "")]), proxy])
        };
        assert_eq!(beside_proxy_on("worker"), [Some(Flaw::NoApi)]);
        assert_eq!(beside_proxy_on("cp"), [None]);
    }
}
