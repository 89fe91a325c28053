//! Maps whose keys are the user's, and yes-or-no values.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::scalar::read_text;
use super::{Form, Place, Reader, Scalar, Wrong};
use crate::yaml::{Entry, Node};

pub struct Table<F> {
    pub key: Scalar<String>,
    pub value: F,
}

impl<F: Form> Form for Table<F> {
    type Value = BTreeMap<String, F::Value>;

    fn read(&self, node: &Node, place: &Place, reader: &mut Reader<'_>) -> Option<Self::Value> {
        let Some(entries) = node.entries() else {
            let what = format!("must be a map, not {}", node.kind());
            return reader.refuse(place, &what, format!("write it like `{}`", self.example()));
        };
        let mut read = |entry: &Entry| {
            let mut place = Place {
                at: entry.key.at.clone(),
                ..place.clone()
            };
            let key = self.key.read(&entry.key, &place, reader)?;
            place = place.child(&key, &entry.value.at);
            Some((key, self.value.read(&entry.value, &place, reader)?))
        };
        // Every entry is read, so that all mistakes are reported.
        Vec::from_iter(entries.iter().map(&mut read))
            .into_iter()
            .collect()
    }

    fn schema(&self) -> Json {
        json!({"type": "object", "additionalProperties": self.value.schema()})
    }

    fn example(&self) -> String {
        format!("{{{}: {}}}", self.key.example, self.value.example())
    }
}

pub struct Flag;

impl Form for Flag {
    type Value = bool;

    fn read(&self, node: &Node, place: &Place, reader: &mut Reader<'_>) -> Option<bool> {
        read_text(self, node, place, reader, |text| {
            match text.to_ascii_lowercase().as_str() {
                "true" | "yes" | "on" => Ok(true),
                "false" | "no" | "off" => Ok(false),
                _ => Err(Wrong::new("is neither `true` nor `false`")),
            }
        })
    }

    fn schema(&self) -> Json {
        json!({"type": ["boolean", "string"]})
    }

    fn example(&self) -> String {
        "true".into()
    }
}
