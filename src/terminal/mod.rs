//! All that reaches the user: data, progress, questions and failures.

pub mod consent;
pub mod failure;
pub mod output;
pub mod progress;
pub mod stream;
pub mod words;
