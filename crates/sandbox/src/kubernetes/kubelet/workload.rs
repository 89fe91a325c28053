//! What would become of a Pod's containers on a Talos node, judged from its spec.

use std::collections::HashSet;
use std::path::Path;

use crate::kubernetes::Member;
use crate::kubernetes::objects::{Pod, Waiting};
use crate::kubernetes::world::Members;

// Programs are known by the container names that their makers' manifests give them.
const OVN_AGENT: &str = "cni-server";
const OVN_CENTRAL: &str = "ovn-central";
const OVN_SWITCH: &str = "openvswitch";
const CNI_AGENTS: [&str; 3] = [OVN_AGENT, "cilium-agent", "kube-flannel"];

/// Host paths that exist on Talos or can be created there. The rest of its root is read-only.
const MOUNTABLE: [&str; 17] = [
    "/dev",
    "/etc/cni",
    "/etc/hosts",
    "/etc/kubernetes",
    "/etc/localtime",
    "/etc/machine-id",
    "/etc/os-release",
    "/etc/ssl",
    "/lib/modules",
    "/opt",
    "/proc",
    "/run",
    "/sys",
    "/tmp",
    "/usr/lib/modules",
    "/usr/libexec/kubernetes",
    "/var",
];

#[derive(Debug, PartialEq)]
pub enum Outcome {
    /// The containers cannot be created.
    Blocked(Waiting),
    /// They start and exit.
    Crashing(Waiting),
    Running,
    Succeeded,
}

/// The parts of the Pod network that are up.
#[derive(Default)]
pub struct Network<'a> {
    nodes_with_cni: HashSet<&'a str>,
    nodes_with_switch: HashSet<&'a str>,
    has_ovn_central: bool,
}

impl<'a> Network<'a> {
    pub fn observe(members: &Members, pods: impl Iterator<Item = &'a Pod>) -> Self {
        let mut network = Self::default();
        for pod in pods.filter(|pod| members.running(pod).is_some()) {
            let node = pod.spec.node_name.as_str();
            for container in &pod.spec.containers {
                match container.name.as_str() {
                    OVN_CENTRAL => network.has_ovn_central = true,
                    OVN_SWITCH => _ = network.nodes_with_switch.insert(node),
                    name if CNI_AGENTS.contains(&name) => _ = network.nodes_with_cni.insert(node),
                    _ => {}
                }
            }
        }
        network
    }

    pub fn has_cni(&self, node: &str) -> bool {
        self.nodes_with_cni.contains(node)
    }
}

pub fn outcome(pod: &Pod, host: &Member, network: &Network) -> Outcome {
    let waiting = |reason: &str, message| Waiting {
        reason: reason.to_owned(),
        message,
    };
    // What is up stays up when the things it needed in order to start go away.
    let unmet = unmet_need(pod, host, network).filter(|_| !pod.is_running());
    let mut owners = pod.metadata.owner_references.iter();
    if let Some(message) = refusal(pod) {
        Outcome::Blocked(waiting("CreateContainerError", message))
    } else if let Some(message) = crash(pod, host) {
        Outcome::Crashing(waiting("CrashLoopBackOff", message))
    } else if let Some(message) = unmet {
        Outcome::Blocked(waiting("ContainerCreating", message.to_owned()))
    } else if owners.any(|owner| owner.kind == "Job") {
        Outcome::Succeeded
    } else {
        Outcome::Running
    }
}

/// Why Talos would not create the containers.
fn refusal(pod: &Pod) -> Option<String> {
    let mountable = |path: &Path| {
        // A parent of something that exists, such as `/etc`, exists too.
        (MOUNTABLE.iter().map(Path::new))
            .any(|known| path.starts_with(known) || known.starts_with(path))
    };
    let volumes = pod.spec.volumes.iter();
    let mut paths = volumes.filter_map(|volume| Some(&volume.host_path.as_ref()?.path));
    if let Some(path) = paths.find(|path| !mountable(Path::new(path))) {
        return Some(format!("failed to mkdir {path:?}: read-only file system"));
    }
    let mut containers = pod.spec.init_containers.iter().chain(&pod.spec.containers);
    let loader = containers.find(|container| container.adds_capability("SYS_MODULE"))?;
    let name = &loader.name;
    Some(format!("{name}: Talos does not grant SYS_MODULE"))
}

