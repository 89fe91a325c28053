//! Writes a tree out again, for the program that it is meant for.

use serde_json::Value as Json;

use super::{Node, Value};

impl Node {
    /// Block YAML without aliases, in which every scalar means what it meant as typed.
    pub fn to_yaml(&self) -> String {
        let mut yaml = String::new();
        self.write(&mut yaml, 0);
        yaml
    }

    /// Continues the current line, and starts each further line at `indent`.
    fn write(&self, yaml: &mut String, indent: usize) {
        let margin = |index: usize| " ".repeat(if index == 0 { 0 } else { indent });
        match (self.inline(), &self.value) {
            (Some(text), _) => yaml.extend([&text, "\n"]),
            (None, Value::Map(entries)) => {
                for (index, entry) in entries.iter().enumerate() {
                    let key = entry.key.inline().unwrap_or_default();
                    yaml.extend([&margin(index), &key, ":"]);
                    match entry.value.inline() {
                        Some(_) => yaml.push(' '),
                        None => yaml.extend(["\n", &" ".repeat(indent + 2)]),
                    }
                    entry.value.write(yaml, indent + 2);
                }
            }
            (None, _) => {
                for (index, item) in self.items().iter().enumerate() {
                    yaml.extend([&margin(index), "- "]);
                    item.write(yaml, indent + 2);
                }
            }
        }
    }

    /// The whole node, if it takes no line of its own.
    fn inline(&self) -> Option<String> {
        match &self.value {
            _ if self.is_null() => Some("null".into()),
            Value::Plain(text) if stays_plain(text) => Some(text.to_string()),
            Value::Plain(text) | Value::Quoted(text) => Some(quote(text)),
            Value::List(items) => items.is_empty().then(|| "[]".into()),
            Value::Map(entries) => entries.is_empty().then(|| "{}".into()),
        }
    }

    /// With YAML 1.1's words for booleans. A number that is not in its shortest form stays text.
    pub fn to_json(&self) -> Json {
        match &self.value {
            _ if self.is_null() => Json::Null,
            Value::Plain(text) => match &**text {
                "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => {
                    true.into()
                }
                "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
                    false.into()
                }
                text => text
                    .parse::<serde_json::Number>()
                    .ok()
                    .filter(|number| number.to_string() == text)
                    .map_or_else(|| text.into(), Json::Number),
            },
            Value::Quoted(text) => Json::from(&**text),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => entries
                .iter()
                .map(|entry| (entry.name(), entry.value.to_json()))
                .collect(),
        }
    }
}

/// `text` as a scalar that every YAML reader takes for that text.
pub fn text_scalar(text: &str) -> Value {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic()) && stays_plain(text);
    if is_word && Node::plain(text, &(0..0)).to_json().is_string() {
        Value::Plain(text.into())
    } else {
        Value::Quoted(text.into())
    }
}

/// Whatever fails this test is text in any YAML reader, so quoting it changes nothing.
fn stays_plain(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || "._+-/:$".contains(c))
        && !text.starts_with(':')
        && !text.ends_with(':')
        && !matches!(text, "-" | "---" | "...")
}

/// Double quotes, with escapes for all that some reader takes for a line end or refuses.
fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\t' => quoted.extend(c.escape_default()),
            _ if c.is_control() || "\u{2028}\u{2029}\u{feff}\u{fffe}\u{ffff}".contains(c) => {
                quoted.push_str(&format!("\\u{:04x}", u32::from(c)));
            }
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
