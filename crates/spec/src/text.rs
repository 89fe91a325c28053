//! From the bytes that editors save to text. Every text file of the user's comes through here.

use std::borrow::Cow;

/// Continues a sentence about the file, and repeats none of it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotText {
    #[error("has NUL bytes, as UTF-16 without a byte-order mark has")]
    Nul,
    #[error("is not valid UTF-8")]
    Malformed,
}

impl NotText {
    pub const FIX: &str = "save it as UTF-8";
}

/// UTF-8, or what a byte-order mark says.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    match decode_lossy(bytes)? {
        (text, false) => Ok(text),
        (_, true) => Err(NotText::Malformed),
    }
}

/// The text, and whether it has U+FFFD in place of bytes that could not be decoded.
pub fn decode_lossy(bytes: &[u8]) -> Result<(Cow<'_, str>, bool), NotText> {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    match text.contains('\0') {
        true => Err(NotText::Nul),
        false => Ok((text, is_damaged)),
    }
}