/// Why the program inside would exit.
fn crash(pod: &Pod, host: &Member) -> Option<String> {
    let containers = pod.spec.init_containers.iter().chain(&pod.spec.containers);
    let mut words = containers.flat_map(|container| container.command_line());
    if words.any(|word| word.contains("ovs-ctl load-kmod")) {
        return Some("cannot load kernel modules on Talos: set DISABLE_MODULES_MANAGEMENT".into());
    }
    // Without NODE_IPS, ovn-central runs alone and checks nothing.
    let listed = pod.container(OVN_CENTRAL)?.variable("NODE_IPS")?;
    let address = host.address.to_string();
    let missing = listed.split(',').all(|entry| entry.trim() != address);
    missing.then(|| format!("host ip {address} not in env NODE_IPS {listed}"))
}

/// What has to be up before the Pod can be.
fn unmet_need(pod: &Pod, host: &Member, network: &Network) -> Option<&'static str> {
    let ovn_agent = pod.container(OVN_AGENT).is_some();
    if !pod.spec.host_network && !network.has_cni(&host.name) {
        Some("network is not ready: cni plugin not initialized")
    } else if ovn_agent && !network.has_ovn_central {
        Some("waiting for ovn-central")
    } else if ovn_agent && !network.nodes_with_switch.contains(host.name.as_str()) {
        Some("waiting for ovs-ovn on this node")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use butler_model::Role;

    fn host() -> Member {
        Member::example("cp", 1, Role::ControlPlane)
    }

    fn running(node: &str, name: &str) -> Pod {
        let mut pod = Pod::example(node, json!({"name": name}));
        pod.status.phase = "Running".into();
        pod
    }

    fn beside(others: &[Pod], pod: &Pod) -> Outcome {
        let network = Network::observe(&Members::from_iter([host()]), others.iter());
        outcome(pod, &host(), &network)
    }

    fn alone(container: Value) -> Outcome {
        beside(&[], &Pod::example("cp", container))
    }

    #[test]
    fn a_pod_on_the_pod_network_starts_only_after_the_cni_and_outlives_it() {
        let mut pod = Pod::example("cp", json!({"name": "web"}));
        pod.spec.host_network = false;
        assert!(matches!(beside(&[], &pod), Outcome::Blocked(_)));
        for agent in CNI_AGENTS {
            assert_eq!(beside(&[running("cp", agent)], &pod), Outcome::Running);
        }
        pod.status.phase = "Running".into();
        assert_eq!(beside(&[], &pod), Outcome::Running);
    }

    #[test]
    fn the_ovn_agent_needs_its_switch_and_a_central_on_a_live_node() {
        let agent = Pod::example("cp", json!({"name": OVN_AGENT}));
        let (switch, central) = (running("cp", OVN_SWITCH), running("cp", OVN_CENTRAL));
        let starts = |others: &[Pod]| beside(others, &agent) == Outcome::Running;
        assert!(!starts(std::slice::from_ref(&central)));
        assert!(!starts(&[switch.clone(), running("down", OVN_CENTRAL)]));
        assert!(starts(&[switch, central]));
    }

    #[test]
    fn ovn_central_refuses_a_host_missing_from_its_list() {
        let central = |list: &str| {
            alone(json!({"name": OVN_CENTRAL, "env": [{"name": "NODE_IPS", "value": list}]}))
        };
        assert_eq!(central("127.0.1.2,127.0.1.1"), Outcome::Running);
        assert!(matches!(central("127.0.1.10"), Outcome::Crashing(_)));
    }

    #[test]
    fn talos_has_a_read_only_root() {
        let mounts = |path: &str| {
            let mut pod = Pod::example("cp", json!({}));
            let volume = json!({"hostPath": {"path": path}});
            pod.spec.volumes = vec![serde_json::from_value(volume).unwrap()];
            beside(&[], &pod) == Outcome::Running
        };
        assert!(mounts("/var/lib/ovn") && mounts("/etc/cni/net.d") && mounts("/"));
        assert!(!mounts("/etc/origin/ovn") && !mounts("/usr/local/bin") && !mounts("/variant"));
    }

    #[test]
    fn talos_lets_no_container_load_modules() {
        let capable = json!({"securityContext": {"capabilities": {"add": ["SYS_MODULE"]}}});
        assert!(matches!(alone(capable), Outcome::Blocked(_)));
        let loading = json!({"command": ["sh", "-c", "/scripts/ovs-ctl load-kmod"]});
        assert!(matches!(alone(loading), Outcome::Crashing(_)));
    }
}
