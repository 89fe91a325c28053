//! `butler schema`.

use super::failure::Failure;
use super::output;

pub fn run() -> Result<(), Failure> {
    output::json(&butler_spec::schema())
}
