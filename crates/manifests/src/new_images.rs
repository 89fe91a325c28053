//! The images that a roll brings to a node.

use butler_model::Role;
use butler_ports::{Image, ImageStore};

use super::config_view::{COMPONENTS, ConfigView};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NewImages {
    /// Those that the node can pull before it is touched.
    pub ahead: Vec<Image>,
    /// There are others, which may be within reach only with the new config's registry settings.
    pub has_others: bool,
}

impl NewImages {
    /// For a node that runs `live`, and ends the roll with `last`. A worker's config does not name
    /// kube-proxy's image, so `kube_proxy` is what the control planes end with.
    pub fn between(live: &ConfigView, last: &ConfigView, kube_proxy: Option<&str>) -> Self {
        let is_control_plane = last.role() == Role::ControlPlane;
        let mut parts = vec![("kubelet", ImageStore::Services)];
        if is_control_plane {
            parts.push(("etcd", ImageStore::Services));
            parts.extend(COMPONENTS.map(|it| (it, ImageStore::Pods)));
        }
        let is_new = |part: &str| live.image(part) != last.image(part);
        parts.retain(|(part, _)| is_new(part));
        let named = |(part, store)| Some(image(part, last.image(part)?, store));
        let mut ahead = Vec::from_iter(parts.into_iter().filter_map(named));

        let has_new_proxy =
            is_new("kubelet") || (is_control_plane && live.kube_proxy_image() != kube_proxy);
        let kube_proxy = kube_proxy.filter(|_| has_new_proxy);
        ahead.extend(kube_proxy.map(|it| image("kube-proxy", it, ImageStore::Pods)));

        if last.has_credential_provider() {
            ahead.retain(|it| it.store != ImageStore::Pods);
        }
        let has_others = !ahead.is_empty() && live.registry_settings() != last.registry_settings();
        if has_others {
            ahead.clear();
        }
        Self { ahead, has_others }
    }

    /// An upgrade comes before the new config, and so pulls with the present one in any case.
    pub fn add_installer(&mut self, reference: &str) {
        let installer = image("installer", reference, ImageStore::Installers);
        self.ahead.insert(0, installer);
    }
}

fn image(part: &'static str, reference: &str, store: ImageStore) -> Image {
    let reference = reference.to_owned();
    Image {
        part,
        reference,
        store,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn config(role: &str, kubelet: &str, api_server: &str, more: &str) -> ConfigView {
        let main = json!({
            "version": "v1alpha1",
            "machine": {"type": role, "kubelet": {"image": kubelet}},
            "cluster": {"apiServer": {"image": api_server}},
        });
        ConfigView::parse(&format!("{main}\n{more}").into())
    }

    fn ahead(images: &NewImages) -> Vec<(&str, ImageStore)> {
        Vec::from_iter(images.ahead.iter().map(|it| (&*it.reference, it.store)))
    }

    #[test]
    fn a_node_pulls_what_is_new_and_what_it_runs() {
        let of = |role, kubelet, proxy| {
            let live = config(role, "k:1", "a:1", "");
            NewImages::between(&live, &config(role, kubelet, "a:2", ""), proxy)
        };
        let (kubelet, proxy) = (("k:2", ImageStore::Services), ("p:2", ImageStore::Pods));
        assert_eq!(ahead(&of("worker", "k:2", Some("p:2"))), [kubelet, proxy]);
        assert_eq!(ahead(&of("worker", "k:2", None)), [kubelet]);
        assert_eq!(of("worker", "k:1", Some("p:2")), NewImages::default());
        let api_server = ("a:2", ImageStore::Pods);
        assert_eq!(ahead(&of("controlplane", "k:1", None)), [api_server]);
    }

    #[test]
    fn what_only_the_kubelet_may_have_a_login_for_is_left_to_it() {
        let provider = "---\n{apiVersion: v1alpha1, kind: KubeCredentialProviderConfig}";
        let [live, last] = ["k:1", "k:2"].map(|it| config("worker", it, "", provider));
        let images = NewImages::between(&live, &last, Some("p:2"));
        assert_eq!(ahead(&images), [("k:2", ImageStore::Services)]);
    }

    #[test]
    fn behind_a_new_mirror_only_the_installer_is_pulled_ahead() {
        let mirror = "---\n{apiVersion: v1alpha1, kind: RegistryMirrorConfig, name: ghcr.io}";
        let last = config("worker", "k:2", "", mirror);
        let mut images = NewImages::between(&config("worker", "k:1", "", ""), &last, None);
        images.add_installer("i:2");
        assert_eq!(ahead(&images), [("i:2", ImageStore::Installers)]);
        assert!(images.has_others);

        let images = NewImages::between(&config("worker", "k:1", "", mirror), &last, None);
        assert_eq!(ahead(&images), [("k:2", ImageStore::Services)]);
    }
}
