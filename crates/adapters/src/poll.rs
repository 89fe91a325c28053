//! Waiting for a change that a provider has accepted.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// A change that takes longer is left to run, and found again by observing what it changes.
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Poll {
    began: Instant,
    patience: Duration,
    shortest: Duration,
    /// A pause grows by this part of the time waited so far.
    divisor: u32,
    longest: Duration,
}

impl Poll {
    /// Notices the end within about a fiftieth of the time that it took.
    pub fn eager() -> Self {
        Self {
            began: Instant::now(),
            patience: TIMEOUT,
            shortest: Duration::from_millis(40),
            divisor: 60,
            longest: Duration::from_secs(1),
        }
    }

    /// For a provider that counts requests.
    pub fn thrifty() -> Self {
        Self {
            began: Instant::now(),
            patience: TIMEOUT,
            shortest: Duration::from_millis(100),
            divisor: 2,
            longest: Duration::from_secs(3),
        }
    }

    /// For a change whose end has to be seen.
    pub fn for_up_to(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Pauses before the next look, unless patience has run out.
    pub async fn again(&self) -> bool {
        let waited = self.began.elapsed();
        if waited < self.patience {
            sleep(self.longest.min(self.shortest + waited / self.divisor)).await;
        }
        waited < self.patience
    }
}
