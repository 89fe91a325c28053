//! How slow the machines are.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use butler_spec::Delays;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Pace {
    pub create: Duration,
    pub boot: Duration,
    pub install: Duration,
    /// By how many percent a machine's delays may be shorter or longer.
    pub jitter: u8,
    pub seed: u32,
}

impl Pace {
    /// An ISO and a disk image are of about one size: each holds Talos once for BIOS and once for UEFI.
    pub fn download(self) -> Duration {
        self.create / 4
    }

    /// Of a disk image. An install writes the same files, after it has pulled and unpacked them.
    pub fn copy(self) -> Duration {
        self.install / 10
    }

    /// Of one container image. An install begins with such a pull.
    pub fn pull(self) -> Duration {
        self.install / 5
    }

    /// The delays of one machine, which follow from the seed and its name alone.
    pub fn of(self, machine: &str) -> Self {
        let [a, b, c, ..]: [u8; 32] = Sha256::digest(format!("{} {machine}", self.seed)).into();
        let vary = |delay: Duration, draw: u8| {
            let swing = f64::from(draw) / 127.5 - 1.0;
            delay.mul_f64((1.0 + swing * f64::from(self.jitter) / 100.0).max(0.0))
        };
        Self {
            create: vary(self.create, a),
            boot: vary(self.boot, b),
            install: vary(self.install, c),
            jitter: 0,
            ..self
        }
    }
}

impl From<Delays> for Pace {
    fn from(delays: Delays) -> Self {
        Self {
            create: delays.create.0,
            boot: delays.boot.0,
            install: delays.install.0,
            jitter: delays.jitter,
            seed: delays.seed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn boots(jitter: u8, seed: u32) -> Vec<u128> {
        let pace = Pace {
            boot: Duration::from_secs(10),
            jitter,
            seed,
            ..Pace::default()
        };
        Vec::from_iter((0..200).map(|n| pace.of(&format!("node-{n}")).boot.as_millis()))
    }

    #[test]
    fn jitter_fills_its_range_and_follows_the_seed() {
        assert_eq!(boots(0, 1), [10_000; 200]);
        let varied = boots(20, 1);
        let (least, most) = (varied.iter().min().unwrap(), varied.iter().max().unwrap());
        assert!((8_000..8_200).contains(least) && (11_800..=12_000).contains(most));
        assert_eq!(varied, boots(20, 1));
        assert_ne!(varied, boots(20, 2));
    }
}
