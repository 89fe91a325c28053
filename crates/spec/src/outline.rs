//! What an excerpt may show of any file that parses, whether or not butler could read that part:
//! its keys, and the values that cannot be secrets.

use super::excerpt::Exposure;
use super::form::fold;
use super::problem::is_wordy;
use super::schema::{is_block, is_choice, is_harmless, names_secret};
use super::yaml::{Entry, Node, Value};

/// Their values name a type or an operation, in Talos' and in Kubernetes' documents.
const TYPES: [&str; 4] = ["apiVersion", "kind", "op", "$patch"];

/// Under these, `a=b` is a label or a setting, and no token.
const LABELS: [&str; 4] = ["featureGates", "labels", "selector", "taints"];

pub fn expose(root: &Node, text: &str, exposure: &mut Exposure) {
    let mut outline = Outline { text, exposure };
    for entry in root.entries().unwrap_or_default() {
        outline.entry(entry, true);
    }
}

struct Outline<'a> {
    text: &'a str,
    exposure: &'a mut Exposure,
}

impl Outline<'_> {
    /// `node` is under `key`. It is `ours` if only harmless keys of butler's lead to it.
    fn visit(&mut self, node: &Node, key: &str, ours: bool) {
        match &node.value {
            Value::List(items) => items.iter().for_each(|it| self.visit(it, key, ours)),
            Value::Map(entries) => {
                for entry in entries.iter() {
                    if ours && LABELS.contains(&key) {
                        self.label(&entry.key);
                    }
                    self.entry(entry, ours);
                }
            }
            _ if ours && LABELS.contains(&key) => self.label(node),
            Value::Plain(text) | Value::Quoted(text) => {
                if node.to_json().is_boolean()
                    || (TYPES.contains(&key) && is_wordy(text))
                    || is_choice(text)
                    || (ours && !is_block(key) && !text.contains(':'))
                {
                    self.exposure.show(&node.at, text);
                }
            }
        }
    }

    fn label(&mut self, node: &Node) {
        let text = node.text().unwrap_or_default();
        self.exposure.show(&node.at, &text.replace('=', ""));
    }

    fn entry(&mut self, Entry { key, value }: &Entry, ours: bool) {
        let name = key.text().unwrap_or_default();
        // In `{password: a,b: c}`, all that follows the comma is the rest of a credential.
        let before = self.text.get(..key.at.start).unwrap_or_default();
        if before.ends_with(',') || value.is_null() {
            return;
        }
        if is_wordy(name.trim_start_matches('$')) {
            self.exposure.show(&key.at, name);
        }
        let is_foreign = ["values", "patches"].contains(&&*fold(name));
        if !names_secret(name) || (value.text().is_some() && value.to_json().is_boolean()) {
            self.visit(value, name, ours && !is_foreign && is_harmless(name));
        }
    }
}
