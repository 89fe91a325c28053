//! The one way from butler to the world, and so the place where it crashes and where calls fail.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::world::World;
use butler_ports::{PortError, Result};

/// How late an unanswered request can land. The spec's `timeouts.settle` is set to this.
pub const LATEST_LANDING: Duration = Duration::from_secs(3);

/// A defect built in on purpose, to show that the simulation would catch it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    SkipsIntent,
    BootstrapsElsewhere,
    AdoptsByName,
    /// It never sees which releases a live config has, which takes the gate's rules for a downgrade
    /// and for a snapshot out.
    IgnoresReleases,
    /// butler is not shown what Flux has applied.
    IgnoresPruning,
    /// Every node seems to have every image.
    SkipsPulls,
}

/// What goes wrong for one butler process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trouble {
    /// The number of the crash point at which it dies.
    pub crash_at: Option<usize>,
    /// The share of calls that fail, lose their reply or land late.
    pub fault_rate: f64,
    pub flaw: Option<Flaw>,
}

/// One butler process's connection to the world.
pub struct Wire {
    world: Arc<Mutex<World>>,
    /// The world's time when the process started, and tokio's.
    origin: (Duration, Instant),
    pub trouble: Trouble,
    passed: Mutex<Vec<(&'static str, &'static str)>>,
    crash: Notify,
}

impl Wire {
    pub fn new(world: &Arc<Mutex<World>>, trouble: Trouble) -> Arc<Self> {
        Arc::new(Self {
            origin: (world.lock().now, Instant::now()),
            world: Arc::clone(world),
            trouble,
            passed: Mutex::default(),
            crash: Notify::new(),
        })
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock();
        world.advance_to(self.origin.0 + self.origin.1.elapsed());
        world
    }

    /// The crash points reached so far: a moment, and the call that it is a moment of.
    pub fn passed(&self) -> Vec<(&'static str, &'static str)> {
        self.passed.lock().clone()
    }

    pub fn is_dead(&self) -> bool {
        (self.trouble.crash_at).is_some_and(|point| self.passed.lock().len() > point)
    }

    pub async fn death(&self) {
        self.crash.notified().await;
    }

    /// A crash point. Fails if the process dies here, or is dead already.
    pub fn survive(&self, moment: &'static str, call: &'static str) -> Result<()> {
        if !self.is_dead() {
            self.passed.lock().push((moment, call));
        }
        if self.is_dead() {
            self.crash.notify_one();
            return Err(PortError::refused("killed", ""));
        }
        Ok(())
    }

    /// A call that only looks.
    pub async fn look<T>(&self, look: impl FnOnce(&mut World) -> Result<T>) -> Result<T> {
        // Now and then a look takes a while, which shuffles the steps that run side by side.
        if self.roll(0.1) {
            self.delay().await;
        }
        if self.roll(self.trouble.fault_rate / 4.0) {
            return Err(PortError::Unanswered("timed out".into()));
        }
        let mut world = self.world();
        world.looks += 1;
        look(&mut world)
    }

    /// A request that changes something. The process can die before sending it, with it on the
    /// way, or after it has landed.
    pub async fn change<T>(
        &self,
        call: &'static str,
        change: impl Fn(&mut World) -> Result<T> + Send + Sync + 'static,
    ) -> Result<T> {
        let land = move |world: &mut World| {
            let outcome = change(world)?;
            world.changes += 1;
            world.stir();
            Ok(outcome)
        };
        self.delay().await;
        self.survive("before", call)?;
        self.world().judge_call(call);
        let fault = (self.roll(self.trouble.fault_rate)).then(|| self.world().rng.u8(..3));
        let in_flight = self.survive("during", call);
        if in_flight.is_err() || fault == Some(0) {
            let mut world = self.world();
            // The rest of that time is for its effect to show.
            let lateness = LATEST_LANDING.mul_f64(world.rng.f64() * 0.9);
            world.after(lateness, move |world| drop(land(world)));
            return in_flight.and(Err(PortError::Unanswered("timed out".into())));
        }
        if fault == Some(1) {
            return Err(PortError::Unavailable("busy".into()));
        }
        let outcome = land(&mut self.world());
        self.survive("after", call)?;
        match fault {
            Some(_) => Err(PortError::Unanswered("connection reset".into())),
            None => outcome,
        }
    }

    /// An atomic write to the local disk.
    pub fn write(&self, call: &'static str, write: impl FnOnce(&mut World)) -> Result<()> {
        self.survive("before", call)?;
        write(&mut self.world());
        self.survive("after", call)
    }

    pub async fn delay(&self) {
        let millis = self.world().rng.u64(1..20);
        sleep(Duration::from_millis(millis)).await;
    }

    fn roll(&self, chance: f64) -> bool {
        chance > 0.0 && self.world.lock().rng.f64() < chance
    }
}
