//! Reads a text file of the user's, however their editor saved it.

use std::path::Path;

use super::file_error;
use butler_ports::{PortError, Result};
use butler_spec::text::{self, NotText};

pub fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(file_error("read", path))?;
    Ok(text::decode(&bytes).map_err(refusal(path))?.into_owned())
}

/// For a file whose remarks may be in any encoding.
pub fn read_lossy(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(file_error("read", path))?;
    let (text, _) = text::decode_lossy(&bytes).map_err(refusal(path))?;
    Ok(text.into_owned())
}

fn refusal(path: &Path) -> impl FnOnce(NotText) -> PortError {
    move |why| PortError::refused(format!("{} {why}", path.display()), NotText::FIX)
}
