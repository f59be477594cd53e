use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use limbo_verify::Secret;
use tokio::sync::Semaphore;
use tokio::task::unconstrained;
use url::Url;
use uuid::Uuid;

use super::clock::after;
use super::transport::{self, Transport};
use super::{Attempt, Challenge, DeliveryReport, HangUp, TestClock, schedule};
use crate::{Error, Sample, Vendor};

/// Delivers samples to a receiver as vendor `P` would. Clones share connections and the bound on
/// concurrency.
///
/// It follows no redirect, and reaches a loopback URL directly whatever proxy the environment
/// names.
///
/// ```no_run
/// use limbo_verify::{Labyrinthe, Secret};
/// use limbo_verify_sender::{Sample, Sender};
///
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// let url = "http://127.0.0.1:3000/webhooks/labyrinthe";
/// let sender = Sender::<Labyrinthe>::new(url, Secret::new("example")?)?.speed(1_000);
/// for attempt in sender.deliver(&Sample::new("balance.low")).await.attempts {
///     println!("{:?} after a wait of {:?}", attempt.status(), attempt.waited);
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Sender<P> {
    targets: Vec<Url>,
    secret: Secret,
    speed: u32,
    clock: Option<TestClock>,
    deadline: Duration,
    until_acknowledged: bool,
    seed: u64,
    in_flight: Arc<Semaphore>,
    /// Counts deliveries, to spread them over the targets and give each its own jitter.
    turns: Arc<AtomicUsize>,
    transport: Arc<Transport>,
    provider: PhantomData<P>,
}

impl<P: Vendor> Sender<P> {
    /// A sender to an `http` or `https` URL, with the vendor's deadline and real waits.
    pub fn new(url: &str, secret: Secret) -> Result<Self, Error> {
        Ok(Self {
            targets: vec![transport::parse_url(url)?],
            secret,
            speed: 1,
            clock: None,
            deadline: P::DEADLINE,
            until_acknowledged: false,
            seed: fastrand::u64(..),
            in_flight: Arc::new(Semaphore::new(16)),
            turns: Arc::default(),
            transport: Arc::default(),
            provider: PhantomData,
        })
    }

    /// Adds a URL. Deliveries take the URLs in turn, and a retry goes to the next one.
    pub fn replica(mut self, url: &str) -> Result<Self, Error> {
        self.targets.push(transport::parse_url(url)?);
        Ok(self)
    }

    /// Signs with another secret.
    #[must_use]
    pub fn secret(mut self, secret: Secret) -> Self {
        self.secret = secret;
        self
    }

    /// Divides the waits between attempts, `Retry-After` included, by `factor`, or by 1 if that is
    /// 0. The deadline and the time that attempts carry stay real.
    #[must_use]
    pub fn speed(mut self, factor: u32) -> Self {
        self.speed = factor.max(1);
        self
    }

    /// Stamps attempts from `clock`, and skips it over each wait. The receiver must use it too.
    #[must_use]
    pub fn clock(mut self, clock: TestClock) -> Self {
        self.clock = Some(clock);
        self
    }

    /// Replaces the vendor's time to answer. It is always real time.
    #[must_use]
    pub fn deadline(mut self, limit: Duration) -> Self {
        self.deadline = limit;
        self
    }

    /// Never gives up: where the vendor's schedule ends, it starts again.
    #[must_use]
    pub fn until_acknowledged(mut self) -> Self {
        self.until_acknowledged = true;
        self
    }

    /// The most attempts in flight at once: 16 by default, and at least 1. A delivery that waits
    /// to retry does not count, and neither does a [`race`](Self::race).
    #[must_use]
    pub fn concurrency(mut self, limit: usize) -> Self {
        self.in_flight = Arc::new(Semaphore::new(limit.clamp(1, Semaphore::MAX_PERMITS)));
        self
    }

    /// Makes shuffling and jitter the same in every run.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Makes one attempt.
    pub async fn send(&self, sample: &Sample<P>) -> Attempt {
        self.queued(sample, self.next_turn()).await
    }

    /// Makes attempts on the vendor's schedule, until one gets a 2xx or the vendor would give up.
    pub async fn deliver(&self, sample: &Sample<P>) -> DeliveryReport {
        self.deliver_with(sample, |_| {}).await
    }

