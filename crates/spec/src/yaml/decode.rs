//! From the bytes that editors save to text with plain line ends.

use granit_parser::{Event, Parser, ScalarStyle};

use crate::limits;
use crate::problem::Problem;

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
    let (text, damaged) = match bytes {
        [0xff, 0xfe, ..] | [1..=127, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=127, ..] => utf16(bytes, u16::from_be_bytes),
        _ => (
            String::from_utf8_lossy(bytes).into_owned(),
            str::from_utf8(bytes).is_err(),
        ),
    };
    // DOS tools end a file with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\x1a');
    if text.contains('\0') {
        let what = "the file is not text in UTF-8 or UTF-16";
        return Err(Problem::new(&(0..0), what, "save it as UTF-8"));
    }
    Ok((text.replace("\r\n", "\n").replace('\r', "\n"), damaged))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> (String, bool) {
    let (pairs, rest) = bytes.as_chunks();
    let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
    let damaged = !rest.is_empty() || String::from_utf16(&units).is_err();
    let mut text = String::from_utf16_lossy(&units);
    text.extend(rest.iter().map(|_| char::REPLACEMENT_CHARACTER));
    (text, damaged)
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
