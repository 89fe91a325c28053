//! Putting the cluster's entries among a user's kubeconfig files, which kubectl reads as one.
//!
//! The files are edited as trees that keep every scalar as it was typed, so that whatever butler
//! does not know means afterwards what it meant before.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::covers;
use butler_spec::Tree;

const CLUSTER: &str = "cluster";
const USER: &str = "user";
const CONTEXT: &str = "context";
const CURRENT: &str = "current-context";
const EXTENSIONS: &str = "extensions";

/// What kubectl refuses beside the fields that butler sets.
const SUPERSEDED: [&str; 4] = [
    "certificate-authority",
    "insecure-skip-tls-verify",
    "client-certificate",
    "client-key",
];

/// The admin's credentials in a kubeconfig that Talos made for `cluster`.
pub fn admin<'a>(file: &'a Json, cluster: &str) -> &'a Json {
    entry(file, USER, &context_name(cluster)).map_or(&Json::Null, |(_, body)| body)
}

/// Of the user too.
pub fn context_name(cluster: &str) -> String {
    format!("admin@{cluster}")
}

/// One of the user's files.
pub struct UserFile {
    tree: Tree,
    pub changed: bool,
}

impl UserFile {
    /// The error says why the file cannot be edited, and quotes none of it.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let empty = || Tree::of(&json!({"apiVersion": "v1", "kind": "Config"}));
        let tree = Tree::parse(bytes)?.unwrap_or_else(empty);
        let file = tree.to_json();
        let is_list = |kind: &&str| match &file[format!("{kind}s")] {
            Json::Array(entries) => entries.iter().all(Json::is_object),
            other => other.is_null(),
        };
        let is_config = file["kind"] == "Config" || file["kind"].is_null();
        if !(file.is_object() && is_config && [CLUSTER, USER, CONTEXT].iter().all(is_list)) {
            return Err("it is not a kubeconfig".to_owned());
        }
        let changed = false;
        Ok(Self { tree, changed })
    }

    pub fn to_yaml(&self) -> String {
        self.tree.to_yaml()
    }

    fn replace(&mut self, tree: Tree) {
        self.changed |= tree.to_json() != self.tree.to_json();
        self.tree = tree;
    }

    /// Edits the body of an entry, which is added if there is none.
    fn edit(&mut self, kind: &str, name: &str, edit: impl FnOnce(Tree) -> Tree) {
        let key = format!("{kind}s");
        let mut entries = self.tree.list(&key);
        let index = match entry(&self.tree.to_json(), kind, name) {
            Some((index, _)) => index,
            None => {
                entries.push(Tree::of(&json!({"name": name})));
                entries.len() - 1
            }
        };
        let body = (entries[index].get(kind).cloned()).unwrap_or_else(|| Tree::of(&json!({})));
        entries[index] = entries[index].with(kind, edit(body));
        self.replace(self.tree.with(&key, entries.into_iter().collect()));
    }
}

/// An entry of that name is somebody else's.
#[derive(Debug, PartialEq, Eq)]
pub struct Clash {
    pub file: usize,
    pub kind: &'static str,
    pub name: String,
}

/// The cluster's three entries.
pub struct Entries {
    name: String,
    cluster: Json,
    user: Json,
    /// Tells them from the entries of a cluster that has the same name, or the same authority.
    mark: Json,
}

impl Entries {
    /// Those of `cluster` in its own kubeconfig, to be merged under `name`.
    pub fn of(own: &Json, cluster: &str, id: Uuid, name: &str) -> Option<Self> {
        let pick = |body: &Json, fields: [&str; 2]| {
            let fields = fields.map(|field| Some((field, body[field].as_str()?)));
            fields.into_iter().collect::<Option<Json>>()
        };
        let (_, body) = entry(own, CLUSTER, cluster)?;
        let credentials = ["client-certificate-data", "client-key-data"];
        Some(Self {
            name: name.to_owned(),
            cluster: pick(body, ["server", "certificate-authority-data"])?,
            user: pick(admin(own, cluster), credentials)?,
            mark: json!({"name": "butler", "extension": {"clusterId": id}}),
        })
    }

