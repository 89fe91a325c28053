//! Waiting for a change that a provider has accepted.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// A change that takes longer is left to run, and found again by observing what it changes.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Poll {
    began: Instant,
    shortest: Duration,
    /// A pause grows by this part of the time waited so far.
    divisor: u32,
    longest: Duration,
}

impl Poll {
    /// Notices the end within about a twentieth of the time that it took.
    pub fn eager() -> Self {
        Self {
            began: Instant::now(),
            shortest: Duration::from_millis(40),
            divisor: 25,
            longest: Duration::from_secs(1),
        }
    }

    /// For a provider that counts requests.
    pub fn thrifty() -> Self {
        Self {
            began: Instant::now(),
            shortest: Duration::from_millis(100),
            divisor: 2,
            longest: Duration::from_secs(3),
        }
    }

    /// Pauses before the next look, unless patience has run out.
    pub async fn again(&self) -> bool {
        let waited = self.began.elapsed();
        if waited < TIMEOUT {
            sleep(self.longest.min(self.shortest + waited / self.divisor)).await;
        }
        waited < TIMEOUT
    }
}
