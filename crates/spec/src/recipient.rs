//! An age public key.
#![expect(
    deprecated,
    reason = "classic keys are what `age-keygen` makes unless it is told otherwise"
)]

use std::str::FromStr;

use age::{pq, x25519};

pub enum Recipient {
    Classic(x25519::Recipient),
    PostQuantum(Box<pq::Recipient>),
}

impl FromStr for Recipient {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let post_quantum = |_| text.parse().map(|it| Self::PostQuantum(Box::new(it)));
        text.parse().map(Self::Classic).or_else(post_quantum)
    }
}

impl Recipient {
    pub const MIXED: &str = "mixes post-quantum keys with classic ones, which age does not allow";

    pub fn as_age(&self) -> &dyn age::Recipient {
        match self {
            Self::Classic(key) => key,
            Self::PostQuantum(key) => key.as_ref(),
        }
    }

    pub fn is_post_quantum(key: &str) -> bool {
        matches!(key.parse(), Ok(Self::PostQuantum(_)))
    }

    pub fn are_mixed(keys: &[String]) -> bool {
        let post_quantum = keys.iter().filter(|it| Self::is_post_quantum(it)).count();
        (1..keys.len()).contains(&post_quantum)
    }
}
