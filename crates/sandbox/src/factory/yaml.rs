//! YAML in the layout of Go's library, whose bytes a schematic's id depends on.

use std::fmt;

use serde_json::Value;

const INDENT: usize = 4;
/// Text that would read as a boolean or as nothing.
const KEYWORDS: &str = "y Y yes Yes YES n N no No NO on On ON off Off OFF true True TRUE false \
    False FALSE null Null NULL ~";

pub enum Tree {
    Scalar(Value),
    List(Vec<Self>),
    Map(Vec<(String, Self)>),
}

/// A stretch of a key. Go puts punctuation before numbers, which it compares by value.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Run<'a> {
    Punctuation(&'a [u8]),
    Number { digits: usize, text: &'a [u8] },
    Letter(&'a [u8]),
}

impl Tree {
    /// With the keys in the order that a map gets, as opposed to a struct.
    pub fn sorted(value: &Value) -> Self {
        match value {
            Value::Array(items) => Self::List(items.iter().map(Self::sorted).collect()),
            Value::Object(map) => {
                let entries = map.iter().map(|(key, it)| (key.clone(), Self::sorted(it)));
                let mut entries = Vec::from_iter(entries);
                entries.sort_by(|(a, _), (b, _)| runs(a).cmp(runs(b)));
                Self::Map(entries)
            }
            scalar => Self::Scalar(scalar.clone()),
        }
    }

    /// Goes on from a key's colon or an item's dash, which stands in the column `at`.
    fn write_after(&self, f: &mut fmt::Formatter<'_>, at: usize, is_item: bool) -> fmt::Result {
        let inner = if is_item {
            at + 2
        } else {
            (at / INDENT + 1) * INDENT
        };
        match self {
            Self::List(items) if items.is_empty() => f.write_str(" []\n"),
            Self::Map(entries) if entries.is_empty() => f.write_str(" {}\n"),
            Self::Scalar(Value::String(text)) if text.contains('\n') => {
                f.write_str(if text.ends_with('\n') {
                    " |\n"
                } else {
                    " |-\n"
                })?;
                text.lines().try_for_each(|line| match line {
                    "" => writeln!(f),
                    _ => writeln!(f, "{:inner$}{line}", ""),
                })
            }
            Self::Scalar(Value::String(text)) => writeln!(f, " {}", quoted(text)),
            Self::Scalar(other) => writeln!(f, " {other}"),
            _ if is_item => f.write_str(" ").and_then(|()| self.write_block(f, inner)),
            _ => write!(f, "\n{:inner$}", "").and_then(|()| self.write_block(f, inner)),
        }
    }

    /// The first line is indented already.
    fn write_block(&self, f: &mut fmt::Formatter<'_>, at: usize) -> fmt::Result {
        let margin = |index| " ".repeat(if index == 0 { 0 } else { at });
        match self {
            Self::List(items) => items.iter().enumerate().try_for_each(|(index, item)| {
                write!(f, "{}-", margin(index))?;
                item.write_after(f, at, true)
            }),
            Self::Map(entries) => entries
                .iter()
                .enumerate()
                .try_for_each(|(index, (key, it))| {
                    write!(f, "{}{}:", margin(index), quoted(key))?;
                    it.write_after(f, at, false)
                }),
            Self::Scalar(value) => writeln!(f, "{value}"),
        }
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_block(f, 0)
    }
}

fn runs(key: &str) -> impl Iterator<Item = Run<'_>> {
    let pieces = (key.as_bytes()).chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
    pieces.map(|text| match text {
        [b'0'..=b'9', ..] => Run::Number {
            digits: text.len(),
            text,
        },
        [b'a'..=b'z' | b'A'..=b'Z'] => Run::Letter(text),
        _ => Run::Punctuation(text),
    })
}

/// Double quotes keep text from being another type, and single ones from being syntax.
fn quoted(text: &str) -> String {
    let is_number = text.contains(|c: char| c.is_ascii_digit()) && text.parse::<f64>().is_ok();
    let is_keyword = KEYWORDS.split(' ').any(|it| it == text);
    let padded = format!(" {text} ");
    let is_syntax = text != text.trim()
        || text.starts_with(|c| "#,[]{}&*!|>'\"%@`".contains(c))
        || [" - ", " ? ", " ---", " ..."]
            .iter()
            .any(|it| padded.starts_with(it))
        || padded.contains(": ")
        || padded.contains(" #");
    if text.is_empty() || is_number || is_keyword || text.contains(char::is_control) {
        Value::from(text).to_string()
    } else if is_syntax {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        text.into()
    }
}
