//! The sandbox's own timestamps, as lines of its log. They tell how long the infrastructure took,
//! whichever client drove it.

pub fn note(moment: &str, subject: &str) {
    tracing::debug!(moment, subject);
}
