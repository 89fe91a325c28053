//! Shows a problem with its line of the file.
//!
//! A credential can sit anywhere in a faulty file: under a misspelt key, in an anchor, in a
//! comment. So an excerpt shows only what is known to be harmless, and masks the rest.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::problem::{Extent, Problem};

const MASK: &str = "***";
/// How many bytes of a long line are shown on each side of a problem.
const REACH: usize = 200;

/// What is known about the parts of a file. Secret wins where the two overlap.
#[derive(Clone, Debug, Default)]
pub struct Exposure {
    public: Vec<Extent>,
    secret: Vec<Extent>,
}

impl Exposure {
    /// Lets `text` be shown, unless it could be a token, a URL that carries one, or a value that
    /// has swallowed the keys after it.
    pub fn show(&mut self, at: &Extent, text: &str) {
        let login = text.contains('@') && text.contains(':');
        if !login && !text.contains(['?', '=', '\n']) && !text.contains(": ") {
            self.public.push(at.clone());
        }
    }

    pub fn hide(&mut self, at: &Extent) {
        self.secret.push(at.clone());
    }

    /// Judges the line at `offset` in a file that does not parse. It is shown as far as its first
    /// key that is not `harmless`.
    pub fn guess(text: &str, offset: usize, harmless: impl Fn(&str) -> bool) -> Self {
        let mut exposure = Self::default();
        let (start, line) = line_at(text, offset);
        let mut next = start;
        let mut after_key = false;
        for piece in line.split_inclusive([' ', '\t', ',', '{', '[']) {
            let word = piece.trim_end_matches([' ', '\t', ',', '{', '[']);
            let at = next..next + word.len();
            next += piece.len();
            if word.is_empty() || word == "-" {
                continue;
            }
            let name = word.trim_end_matches(':').trim_matches(['"', '\'']);
            let is_key = word
                .strip_suffix(':')
                .is_some_and(|key| key.chars().all(char::is_alphabetic));
            let is_safe = harmless(name) || (after_key && !word.contains([':', '#', '=']));
            if is_key || is_safe {
                exposure.show(&at, word);
            }
            if !is_safe {
                let from = if is_key { next } else { at.start };
                exposure.hide(&(from..start + line.len()));
                break;
            }
            after_key = is_key;
        }
        exposure
    }

    /// One verdict for each byte of `line`.
    fn over(&self, line: &Extent, also_public: Option<&Extent>) -> Vec<Verdict> {
        let mut verdicts = vec![Verdict::Unknown; line.len()];
        let within = |offset: usize| offset.clamp(line.start, line.end) - line.start;
        let public = self
            .public
            .iter()
            .chain(also_public)
            .map(|part| (part, Verdict::Public));
        let secret = self.secret.iter().map(|part| (part, Verdict::Secret));
        for (part, verdict) in public.chain(secret) {
            if let Some(bytes) = verdicts.get_mut(within(part.start)..within(part.end)) {
                bytes.fill(verdict);
            }
        }
        verdicts
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Public,
    Unknown,
    Secret,
}

/// A file's name and text.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub text: String,
    pub exposure: Exposure,
}

impl Source {
    /// The problem, its place and its fix, without a leading `error:` or `warning:`.
    pub fn describe(&self, problem: &Problem) -> String {
        if problem.is_elsewhere() {
            return format!("{}\n  = fix: {}", problem.what, problem.fix);
        }
        let (start, line) = line_at(&self.text, problem.at.start);
        let (start, line) = near(start, line, problem.at.start);
        let (shown, marked) = self.mask(start, line, problem);
        let snippet = Snippet::source(shown)
            .path(self.name.as_str())
            .line_start(line_number(&self.text, start))
            .annotation(AnnotationKind::Primary.span(marked));
        let group = Level::ERROR
            .no_name()
            .primary_title(problem.what.as_str())
            .element(snippet)
            .element(Level::HELP.with_name("fix").message(problem.fix.as_str()));
        Renderer::plain().render(&[group])
    }

    /// The line as it may be shown, and where `at` lies in that.
    fn mask(&self, start: usize, line: &str, problem: &Problem) -> (String, Extent) {
        let at = &problem.at;
        let verdicts = self.exposure.over(
            &(start..start + line.len()),
            problem.names_key.then_some(at),
        );
        let mut shown = String::new();
        let mut marked: Option<Extent> = None;
        // Where the open mask starts. Punctuation does not close it: it may be part of the secret.
        let mut mask = None;
        for (index, c) in line.char_indices() {
            let verdict = verdicts.get(index).copied().unwrap_or(Verdict::Secret);
            // Or the caret would be under the value of an earlier key.
            if at.start == start + index && verdict == Verdict::Unknown && !shown.ends_with(MASK) {
                mask = None;
            }
            let mut from = shown.len();
            match verdict {
                Verdict::Public => {
                    mask = None;
                    shown.push(c);
                }
                Verdict::Unknown if " \t-:,[]{}".contains(c) => shown.push(c),
                Verdict::Unknown if c == '#' && mask.is_none() => break,
                Verdict::Unknown | Verdict::Secret => {
                    from = *mask.get_or_insert(from);
                    shown.truncate(from);
                    shown.push_str(MASK);
                }
            }
            if at.start == start + index || at.contains(&(start + index)) {
                let first = marked.map_or(from, |marked| marked.start.min(from));
                marked = Some(first..shown.len());
            }
        }
        shown.truncate(shown.trim_end().len());
        let end = shown.len();
        let marked = marked.map_or(end..end, |at| at.start.min(end)..at.end.min(end));
        (shown, marked)
    }
}

/// The line that holds `offset`, and where it starts. The end of the text is on its last line.
fn line_at(text: &str, offset: usize) -> (usize, &str) {
    let text = text.trim_end_matches('\n');
    let (before, after) = text.split_at(text.floor_char_boundary(offset));
    let start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let end = before.len() + after.find('\n').unwrap_or(after.len());
    (start, text.get(start..end).unwrap_or_default())
}

/// The part of a line around `offset`, and where it starts.
fn near(start: usize, line: &str, offset: usize) -> (usize, &str) {
    let column = offset.saturating_sub(start).min(line.len());
    let from = line.floor_char_boundary(column.saturating_sub(REACH));
    let to = line.floor_char_boundary(column + REACH);
    (start + from, line.get(from..to).unwrap_or_default())
}

/// Counted from 1.
pub fn line_number(text: &str, offset: usize) -> usize {
    let (before, _) = text.split_at(text.floor_char_boundary(offset));
    before.matches('\n').count() + 1
}
