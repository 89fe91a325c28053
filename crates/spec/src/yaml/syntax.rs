//! Says why text is not YAML, in terms of what its author can change.

use granit_parser::{ErrorKind, ScanError};

use crate::limits;
use crate::problem::{Extent, Problem};

/// Spaces to the eye, and ordinary characters to YAML.
const FALSE_SPACES: [char; 4] = ['\u{a0}', '\u{2007}', '\u{202f}', '\u{3000}'];

pub fn too_deep(at: &Extent) -> Problem {
    let what = format!("lists and maps are nested more than {} deep", limits::DEPTH);
    Problem::new(at, what, "nest less deeply")
}

pub fn explain(text: &str, error: &ScanError) -> Problem {
    let offset = error.marker().byte_offset().unwrap_or_default();
    let at = offset..offset;
    if let Some(problem) = pasting_accident(text, offset) {
        return problem;
    }
    let fix = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return too_deep(&at),
        // The parser's own message would quote the character, which may start a credential.
        ErrorKind::UnexpectedCharacter { .. } => {
            let what = "invalid YAML: a value cannot start with this character";
            return Problem::new(&at, what, "put the value in single quotes");
        }
        ErrorKind::UnknownAnchor => {
            "define the `&anchor` above its `*alias`, or quote a value that starts with `*`"
        }
        ErrorKind::UnknownQuotedScalarEscape | ErrorKind::InvalidQuotedScalarHexEscape => {
            "use single quotes, inside which `\\` is an ordinary character"
        }
        ErrorKind::UnclosedQuotedScalar | ErrorKind::InvalidQuotedScalarIndent => "close the quote",
        ErrorKind::UnclosedFlowCollection { .. }
        | ErrorKind::MismatchedFlowCollectionEnd { .. }
        | ErrorKind::InvalidColonPlacement
        | ErrorKind::ExpectedFlowMappingSeparator
        | ErrorKind::ExpectedFlowSequenceSeparator => {
            "close each `{` and `[`, and put a comma between items"
        }
        _ => {
            "check that this line and the one above are indented like their neighbours, \
             with `: ` after the key, and quote a value that contains `: `"
        }
    };
    Problem::new(&at, format!("invalid YAML: {}", error.info()), fix)
}

/// Looks for a cause that is hard to see, up to the line where the parser gave up.
fn pasting_accident(text: &str, offset: usize) -> Option<Problem> {
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let at = start..start;
        start += line.len();
        let content = line.trim_start_matches([' ', '\t']);
        let is_last = start > offset;
        if line.starts_with("```") {
            let what = "this line is a Markdown code fence, not YAML";
            return Some(Problem::new(
                &at,
                what,
                "remove it, and the fence that closes it",
            ));
        } else if !content.starts_with('#') && has_false_space(content) {
            return Some(false_space(&at));
        } else if is_last && line.trim_start_matches(' ').starts_with('\t') {
            let what = "this line is indented with a tab, whose width butler cannot tell";
            return Some(Problem::new(&at, what, "indent with spaces"));
        } else if is_last {
            break;
        }
    }
    None
}

/// Whether one stands where YAML needs a real space: in the margin, or after `-` or `:`.
pub fn has_false_space(text: &str) -> bool {
    let mut starts = text.split(':').chain(text.strip_prefix('-'));
    starts.any(|rest| rest.starts_with(FALSE_SPACES))
}

pub fn false_space(at: &Extent) -> Problem {
    let what = "this line has a no-break or wide space, as text copied from a web page often does";
    Problem::new(
        at,
        what,
        "type its spaces again, or quote a value that really contains one",
    )
}
