//! `butler schema`.

use crate::terminal::failure::Failure;
use crate::terminal::output;

pub fn run() -> Result<(), Failure> {
    output::json(&butler_spec::schema())
}
