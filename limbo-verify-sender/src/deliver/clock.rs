use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::SignedDuration;
use limbo_verify::{Clock, Timestamp};
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::sample::shift;

/// A clock that ticks in real time and skips forward over a sender's waits. Clones share it.
///
/// It never skips while an attempt is in flight, so a receiver on this clock finds every attempt
/// fresh, however great the speed.
///
/// ```
/// use limbo_verify::{Limbo, Secret, Verifier};
/// use limbo_verify_sender::{Sender, TestClock};
///
/// let (clock, secret) = (TestClock::new(), Secret::new("whsec_example")?);
/// let verifier = Verifier::<Limbo>::new(secret.clone()).clock(clock.clone().into());
/// let sender = Sender::<Limbo>::new("http://127.0.0.1:3000/", secret)?.speed(100_000).clock(clock);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct TestClock(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// A reading, and when it was true.
    origin: Mutex<(Timestamp, Instant)>,
    /// Read by each attempt in flight, and written by a skip.
    attempts: RwLock<()>,
}

impl TestClock {
    /// A clock that starts at the real time.
    pub fn new() -> Self {
        Self::starting_at(Timestamp::now())
    }

    /// A clock that starts at `time`.
    pub fn starting_at(time: Timestamp) -> Self {
        Self(Arc::new(Shared {
            origin: Mutex::new((time, Instant::now())),
            attempts: RwLock::new(()),
        }))
    }

    /// Reads the clock.
    pub fn now(&self) -> Timestamp {
        let (time, at) = *self.origin();
        after(time, at.elapsed())
    }

    /// Skips forward, once no attempt is in flight.
    pub async fn advance(&self, by: Duration) {
        self.skip_to(after(self.now(), by)).await;
    }

    pub(crate) async fn skip_to(&self, time: Timestamp) {
        if self.now() < time {
            let _no_attempts = self.0.attempts.write().await;
            let mut origin = self.origin();
            *origin = (
                time.max(after(origin.0, origin.1.elapsed())),
                Instant::now(),
            );
        }
    }

    /// Holds off skips.
    pub(crate) async fn hold(&self) -> RwLockReadGuard<'_, ()> {
        self.0.attempts.read().await
    }

    fn origin(&self) -> MutexGuard<'_, (Timestamp, Instant)> {
        self.0.origin.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Default for TestClock {
    fn default() -> Self {
        Self::new()
    }
}

impl From<TestClock> for Clock {
    fn from(clock: TestClock) -> Self {
        Self::from_fn(move || clock.now())
    }
}

pub(crate) fn after(time: Timestamp, wait: Duration) -> Timestamp {
    shift(time, wait.try_into().unwrap_or(SignedDuration::MAX))
}
