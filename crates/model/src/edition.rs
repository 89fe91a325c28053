//! A generation of butler's own settings in machine configs.

use serde::{Deserialize, Serialize};

/// What an edition renders never changes once it is released. A better default is a new edition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Edition(u8);

impl Edition {
    /// Of butler 0.1.0, which recorded none.
    pub const FIRST: Self = Self(1);
    /// Narrows a node's addresses, and selects the boot disk among several.
    pub const SECOND: Self = Self(2);
    /// Yields to the subnets and links of patches, takes a mirror's API path as it is, and lets
    /// control planes serve load balancers where there is no worker.
    pub const THIRD: Self = Self(3);
    pub const NEWEST: Self = Self::THIRD;

    pub fn newest_first() -> impl Iterator<Item = Self> {
        (Self::FIRST.0..=Self::NEWEST.0).rev().map(Self)
    }

    pub fn is_first(&self) -> bool {
        *self == Self::FIRST
    }
}

impl Default for Edition {
    fn default() -> Self {
        Self::FIRST
    }
}