    /// As [`deliver`](Self::deliver), and calls `each` as every attempt ends.
    pub async fn deliver_with(
        &self,
        sample: &Sample<P>,
        mut each: impl FnMut(&Attempt),
    ) -> DeliveryReport {
        let turn = self.next_turn();
        let mut rng = Rng::with_seed(self.seed.wrapping_add(turn as u64)).fork();
        let (mut attempts, mut waited) = (Vec::with_capacity(1), Duration::ZERO);
        loop {
            let mut retry = attempts.len();
            let mut attempt = self.queued(sample, turn + retry).await;
            attempt.waited = waited;
            each(&attempt);
            if self.until_acknowledged {
                retry %= P::RETRY_WAITS.len().max(1);
            }
            let wait = schedule::wait::<P>(retry, &attempt, &mut rng);
            attempts.push(attempt);
            let Some(wait) = wait else {
                let id = sample.id().to_owned();
                return DeliveryReport { id, attempts };
            };
            self.pause(wait).await;
            waited = wait;
        }
    }

    /// Delivers each sample, starting them in order, and returns the results in that order.
    pub async fn deliver_all(
        &self,
        samples: impl IntoIterator<Item = Sample<P>>,
    ) -> Vec<DeliveryReport> {
        let samples: Vec<_> = samples.into_iter().collect();
        join_all(samples.iter().map(|sample| self.deliver(sample))).await
    }

    /// Shuffles the samples, then does as [`deliver_all`](Self::deliver_all). The results are in
    /// the shuffled order.
    pub async fn deliver_shuffled(
        &self,
        samples: impl IntoIterator<Item = Sample<P>>,
    ) -> Vec<DeliveryReport> {
        let mut samples: Vec<_> = samples.into_iter().collect();
        Rng::with_seed(self.seed).shuffle(&mut samples);
        self.deliver_all(samples).await
    }

    /// Makes `copies` attempts, each after the last has ended, whatever the answers.
    pub async fn duplicate(&self, sample: &Sample<P>, copies: usize) -> Vec<Attempt> {
        let mut attempts = Vec::new();
        for _ in 0..copies {
            attempts.push(self.send(sample).await);
        }
        attempts
    }

    /// Makes `copies` attempts at once.
    pub async fn race(&self, sample: &Sample<P>, copies: usize) -> Vec<Attempt> {
        join_all((0..copies).map(|_| self.attempt(sample, self.next_turn(), None))).await
    }

    /// Makes one attempt and leaves `after` it has connected, unless the answer comes first. The
    /// URL must be `http`.
    pub async fn hang_up(&self, sample: &Sample<P>, after: Duration, how: HangUp) -> Attempt {
        let turn = self.next_turn();
        self.attempt(sample, turn, Some((how, after))).await
    }

    /// Sends a challenge with a new value, if the vendor sends challenges. Only LimAI does.
    pub async fn challenge(&self) -> Option<Challenge> {
        let value = Uuid::new_v4().simple().to_string();
        let attempt = self.send(&Sample::challenge(&value)?).await;
        Some(Challenge { value, attempt })
    }

    fn next_turn(&self) -> usize {
        self.turns.fetch_add(1, Ordering::Relaxed)
    }

    async fn queued(&self, sample: &Sample<P>, turn: usize) -> Attempt {
        // If tokio made this yield before it had joined the queue, a later sample could overtake.
        let _permit = unconstrained(self.in_flight.acquire()).await;
        self.attempt(sample, turn, None).await
    }

    async fn attempt(
        &self,
        sample: &Sample<P>,
        turn: usize,
        hang_up: Option<(HangUp, Duration)>,
    ) -> Attempt {
        let target = turn % self.targets.len();
        let url = &self.targets[target];
        let exchange = |signed| async move {
            match hang_up {
                Some((how, after)) => how.post(url, signed, after, self.deadline).await,
                None => self.transport.post(url, signed, self.deadline).await,
            }
        };
        let attempt = transport::attempt(sample, &self.secret, self.clock.as_ref(), exchange).await;
        Attempt { target, ..attempt }
    }

    async fn pause(&self, wait: Duration) {
        let end = self.clock.as_ref().map(|clock| after(clock.now(), wait));
        tokio::time::sleep(wait / self.speed).await;
        if let Some((clock, end)) = self.clock.as_ref().zip(end) {
            clock.skip_to(end).await;
        }
    }
}

impl<P: Vendor> fmt::Debug for Sender<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The rest of a URL may hold a password or a token.
        let origin = |url: &Url| url.origin().ascii_serialization();
        let origins: Vec<_> = self.targets.iter().map(origin).collect();
        f.debug_struct("Sender")
            .field("provider", &P::NAME)
            .field("targets", &origins)
            .field("speed", &self.speed)
            .field("seed", &self.seed)
            .finish_non_exhaustive()
    }
}