    /// As in kubectl, an entry is changed in the first file that has it, and a new one goes to the
    /// `default` file. Says whether the cluster's context is now the current one.
    pub fn merge(&self, files: &mut [UserFile], default: usize) -> Result<bool, Clash> {
        let seen: Vec<_> = files.iter().map(|file| file.tree.to_json()).collect();
        let admin = context_name(&self.name);
        let wanted = [(CLUSTER, &self.name), (USER, &admin), (CONTEXT, &admin)];
        let [cluster, user, context] = wanted.map(|(kind, name)| first(&seen, kind, name));

        // An entry without a mark may have been copied by hand.
        let is_ours = |body: &Json, is_a_copy: bool| match marks(body).find(is_butlers) {
            Some(mark) => *mark == self.mark,
            None => is_a_copy,
        };
        let users_clusters: BTreeSet<_> = (seen.iter().flat_map(|file| entries(file, CONTEXT)))
            .filter(|entry| entry[CONTEXT][USER] == *admin)
            .map(|entry| entry[CONTEXT][CLUSTER].as_str())
            .collect();
        let serves_ours_alone = cluster.is_some() && users_clusters == [Some(&*self.name)].into();
        let is_admin = |body: &Json| body["client-certificate-data"].is_string();
        let theirs = [
            cluster.filter(|(_, body)| !is_ours(body, covers(body, &self.cluster))),
            user.filter(|(_, body)| !is_ours(body, serves_ours_alone && is_admin(body))),
            context.filter(|(_, body)| body[CLUSTER] != *self.name),
        ];
        for ((kind, name), found) in wanted.into_iter().zip(theirs) {
            if let Some((file, _)) = found {
                let name = name.clone();
                return Err(Clash { file, kind, name });
            }
        }

        let home = |found: Option<(usize, &Json)>| found.map_or(default, |(file, _)| file);
        files[home(cluster)].edit(CLUSTER, &self.name, |it| self.update(it, &self.cluster));
        files[home(user)].edit(USER, &admin, |it| self.update(it, &self.user));
        let file = &mut files[default];
        if context.is_none() {
            let body = json!({CLUSTER: self.name, USER: admin});
            file.edit(CONTEXT, &admin, |_| Tree::of(&body));
        }
        let mut currents = seen.iter().map(|file| &file[CURRENT]);
        let current = currents.find(|it| !it.is_null() && *it != "");
        if current.is_none() {
            file.replace(file.tree.with(CURRENT, Tree::of(&json!(admin))));
        }
        Ok(current.is_none_or(|it| *it == *admin))
    }

    fn update(&self, body: Tree, fields: &Json) -> Tree {
        let mut body = body.without(&SUPERSEDED);
        for (field, value) in fields.as_object().into_iter().flatten() {
            body = body.with(field, Tree::of(value));
        }
        if marks(&body.to_json()).any(|it| is_butlers(&it)) {
            return body;
        }
        let extensions = body.list(EXTENSIONS).into_iter();
        body.with(
            EXTENSIONS,
            extensions.chain([Tree::of(&self.mark)]).collect(),
        )
    }
}

fn entries<'a>(file: &'a Json, kind: &str) -> &'a [Json] {
    let entries = file[format!("{kind}s")].as_array();
    entries.map_or(&[], Vec::as_slice)
}

/// An entry's position and its body.
fn entry<'a>(file: &'a Json, kind: &str, name: &str) -> Option<(usize, &'a Json)> {
    let mut entries = entries(file, kind).iter().enumerate();
    entries.find_map(|(index, entry)| (entry["name"] == name).then(|| (index, &entry[kind])))
}

/// The first file that has the entry, and the entry's body there.
fn first<'a>(files: &'a [Json], kind: &str, name: &str) -> Option<(usize, &'a Json)> {
    let mut files = files.iter().enumerate();
    files.find_map(|(index, file)| Some((index, entry(file, kind, name)?.1)))
}

fn marks(body: &Json) -> impl Iterator<Item = &Json> {
    body[EXTENSIONS].as_array().into_iter().flatten()
}

fn is_butlers(extension: &&Json) -> bool {
    extension["name"] == "butler"
}
