//! Mistakes in a file, collected so that all can be shown at once.

use std::ops::Range;

use super::limits;

/// Bytes of the decoded text.
pub type Extent = Range<usize>;

/// Beyond the end of any text.
const ELSEWHERE: usize = 2 * limits::TEXT_BYTES;

/// A cell in a table that the file names. It sorts after all that is in the file, and has no
/// excerpt.
pub fn elsewhere(row: usize, column: usize) -> Extent {
    const COLUMNS: usize = 256;
    let at = ELSEWHERE + row * COLUMNS + column.min(COLUMNS - 1);
    at..at
}

#[derive(Clone, Debug)]
pub struct Problem {
    pub at: Extent,
    pub what: String,
    pub fix: String,
    /// It involves a default, and may vanish once the cluster's recorded values are known.
    pub provisional: bool,
    /// It is about a key that its message names, so the excerpt need not mask that.
    pub names_key: bool,
}

impl Problem {
    pub fn new(at: &Extent, what: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            at: at.clone(),
            what: what.into(),
            fix: fix.into(),
            provisional: false,
            names_key: false,
        }
    }

    /// Completes `what` with the key's name, unless that could be part of a credential.
    pub fn about_key(at: &Extent, what: &str, name: &str, fix: impl Into<String>) -> Self {
        if !is_wordy(name) {
            return Self::new(at, what, fix);
        }
        Self {
            names_key: true,
            ..Self::new(at, format!("{what} `{name}`"), fix)
        }
    }

    pub fn is_elsewhere(&self) -> bool {
        self.at.start >= ELSEWHERE
    }

    pub fn provisional_if(self, provisional: bool) -> Self {
        Self {
            provisional,
            ..self
        }
    }
}

/// The first few problems, and a count of the rest.
#[derive(Clone, Debug, Default)]
pub struct Problems {
    pub kept: Vec<Problem>,
    pub dropped: usize,
}

impl Problems {
    pub fn push(&mut self, problem: Problem) {
        // An alias repeats its anchor's mistakes.
        let repeats = |kept: &Problem| kept.at == problem.at && kept.fix == problem.fix;
        if self.kept.iter().any(repeats) {
            return;
        }
        if self.kept.len() < limits::PROBLEMS {
            self.kept.push(problem);
        } else {
            self.dropped += 1;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub errors: Problems,
    pub warnings: Problems,
}

impl Report {
    pub fn error(&mut self, problem: Problem) {
        self.errors.push(problem);
    }

    pub fn warn(&mut self, problem: Problem) {
        self.warnings.push(problem);
    }
}

/// Whether it reads like a name, and not like a part of a credential.
pub fn is_wordy(name: &str) -> bool {
    name.len() <= 40 && (name.chars()).all(|c| c.is_alphanumeric() || "-_./ ".contains(c))
}

/// Joins names as in "`a`, `b` or `c`".
pub fn one_of<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let quote = |name: S| format!("`{}`", name.as_ref());
    let quoted: Vec<String> = names.into_iter().map(quote).collect();
    match quoted.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => quoted.concat(),
    }
}
