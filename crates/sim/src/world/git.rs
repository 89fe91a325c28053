//! One branch, with a straight history.

use std::collections::BTreeMap;

use butler_ports::{ListedKey, PortError};

#[derive(Clone, Default)]
pub struct Repository {
    /// Each commit's id and files, oldest first.
    pub commits: Vec<(String, BTreeMap<String, String>)>,
    pub is_missing: bool,
    pub keys: Vec<ListedKey>,
    /// What the forge answers when it is asked for the keys.
    pub trouble: Option<PortError>,
}

impl Repository {
    pub fn head(&self) -> Option<&String> {
        self.commits.last().map(|(id, _)| id)
    }

    pub fn file(&self, path: &str) -> Option<&String> {
        self.commits.last()?.1.get(path)
    }

    /// One that butler could not get at does not count.
    pub fn has_key_of_butlers(&self) -> bool {
        self.trouble.is_none() && self.keys.iter().any(|it| it.title.starts_with("butler"))
    }

    pub fn position(&self, commit: &str) -> Option<usize> {
        self.commits.iter().position(|(id, _)| id == commit)
    }

    pub fn commit(&mut self, changes: &BTreeMap<String, String>) {
        let mut files = self.commits.last().cloned().unwrap_or_default().1;
        files.extend(changes.clone());
        let id = format!("{:040x}", self.commits.len() + 1);
        self.commits.push((id, files));
    }
}
