//! What a run will make, erase and be billed for. Pure.

use std::net::Ipv4Addr;

use butler_model::State;
use butler_spec::{Endpoint, Node, Provider, Spec};

pub fn describe(source: &str, cluster: &Spec, bystander: Option<&Spec>) -> String {
    let (name, provider) = (&cluster.name, cluster.provider.name());
    let nodes = cluster.nodes(&State::default());
    let others = bystander.map_or(Vec::new(), |it| it.nodes(&State::default()));

    // Addresses that butler allocates are not settled yet.
    let is_allocated = cluster.has_own_network();
    let machine = |node: &Node<'_>| machine(node, node.address.filter(|_| !is_allocated));
    let created = nodes.iter().filter(|node| node.allocation.is_none());
    let mut makes = Vec::from_iter(created.map(machine));
    let survivor = |node| {
        format!(
            "{}, switched off, which has to survive the rest",
            machine(node)
        )
    };
    makes.extend(others.iter().map(survivor));
    if cluster.inventory().is_none() {
        makes.push("what those need at the provider, such as a boot image or a network".into());
    }
    makes.push(match &cluster.network.endpoint {
        Endpoint::LoadBalancer { .. } => "a load balancer for the Kubernetes API".into(),
        Endpoint::External { endpoint } => format!("a Kubernetes API behind {endpoint}"),
        other => match other
            .vip()
            .filter(|it| !is_allocated && *it != Ipv4Addr::LOCALHOST)
        {
            Some(vip) => format!("a Kubernetes API at the VIP {vip}"),
            None => "a Kubernetes API at a VIP of its own".into(),
        },
    });
    if let Some(gitops) = &cluster.gitops {
        let repository = match cluster.provider {
            Provider::Sandbox(_) if gitops.url.host_str() == Some("localhost") => "the sandbox",
            _ => gitops.url.as_str(),
        };
        makes.push(format!("the branch {} in {repository}", gitops.branch));
        let deploy_key = gitops.has_deploy_key();
        makes.extend(deploy_key.then(|| "a read-only deploy key there".into()));
        let forge = gitops.forge.as_ref();
        makes.extend(forge.map(|_| "that repository if it is missing, which then stays".into()));
    }

    let erased = |node: &Node<'_>| {
        let host = node.allocation?.host;
        let disk = cluster.install_disk(node);
        Some(format!(
            "{disk} of {}, at {}",
            host.hostname, host.ip_address
        ))
    };
    let mut erases = Vec::from_iter(nodes.iter().filter_map(erased));
    erases.push(format!("all that it made, and nothing of {source}"));

    let bill = match cluster.provider {
        Provider::Hetzner(_) => format!(
            "{} servers with their public addresses, and 2 load balancers, until they are deleted",
            nodes.len() + others.len()
        ),
        _ => "nothing that butler knows of".into(),
    };
    [
        format!("The check builds the throwaway cluster {name} on {provider}."),
        list("It makes:", &makes),
        list("It erases:", &erases),
        list("You are billed for:", &[bill]),
        "It also kills butler three times, cuts the power of one of those nodes, and sends one \
         wrong login under a made-up user, where there is a login."
            .into(),
    ]
    .join("\n")
}

pub fn list(heading: &str, items: &[String]) -> String {
    let items = items.iter().map(|item| format!("\n  - {item}"));
    format!("{heading}{}", String::from_iter(items))
}

fn machine(node: &Node<'_>, address: Option<Ipv4Addr>) -> String {
    let size = &node.profile().machine;
    let address = address.map(|it| format!(", at {it}"));
    format!(
        "the machine {} ({size}{})",
        node.name,
        address.unwrap_or_default()
    )
}
