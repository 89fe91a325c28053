//! Values that the file leaves out, and that the cluster keeps in place of today's default.

use serde_json::Value as Json;

use super::Spec;
use super::schema::KEY_PATHS;

/// A version that is left out follows a channel, and the rest is worked out for the provider. So
/// these have no default to go back to.
const WITHOUT_DEFAULT: [&str; 9] = [
    "talos.version",
    "talos.configVersion",
    "talos.boot",
    "kubernetes.version",
    "network.subnet",
    "network.gateway",
    "network.vip",
    "provider.libvirt.emulate",
    "timeouts",
];

#[derive(Debug)]
pub struct Kept {
    /// As in `pools[].memory`.
    path: &'static str,
    /// The name of the pool or the add-on.
    item: Option<String>,
    value: Json,
    default: Json,
}

impl Kept {
    /// Where `spec` differs from what the same file gives a new cluster.
    pub(super) fn between(spec: &Spec, fresh: &Spec) -> Vec<Self> {
        let is_other_cni = spec.network.cni.name != fresh.network.cni.name;
        let (spec, fresh) = (json(spec), json(fresh));
        let mut kept = Vec::new();
        for path in KEY_PATHS.iter().map(String::as_str) {
            let follows_cni = path.starts_with("network.cni.") && !path.ends_with(".name");
            if WITHOUT_DEFAULT.iter().any(|it| path.starts_with(it))
                || (is_other_cni && follows_cni)
            {
                continue;
            }
            for item in items(&spec, path) {
                let [value, default] = [&spec, &fresh].map(|it| find(it, path, item).clone());
                let is_shown = |it: &Json| it.is_string() || it.is_number() || is_values(path);
                if value != default && is_shown(&value) && is_shown(&default) {
                    kept.push(Self {
                        path,
                        item: item.map(String::from),
                        value,
                        default,
                    });
                }
            }
        }
        kept
    }

    pub fn is_in(&self, spec: &Spec) -> bool {
        *find(&json(spec), self.path, self.item.as_deref()) == self.value
    }

    /// `run` is the one that first recorded it.
    pub fn describe(&self, run: u32) -> String {
        let item = format!("[{}]", self.item.as_deref().unwrap_or_default());
        let key = self.path.replace("[]", &item);
        if is_values(self.path) {
            return format!(
                "{key}: the reading of 0440, 0.10, y and the like as text is kept from run {run}. \
                 For Helm's, edit any of them, or run `butler up --upgrade`"
            );
        }
        let name = self.path.rsplit('.').next().unwrap_or_default();
        let [value, default] = [&self.value, &self.default]
            .map(|it| it.as_str().map_or_else(|| it.to_string(), String::from));
        format!(
            "{key} is not in the file, so {value} is kept from run {run}. For the default, write \
             `{name}: {default}`"
        )
    }
}

/// A chart's, which may hold secrets.
fn is_values(path: &str) -> bool {
    path.ends_with(".values")
}

fn json(spec: &Spec) -> Json {
    serde_json::to_value(spec).unwrap_or_default()
}

/// The names in the list that `path` leads through, or a lone `None`.
fn items<'a>(spec: &'a Json, path: &str) -> Vec<Option<&'a str>> {
    let Some((list, _)) = path.split_once("[]") else {
        return vec![None];
    };
    let items = find(spec, list, None).as_array().into_iter().flatten();
    items
        .filter_map(|it| it["name"].as_str())
        .map(Some)
        .collect()
}

fn find<'a>(spec: &'a Json, path: &str, item: Option<&str>) -> &'a Json {
    path.split('.')
        .fold(spec, |json, key| match key.strip_suffix("[]") {
            Some(list) => (json[list].as_array().into_iter().flatten())
                .find(|it| it["name"].as_str() == item)
                .unwrap_or(&Json::Null),
            None => &json[key],
        })
}
