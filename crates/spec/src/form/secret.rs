//! Credentials. A literal is taken byte for byte, and no message or excerpt repeats it.

use serde_json::{Value as Json, json};

use super::{Form, Place, Reader, fold};
use crate::Credential;
use crate::credential::HIDDEN;
use crate::yaml::Node;

pub struct Secret {
    /// The environment variable that examples name.
    pub variable: &'static str,
}

impl Secret {
    fn literal(&self, text: &str, place: &Place, reader: &mut Reader<'_>) -> Option<Credential> {
        let instead = format!("write `{}` to read it from the environment", self.example());
        if text == HIDDEN {
            return reader.refuse(
                place,
                "is the mark that butler prints for a credential",
                instead,
            );
        }
        let variable = text
            .strip_prefix('$')
            .map(|name| name.trim_matches(['{', '}']));
        let doubt = if variable.is_some_and(|name| is_variable(name) && name == name.to_uppercase())
        {
            Some((
                "looks like a variable, but is used as typed",
                instead.as_str(),
            ))
        } else if text.trim() != text {
            let fix = "remove it unless it belongs; a block keeps its last line end unless it starts with `|-`";
            Some(("starts or ends with white space, which is kept", fix))
        } else if text.starts_with(['“', '”', '‘', '’', '„']) {
            Some((
                "is in typographic quotes, which are kept",
                "use straight quotes",
            ))
        } else {
            None
        };
        if let Some((what, fix)) = doubt {
            reader.report.warn(place.problem(what, fix));
        }
        Some(Credential::Literal(text.into()))
    }
}

impl Form for Secret {
    type Value = Credential;

    fn read(&self, node: &Node, place: &Place, reader: &mut Reader<'_>) -> Option<Credential> {
        reader.exposure.hide(&node.at);
        if let Some(text) = node.text() {
            return self.literal(text, place, reader);
        }
        let entries = node.entries().unwrap_or_default().iter();
        let given: Vec<_> = entries.filter(|entry| !entry.value.is_blank()).collect();
        let source = match given[..] {
            [entry] => entry
                .value
                .text()
                .map(|text| (fold(entry.name()), text.trim())),
            _ => None,
        };
        match source {
            Some((kind, name)) if kind == "env" && is_variable(name) => {
                Some(Credential::Env { env: name.into() })
            }
            Some((kind, _)) if kind == "env" => reader.refuse(
                place,
                "does not name an environment variable",
                format!(
                    "give the name alone, without `$`, as in `{}`",
                    self.example()
                ),
            ),
            Some((kind, path)) if kind == "file" => reader
                .locate(path, place)
                .map(|file| Credential::File { file }),
            _ => reader.refuse(
                place,
                "is not a credential",
                "write `{env: NAME}`, `{file: PATH}`, or the credential itself in single quotes",
            ),
        }
    }

    fn schema(&self) -> Json {
        let source = |key: &str, description: &str| {
            json!({
                "type": "object",
                "properties": {key: {"type": "string", "description": description}},
                "required": [key],
                "additionalProperties": false,
            })
        };
        json!({"anyOf": [
            source("env", "The environment variable that holds the credential."),
            source("file", "The file that holds the credential."),
            {"type": ["string", "number"]},
        ]})
    }

    fn example(&self) -> String {
        format!("{{env: {}}}", self.variable)
    }
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
