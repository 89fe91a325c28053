//! Builds the tree from the parser's events, within the limits.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::syntax::{self, too_deep};
use super::{Entry, Node, Value};
use crate::limits;
use crate::problem::{Extent, Problem, Problems};

/// Every document that is not empty.
pub fn parse(text: &str, damaged: bool, errors: &mut Problems) -> Result<Vec<Node>, Problem> {
    let mut builder = Builder {
        errors,
        damaged,
        open: Vec::new(),
        anchors: HashMap::new(),
        total: Weight::default(),
        documents: Vec::new(),
    };
    let options = granit_parser::options! { emit_comments: false };
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event.map_err(|error| syntax::explain(text, &error))?;
        builder.accept(event, span.byte_range().unwrap_or_default())?;
    }
    Ok(builder.documents)
}

/// What a node amounts to once its aliases are expanded.
#[derive(Clone, Copy, Default)]
struct Weight {
    values: usize,
    bytes: usize,
    depth: usize,
}

impl Weight {
    fn add(&mut self, inner: Self) {
        self.values += inner.values;
        self.bytes += inner.bytes;
        self.depth = self.depth.max(inner.depth + 1);
    }
}

/// A list or map that has not ended yet.
struct Open {
    start: usize,
    anchor: usize,
    children: Vec<Node>,
    weight: Weight,
}

struct Builder<'a> {
    errors: &'a mut Problems,
    damaged: bool,
    open: Vec<Open>,
    anchors: HashMap<usize, (Node, Weight)>,
    total: Weight,
    documents: Vec<Node>,
}

impl Builder<'_> {
    fn accept(&mut self, event: Event<'_>, at: Extent) -> Result<(), Problem> {
        let mut weight = Weight {
            values: 1,
            ..Weight::default()
        };
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                weight.bytes = text.len();
                self.charge(weight, &at)?;
                let value = self.scalar(&text, style, tag.as_deref(), &at)?;
                self.place(Node { at, value }, weight, anchor);
            }
            Event::Alias(anchor) => {
                let (node, weight) = self.anchors.get(&anchor).cloned().ok_or_else(|| {
                    let what = "this alias is inside the value that it names";
                    Problem::new(&at, what, "move it out of that value")
                })?;
                self.charge(weight, &at)?;
                self.place(node, weight, 0);
            }
            Event::SequenceStart(_, anchor, tag) | Event::MappingStart(_, anchor, tag) => {
                self.charge(weight, &at)?;
                refuse_custom(tag.as_deref(), &at)?;
                self.open.push(Open {
                    start: at.start,
                    anchor,
                    children: Vec::new(),
                    weight,
                });
            }
            Event::SequenceEnd | Event::MappingEnd => {
                if let Some(open) = self.open.pop() {
                    let value = match event {
                        Event::MappingEnd => Value::Map(self.entries(&open.children).into()),
                        _ => Value::List(open.children.into()),
                    };
                    let at = open.start..at.end;
                    self.place(Node { at, value }, open.weight, open.anchor);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn charge(&mut self, weight: Weight, at: &Extent) -> Result<(), Problem> {
        self.total.add(weight);
        if self.open.len() + weight.depth > limits::DEPTH {
            return Err(too_deep(at));
        }
        let excess = if self.total.values > limits::VALUES {
            format!("{} values", limits::VALUES)
        } else if self.total.bytes > limits::TEXT_BYTES {
            format!("{} MiB of text", limits::TEXT_BYTES >> 20)
        } else {
            return Ok(());
        };
        let what = format!("the file holds more than {excess}, counting each use of an alias");
        Err(Problem::new(
            at,
            what,
            "repeat less, or move patches to their own files",
        ))
    }

    fn scalar(
        &mut self,
        text: &str,
        style: ScalarStyle,
        tag: Option<&Tag>,
        at: &Extent,
    ) -> Result<Value, Problem> {
        refuse_custom(tag, at)?;
        if self.damaged && text.contains(char::REPLACEMENT_CHARACTER) {
            let what = "this text is not valid UTF-8";
            self.errors
                .push(Problem::new(at, what, "save the file as UTF-8"));
        }
        if style == ScalarStyle::Plain && syntax::has_false_space(text) {
            return Err(syntax::false_space(at));
        }
        let plain = match tag.and_then(Tag::core_suffix) {
            Some(suffix) => suffix != "str" && style == ScalarStyle::Plain,
            None => style == ScalarStyle::Plain,
        };
        Ok(if plain {
            Value::Plain(text.into())
        } else {
            Value::Quoted(text.into())
        })
    }

    fn place(&mut self, node: Node, weight: Weight, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), weight));
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.weight.add(weight);
                parent.children.push(node);
            }
            None if node.is_null() => {}
            None => self.documents.push(node),
        }
    }

    /// Pairs keys with values. A map's own keys win over merged ones, and earlier merges over later.
    fn entries(&mut self, children: &[Node]) -> Vec<Entry> {
        let mut seen = HashSet::<Rc<str>>::new();
        let mut entries = Vec::new();
        let mut merges = Vec::new();
        for [key, value] in children.as_chunks().0 {
            match &key.value {
                Value::Plain(name) if &**name == "<<" => merges.extend(value.items()),
                Value::Plain(name) | Value::Quoted(name) if seen.insert(name.clone()) => {
                    let (key, value) = (key.clone(), value.clone());
                    entries.push(Entry { key, value });
                }
                Value::Plain(name) | Value::Quoted(name) => self.errors.push(Problem::about_key(
                    &key.at,
                    "duplicate key",
                    name,
                    "keep one of them, or start a new list item with `-`",
                )),
                Value::List(_) | Value::Map(_) => self.errors.push(Problem::new(
                    &key.at,
                    "a key must be a single word, not a list or a map",
                    "butler fills in no templates; quote text that starts with `{` or `[`",
                )),
            }
        }
        for merge in merges {
            let Some(merged) = merge.entries() else {
                let fix = "give it the alias of a map, as in `<<: *defaults`";
                self.errors
                    .push(Problem::new(&merge.at, "`<<` can merge only maps", fix));
                continue;
            };
            let new = merged
                .iter()
                .filter(|entry| seen.insert(entry.name().into()));
            entries.extend(new.cloned());
        }
        entries
    }
}

fn refuse_custom(tag: Option<&Tag>, at: &Extent) -> Result<(), Problem> {
    match tag {
        Some(tag) if tag.core_suffix().is_none() => Err(Problem::new(
            at,
            "this value starts with `!`, which makes it a YAML tag",
            "quote the value; for a credential kept elsewhere, write `{env: NAME}` or `{file: PATH}`",
        )),
        _ => Ok(()),
    }
}
