//! Where a machine was found, and what else only finding it could tell.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Mac;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Written", into = "Written")]
pub struct NodeAddresses {
    /// Where its Talos API answers.
    pub address: Ipv4Addr,
    /// Its hardware UUID, unless that is its claim's.
    pub uuid: Option<Uuid>,
    /// Its address on a network that only the cluster's machines share, if there is one.
    pub private: Option<Ipv4Addr>,
    /// For a borrowed machine, the card that tells it from others with the same UUID.
    pub mac: Option<Mac>,
    /// Where it was met in maintenance mode, if only its config gives it `address`.
    pub maintenance: Option<Ipv4Addr>,
    /// The subnet in which DHCP gave it `address`, if the file names none.
    pub subnet: Option<Ipv4Net>,
    /// The card that has `address`, if butler gives the machine several.
    pub card: Option<Mac>,
}

impl NodeAddresses {
    pub fn internal_address(&self) -> Ipv4Addr {
        self.private.unwrap_or(self.address)
    }
}

impl From<Ipv4Addr> for NodeAddresses {
    fn from(address: Ipv4Addr) -> Self {
        Self {
            address,
            uuid: None,
            private: None,
            mac: None,
            maintenance: None,
            subnet: None,
            card: None,
        }
    }
}

/// The journal has the address alone when there is no more to say.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Written {
    Plain(Ipv4Addr),
    Full {
        address: Ipv4Addr,
        uuid: Option<Uuid>,
        private: Option<Ipv4Addr>,
        #[serde(skip_serializing_if = "Option::is_none")]
        mac: Option<Mac>,
        #[serde(skip_serializing_if = "Option::is_none")]
        maintenance: Option<Ipv4Addr>,
        #[serde(skip_serializing_if = "Option::is_none")]
        subnet: Option<Ipv4Net>,
        #[serde(skip_serializing_if = "Option::is_none")]
        card: Option<Mac>,
    },
}

impl From<Written> for NodeAddresses {
    fn from(written: Written) -> Self {
        match written {
            Written::Plain(address) => address.into(),
            Written::Full {
                address,
                uuid,
                private,
                mac,
                maintenance,
                subnet,
                card,
            } => Self {
                address,
                uuid,
                private,
                mac,
                maintenance,
                subnet,
                card,
            },
        }
    }
}

impl From<NodeAddresses> for Written {
    fn from(it: NodeAddresses) -> Self {
        if it == it.address.into() {
            return Self::Plain(it.address);
        }
        Self::Full {
            address: it.address,
            uuid: it.uuid,
            private: it.private,
            mac: it.mac,
            maintenance: it.maintenance,
            subnet: it.subnet,
            card: it.card,
        }
    }
}
