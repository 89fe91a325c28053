//! What a machine that butler borrows, rather than creates, is known by.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Mac;

/// It stays the same when the inventory is reordered, or the machine renamed or relabelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub enum HostId {
    Mac(Mac),
    /// For a machine that is listed without a MAC.
    Address(Ipv4Addr),
}

impl FromStr for HostId {
    type Err = <Mac as FromStr>::Err;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (text.parse().map(Self::Address)).or_else(|_| text.parse().map(Self::Mac))
    }
}

impl fmt::Display for HostId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mac(mac) => mac.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}
