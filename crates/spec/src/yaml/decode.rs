//! From the bytes that editors save to text with plain line ends.

use granit_parser::{Event, Parser, ScalarStyle};

use crate::limits;
use crate::problem::Problem;
use crate::text::{self, NotText};

/// The text, and whether it has U+FFFD in place of bytes that could not be decoded. Those do no
/// harm in a comment.
pub fn decode(bytes: &[u8]) -> Result<(String, bool), Problem> {
    if bytes.len() > limits::FILE_BYTES {
        let what = format!("the file is larger than {} MiB", limits::FILE_BYTES >> 20);
        return Err(Problem::new(
            &(0..0),
            what,
            "check that it is the right file",
        ));
    }
    let (text, damaged) = text::decode_lossy(bytes)
        .map_err(|why| Problem::new(&(0..0), format!("the file {why}"), NotText::FIX))?;
    // Some editors add a second mark, and DOS tools end a file with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\x1a');
    Ok((text.replace("\r\n", "\n").replace('\r', "\n"), damaged))
}

/// Replaces indenting tabs, which YAML forbids, where that can mean only one thing: no line starts
/// with a space, so a tab's width does not matter, and no block of text could own a tab.
pub fn expand_tabs(text: &str) -> Option<String> {
    let lines = || text.split_inclusive('\n');
    let significant =
        || lines().filter(|line| !matches!(line.trim().chars().next(), None | Some('#')));
    if !significant().any(|line| line.starts_with('\t'))
        || significant().any(|line| line.starts_with(' '))
    {
        return None;
    }
    let mut expanded = String::with_capacity(text.len());
    for line in lines() {
        let rest = line.trim_start_matches('\t');
        expanded.push_str(&"  ".repeat(line.len() - rest.len()));
        match rest.strip_prefix("-\t") {
            Some(item) => expanded.extend(["- ", item]),
            None => expanded.push_str(rest),
        }
    }
    let unambiguous = Parser::new_from_str(&expanded).all(|event| {
        !matches!(
            event,
            Err(_)
                | Ok((
                    Event::Scalar(_, ScalarStyle::Literal | ScalarStyle::Folded, ..),
                    _
                ))
        )
    });
    unambiguous.then_some(expanded)
}
