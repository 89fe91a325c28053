//! One key of the file: its value, if it has a valid one, and where to point at it.

use std::borrow::Cow;

use super::{Block, Form, Reader};
use crate::problem::{Extent, Problem, Report};
use crate::yaml::Node;

#[derive(Clone, Debug, Default)]
pub struct Place {
    /// As in `pools[0].memory`. Empty for the whole file.
    pub path: String,
    /// The value, or the key of a list or map. An absent key has its parent's.
    pub at: Extent,
}

impl Place {
    pub fn child(&self, name: &str, at: &Extent) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self {
            path: format!("{}{dot}{name}", self.path),
            at: at.clone(),
        }
    }

    pub fn item(&self, index: usize, item: &Node) -> Self {
        Self {
            path: format!("{}[{index}]", self.path),
            at: item.at.clone(),
        }
    }

    /// `what` continues a sentence that starts with the key's path.
    pub fn problem(&self, what: &str, fix: impl Into<String>) -> Problem {
        let what = match self.path.as_str() {
            "" => format!("the file {what}"),
            path => format!("`{path}` {what}"),
        };
        Problem::new(&self.at, what, fix)
    }
}

#[derive(Clone, Debug)]
pub struct Key<T> {
    pub place: Place,
    value: Option<T>,
    /// An error was reported for it, so nothing more should be said about it.
    faulty: bool,
}

impl<T> Key<T> {
    pub fn read<F>(form: &F, node: &Node, place: Place, reader: &mut Reader<'_>) -> Self
    where
        F: Form<Value = T>,
    {
        let value = form.read(node, &place, reader);
        Self {
            place,
            faulty: value.is_none(),
            value,
        }
    }

    pub fn absent(place: Place, faulty: bool) -> Self {
        Self {
            place,
            value: None,
            faulty,
        }
    }

    /// A value that is not in the file, but follows from what is at `place`.
    pub fn implied(value: T, place: &Place) -> Self {
        Self {
            place: place.clone(),
            value: Some(value),
            faulty: false,
        }
    }

    /// Reports the key if it is unset.
    pub fn required(mut self, fix: &str, report: &mut Report) -> Self {
        if self.is_unset() {
            report.error(self.problem("is missing", fix));
            self.faulty = true;
        }
        self
    }

    pub fn filter_map<U>(self, convert: impl FnOnce(T) -> Option<U>) -> Key<U> {
        Key {
            place: self.place,
            value: self.value.and_then(convert),
            faulty: self.faulty,
        }
    }

    /// Where the file sets it, if it does so without a mistake.
    pub fn typed(&self) -> Option<&Place> {
        self.value.as_ref().map(|_| &self.place)
    }

    pub fn get(&self) -> Option<&T> {
        self.value.as_ref()
    }

    pub fn is_faulty(&self) -> bool {
        self.faulty
    }

    /// The file says nothing about it.
    pub fn is_unset(&self) -> bool {
        self.value.is_none() && !self.faulty
    }

    pub fn problem(&self, what: &str, fix: impl Into<String>) -> Problem {
        self.place.problem(what, fix)
    }
}

impl<T: Clone> Key<T> {
    pub fn value(&self) -> Option<T> {
        self.value.clone()
    }

    pub fn or(&self, default: impl Into<T>) -> T {
        self.value().unwrap_or_else(|| default.into())
    }

    /// For a value that shapes the cluster: what it last ran with comes before today's default.
    pub fn or_recorded(&self, recorded: Option<&T>, default: impl Into<T>) -> T {
        let known = self.get().or(recorded).cloned();
        known.unwrap_or_else(|| default.into())
    }

    /// For a key that only some files need.
    pub fn or_missing(&self, supplied: Option<T>, fix: &str, report: &mut Report) -> Option<T> {
        if !self.is_unset() {
            return self.value();
        }
        if supplied.is_none() {
            report.error(self.problem("is missing", fix));
        }
        supplied
    }
}

impl<T: Block> Key<T> {
    /// The block, or one in which every key is absent.
    pub fn keys(&self) -> Cow<'_, T> {
        match &self.value {
            Some(block) => Cow::Borrowed(block),
            None => Cow::Owned(T::absent(&self.place, self.faulty)),
        }
    }
}

impl<T> Key<Vec<Key<T>>> {
    /// The valid items of a list.
    pub fn items(&self) -> impl Iterator<Item = (&Place, &T)> {
        let keys = self.value.iter().flatten();
        keys.filter_map(|key| Some((&key.place, key.get()?)))
    }

    pub fn values(&self) -> Vec<T>
    where
        T: Clone,
    {
        self.items().map(|(_, value)| value.clone()).collect()
    }

    /// Neither the list nor any item is faulty.
    pub fn is_sound(&self) -> bool {
        !self.faulty && !self.value.iter().flatten().any(Key::is_faulty)
    }
}
