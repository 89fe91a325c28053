//! Derives the files of the throwaway cluster and of its bystander from the user's. Pure.
//!
//! Under `network`, `pools` and `gitops` only the keys listed here are copied, so that a new key
//! cannot carry a production address over.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value as Json, json};

use super::options::Layout;
use super::safety;
use crate::terminal::failure::Failure;
use butler_model::Role;
use butler_spec::{
    CniName, Credential, Endpoint, NutanixLogin, Pool, Preview, Provider, ProxmoxLogin, Spec,
};

const NETWORK_KEYS: &str = "nameservers podCidr serviceCidr joinCidr cni loadBalancer";
const POOL_KEYS: &str = "cpu memory disk extraDisks serverType storage cards firmware chipset tpm \
                         labels schematic extensions kernelArgs overlay arch secureBoot installDisk \
                         patches";
const GITOPS_KEYS: &str = "url username token caFile hostKeys sshKey forge";

/// The user's file, with its defaults filled in.
pub struct Source {
    pub spec: Spec,
    json: Json,
    pub literals: Literals,
}

/// The credentials that the user's file spells out, by the variable that stands for each in the
/// derived files. That keeps them off the disk.
#[derive(Clone, Default)]
pub struct Literals(pub BTreeMap<String, SecretString>);

impl Literals {
    /// `file` with the credentials in place of their variables, for this process to read.
    pub fn inlined(&self, file: &Json) -> Json {
        let literal = file["env"].as_str().and_then(|name| self.0.get(name));
        match (literal, file) {
            (Some(secret), _) => secret.expose_secret().into(),
            (None, Json::Object(map)) => (map.iter())
                .map(|(key, value)| (key, self.inlined(value)))
                .collect(),
            (None, other) => other.clone(),
        }
    }
}

impl Source {
    pub fn new(preview: Preview) -> Result<Self, Failure> {
        let mut json = preview.to_json().map_err(Failure::new)?;
        let mut credentials = credentials(&preview.spec);
        let (username, password) = &preview.bmc_login;
        if let Some(metal) = json.pointer_mut("/provider/metal") {
            (metal["bmcUsername"], metal["bmcPassword"]) = (json!(username), json!(password));
            credentials.extend(
                password
                    .iter()
                    .map(|it| ("/provider/metal/bmcPassword", it)),
            );
        }
        let mut literals = Literals::default();
        for (pointer, credential) in credentials {
            if let (Credential::Literal(secret), Some(value)) =
                (credential, json.pointer_mut(pointer))
            {
                let variable = format!("ACCEPTANCE{}", pointer.replace('/', "_").to_uppercase());
                *value = json!({"env": variable});
                literals.0.insert(variable, secret.clone());
            }
        }
        Ok(Self {
            spec: preview.spec,
            json,
            literals,
        })
    }

    /// The file of the throwaway cluster.
    pub fn cluster(&self, name: &str, layout: &Layout) -> Result<Json, Failure> {
        if self.spec.has_own_network() && (layout.vip.is_some() || !layout.addresses.is_empty()) {
            return Err(Failure::bad_input(
                "butler chooses the addresses in a network that it makes",
            )
            .hint("leave --vip and --address out"));
        }
        let mut file = json!({
            "name": name,
            "provider": self.provider(layout)?,
            "network": self.network(layout),
            "talos": without(&self.json["talos"], "secrets"),
            "kubernetes": without(&self.json["kubernetes"], "certificateNames scheduleOnControlPlanes"),
            "pools": self.pools(layout)?,
            "timeouts": self.json["timeouts"],
        });
        if !self.spec.talos.options.extensions.is_empty() {
            file["talos"] = without(&file["talos"], "schematic");
        }
        if self.spec.gitops.is_some() && !layout.no_git {
            // Flux applies only this folder, which the branch does not inherit from production.
            let own = json!(format!("butler-acceptance/{name}"));
            let mut gitops = only(&self.json["gitops"], GITOPS_KEYS);
            (gitops["branch"], gitops["path"]) = (own.clone(), own);
            file["gitops"] = gitops;
        }
        Ok(file)
    }

    fn provider(&self, layout: &Layout) -> Result<Json, Failure> {
        let mut provider = self.json["provider"].clone();
        match (provider.get_mut("metal"), &layout.hardware) {
            (None, None) => {}
            (Some(metal), Some(hardware)) => {
                metal["hardware"] = serde_json::to_value(hardware).map_err(Failure::bad_input)?;
            }
            (Some(_), None) => {
                return Err(Failure::bad_input(
                    "the check erases machines, and takes none from the file",
                )
                .hint("name spare ones with --hardware"));
            }
            (None, Some(_)) => {
                return Err(Failure::bad_input("--hardware is for `provider.metal`")
                    .hint("leave it out; here butler creates the machines"));
            }
        }
        Ok(provider)
    }

    fn network(&self, layout: &Layout) -> Json {
        let (spec, given) = (&self.spec, &self.json["network"]);
        let mut network = only(given, NETWORK_KEYS);
        match (&layout.endpoint, &spec.network.endpoint) {
            (Some(host), _) => network["endpoint"] = json!(host),
            (
                None,
                Endpoint::TalosVip {
                    endpoint, vip_link, ..
                },
            ) => {
                network["endpoint"] = json!(endpoint);
                if let Some(link) = vip_link {
                    network["vipLink"] = json!(link);
                }
            }
            (None, Endpoint::KubeVip { .. }) => {
                network["kubeVip"] = only(&given["kubeVip"], "image interface");
            }
            (None, Endpoint::LoadBalancer { .. } | Endpoint::External { .. }) => {}
        }
        if let Some(vip) = layout.vip {
            network["vip"] = json!(vip);
        }
        // Hetzner builds a private network of that range for each cluster.
        if !layout.addresses.is_empty() || matches!(spec.provider, Provider::Hetzner(_)) {
            network["subnet"] = given["subnet"].clone();
            network["gateway"] = given["gateway"].clone();
        }
        // The add-on that would bring a CNI stays behind.
        if spec.network.cni.name == CniName::None && !spec.addons.is_empty() {
            network["cni"] = json!({"name": CniName::Flannel});
        }
        network
    }

