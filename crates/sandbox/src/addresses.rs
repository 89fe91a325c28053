//! The loopback addresses of one sandbox.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

pub const PREFIX_LENGTH: u8 = 22;
pub const HYPERVISOR_PORT: u16 = 8006;

/// Blocks start here, leaving lower addresses to the system and to users' static addresses.
const FIRST_BLOCK: Ipv4Addr = Ipv4Addr::new(127, 16, 0, 0);
const BLOCK_SIZE: u32 = 1 << (32 - PREFIX_LENGTH);
const BLOCKS: u32 = 14_000;
const CLAIM_ATTEMPTS: u32 = 256;

/// A /22 that no other sandbox uses.
#[derive(Clone, Copy, Debug)]
pub struct Block(u32);

impl Block {
    pub const fn nth(n: u32) -> Self {
        Self(FIRST_BLOCK.to_bits() + n % BLOCKS * BLOCK_SIZE)
    }

    /// Claims a block by listening on its hypervisor's port, which only one process can do and
    /// which ends with that process. A folder gets the same block each time, if it is free.
    pub async fn claim(dir: &Path) -> io::Result<(Self, TcpListener)> {
        let [a, b, c, ..]: [u8; 32] = Sha256::digest(dir.as_os_str().as_bytes()).into();
        let first = u32::from_be_bytes([0, a, b, c]);
        for block in (first..first + CLAIM_ATTEMPTS).map(Self::nth) {
            match TcpListener::bind((block.hypervisor(), HYPERVISOR_PORT)).await {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                bound => return bound.map(|listener| (block, listener)),
            }
        }
        let cause = format!("port {HYPERVISOR_PORT} is taken on every loopback address");
        Err(io::Error::new(io::ErrorKind::AddrInUse, cause))
    }

    pub fn network(self) -> Ipv4Addr {
        self.0.into()
    }

    pub fn hypervisor(self) -> Ipv4Addr {
        (self.0 + 1).into()
    }

    pub fn git(self) -> Ipv4Addr {
        (self.0 + 2).into()
    }

    /// On the one port that the claim has shown to be free.
    pub fn factory(self) -> SocketAddrV4 {
        SocketAddrV4::new((self.0 + 3).into(), HYPERVISOR_PORT)
    }

    pub fn vips(self) -> Pool {
        self.pool(10..=99)
    }

    /// Where each cluster's real processes listen.
    pub fn control_planes(self) -> Pool {
        self.pool(100..=199)
    }

    /// What DHCP hands out.
    pub fn leases(self) -> Pool {
        self.pool(257..=1022)
    }

    fn pool(self, offsets: RangeInclusive<u32>) -> Pool {
        let range = self.0 + offsets.start()..=self.0 + offsets.end();
        Pool {
            next: *range.start(),
            range,
        }
    }
}

/// Hands out addresses in turn, so that a freed one rests as long as it can.
pub struct Pool {
    range: RangeInclusive<u32>,
    next: u32,
}

impl Pool {
    pub fn take(&mut self, in_use: impl Fn(Ipv4Addr) -> bool) -> Option<Ipv4Addr> {
        let address = (self.next..=*self.range.end())
            .chain(*self.range.start()..self.next)
            .map(Ipv4Addr::from)
            .find(|&address| !matches!(address.octets(), [.., 0 | 255]) && !in_use(address))?;
        self.next = address.to_bits() + 1;
        Some(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_claimed_block_is_not_claimed_again() {
        let dir = tempfile::tempdir().unwrap();
        let (first, _held) = Block::claim(dir.path()).await.unwrap();
        let (second, _) = Block::claim(dir.path()).await.unwrap();
        assert_ne!(first.network(), second.network());
    }

    #[test]
    fn the_last_block_leases_762_loopback_addresses() {
        let mut pool = Block::nth(BLOCKS - 1).leases();
        let mut taken = Vec::new();
        while let Some(address) = pool.take(|address| taken.contains(&address)) {
            taken.push(address);
        }
        assert_eq!(taken.len(), 762);
        assert!(taken.iter().all(Ipv4Addr::is_loopback));
        assert_eq!(pool.take(|address| address != taken[3]), Some(taken[3]));
    }
}
