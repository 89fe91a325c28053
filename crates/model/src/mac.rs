//! The address of a network card.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Displayed in lower case with colons, as Talos and Tinkerbell write it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Mac(pub [u8; 6]);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("is not a MAC address")]
pub struct NotAMac;

impl FromStr for Mac {
    type Err = NotAMac;

    /// Reads six groups, which `arp` prints without leading zeros, or one, two or three full ones,
    /// as switches and labels have them.
    fn from_str(text: &str) -> Result<Self, NotAMac> {
        let separator = text.chars().find(|c| ":-. ".contains(*c));
        let groups: Vec<_> = text.split(|c| Some(c) == separator).collect();
        let digits: String = match groups.len() {
            6 if !groups.contains(&"") => groups.iter().map(|it| format!("{it:0>2}")).collect(),
            count @ 1..=3 if groups.iter().all(|it| it.len() == 12 / count) => groups.concat(),
            _ => return Err(NotAMac),
        };
        // The decoder would also take a `0x` in front.
        let octets = hex::decode_to_array(&digits)
            .ok()
            .filter(|_| digits.len() == 12);
        octets.map(Self).ok_or(NotAMac)
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.map(|octet| format!("{octet:02x}")).join(":"))
    }
}

impl TryFrom<String> for Mac {
    type Error = NotAMac;

    fn try_from(text: String) -> Result<Self, NotAMac> {
        text.parse()
    }
}

impl From<Mac> for String {
    fn from(mac: Mac) -> Self {
        mac.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_common_spelling_is_the_same_address() {
        let spellings = "00:1b:21:0a:bc:de|00-1B-21-0A-BC-DE|001b.210a.bcde|001B210ABCDE|\
                         001b21-0abcde|001b-210a-bcde|0:1b:21:a:bc:de|00 1b 21 0a bc de";
        for text in spellings.split('|') {
            assert_eq!(text.parse(), Ok(Mac([0, 0x1b, 0x21, 0x0a, 0xbc, 0xde])));
        }
    }

    #[test]
    fn what_a_spreadsheet_or_a_slip_leaves_of_one_is_refused() {
        let wrecks = "|1122334455|1.12233E+11|00:1b:21:0a:bc|00:1b:21::bc:de|00:1b-21:0a:bc:de|\
                      00:1b:21:0a:bc:dg|000:1b:21:a:bc:de|00:1b:21:0a:bc:de:f0|é0:1b:21:0a:bc:d";
        for text in wrecks.split('|') {
            assert_eq!(text.parse::<Mac>(), Err(NotAMac), "{text}");
        }
    }
}