    fn pools(&self, layout: &Layout) -> Result<Vec<Json>, Failure> {
        let of = |role| (self.spec.pools.iter()).filter(move |it| it.role == role && it.count > 0);
        let has = |role| of(role).map(|pool| pool.count).sum::<u32>();
        let usual = if has(Role::ControlPlane) < 3 { 1 } else { 3 };
        let control_planes = layout.control_planes.unwrap_or(usual);
        let workers = layout.workers.unwrap_or(has(Role::Worker).min(1));
        let (nodes, given) = (control_planes + workers, layout.addresses.len());
        if given != 0 && given != nodes as usize {
            let cause = format!("--address gives {given}, and the nodes need {nodes}");
            return Err(Failure::bad_input(cause).hint("give one for each, control planes first"));
        }

        let mut addresses = layout.addresses.iter();
        let mut pools = Vec::new();
        for (name, role, count) in [
            ("cp", Role::ControlPlane, control_planes),
            ("worker", Role::Worker, workers),
        ] {
            let model = of(role).chain(of(Role::ControlPlane)).next();
            let Some(model) = model.filter(|_| count > 0) else {
                continue;
            };
            let mut pool = self.pool_like(model, role);
            (pool["name"], pool["role"], pool["count"]) = (json!(name), json!(role), json!(count));
            if given != 0 {
                pool["addresses"] = json!(Vec::from_iter(addresses.by_ref().take(count as usize)));
            }
            pools.push(pool);
        }
        Ok(pools)
    }

    fn pool_like(&self, model: &Pool, role: Role) -> Json {
        let mut model = model.clone();
        if let Some(first) = model.nodes.first() {
            model.profile = first.profile.clone();
        }
        (model.profile.machine.cards.iter_mut()).for_each(|it| it.mac = None);
        let mut pool = only(&json!(model), POOL_KEYS);
        if model.role != role {
            pool = without(&pool, "labels patches");
        }
        if self.spec.inventory().is_some() {
            pool = without(&pool, "cpu memory disk");
        }
        pool
    }

    /// Refuses a derived cluster that could reach into the user's own.
    pub fn check(&self, derived: &Spec, layout: &Layout) -> Result<(), Failure> {
        safety::check_overlap(&self.spec, derived, layout)?;
        safety::check_patches(&self.spec, derived)
    }
}

/// A cluster of one small machine, which never gets a config. Its name starts like the nodes of
/// `cluster`, so that only the marks tell them apart. Metal has no machine to spare for it.
pub fn bystander(cluster: &Json) -> Option<Json> {
    if cluster["provider"].get("metal").is_some() {
        return None;
    }
    let mut file = only(cluster, "provider network talos kubernetes timeouts");
    file["name"] = format!("{}-b", cluster["name"].as_str()?).into();
    file["pools"] = json!([{
        "name": "cp",
        "role": Role::ControlPlane,
        "cpu": 2,
        "memory": "2GiB",
        "disk": "10GiB",
        "serverType": cluster["pools"][0]["serverType"],
    }]);
    // The sandbox would play the load balancer at that address for it.
    if file["provider"].get("sandbox").is_some() {
        file["network"] = without(&file["network"], "endpoint");
    }
    // Each host would download the image.
    if let Some(Json::Array(hosts)) = file.pointer_mut("/provider/proxmox/hosts") {
        hosts.truncate(1);
    }
    Some(file)
}

/// Those of the provider's API and of Git, each with its place in the file.
pub fn credentials(spec: &Spec) -> Vec<(&'static str, &Credential)> {
    let login = match &spec.provider {
        Provider::Proxmox(proxmox) => Some(match &proxmox.login {
            ProxmoxLogin::Token { token } => ("/provider/proxmox/token", token),
            ProxmoxLogin::Password { password, .. } => ("/provider/proxmox/password", password),
        }),
        Provider::Nutanix(nutanix) => Some(match &nutanix.login {
            NutanixLogin::Key { api_key } => ("/provider/nutanix/apiKey", api_key),
            NutanixLogin::Password { password, .. } => ("/provider/nutanix/password", password),
        }),
        Provider::Hetzner(hetzner) => Some(("/provider/hetzner/token", &hetzner.token)),
        Provider::Libvirt(_) | Provider::Metal(_) | Provider::Sandbox(_) => None,
    };
    let mut all = Vec::from_iter(login);
    if let Some(gitops) = &spec.gitops {
        all.extend(gitops.token.iter().map(|it| ("/gitops/token", it)));
        all.extend(gitops.ssh_key.iter().map(|it| ("/gitops/sshKey", it)));
    }
    all
}

fn only(map: &Json, keys: &str) -> Json {
    filter(map, |key| keys.split(' ').any(|it| it == key))
}

fn without(map: &Json, keys: &str) -> Json {
    filter(map, |key| keys.split(' ').all(|it| it != key))
}

fn filter(map: &Json, keep: impl Fn(&str) -> bool) -> Json {
    let entries = map.as_object().into_iter().flatten();
    (entries.filter(|(key, _)| keep(key)))
        .map(|(key, value)| (key, value.clone()))
        .collect()
}
