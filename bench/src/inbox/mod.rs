//! The inbox and its rivals, each behind one interface, and the ways to time them.
//!
//! Callers are tasks in this process, with no HTTP between. A clock stops when the database shows
//! every event as finished, and the result is checked after that.

pub mod against_rivals;
mod bare;
pub mod campaign;
pub mod history;
mod ours;
pub mod records;
pub mod work;
pub mod workers;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use limbo_verify::receiver::async_trait;
use tokio::task::JoinSet;

use self::campaign::{Campaign, Delivery};
pub use self::ours::{NAME, Ours, is_finished};
use self::work::{Tally, Work};
use crate::databases::{CALLERS, Database};
use crate::rounds::per_second;

pub const HANDLERS: usize = 16;
pub const POOL: u32 = 20;
/// How long anything may take before the benchmark fails.
const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Receiver,
    Worker,
    Both,
}

/// One handle on a queue, with a pool of its own.
#[async_trait]
pub trait Service: Send + Sync {
    async fn start(&self, role: Role);

    /// Verifies and stores it, and returns once that is durable.
    async fn deliver(&self, delivery: &Delivery);

    /// Stores many at once, if there is a way. This is never timed.
    async fn deliver_in_bulk(&self, _: &[Delivery]) -> bool {
        false
    }

    /// Whether the database shows as finished all that was stored since this was opened.
    async fn is_finished(&self, database: &Database) -> bool;

    async fn stop(&self);
}

/// Has `callers` tasks share the campaign's deliveries, each sending one at a time.
pub async fn deliver(service: &Arc<dyn Service>, campaign: &Campaign, callers: usize) {
    let next = Arc::new(AtomicUsize::new(0));
    let caller = |_| {
        let (all, next, service) = (campaign.deliveries.clone(), next.clone(), service.clone());
        async move {
            while let Some(delivery) = all.get(next.fetch_add(1, Relaxed)) {
                service.deliver(delivery).await;
            }
        }
    };
    JoinSet::from_iter((0..callers).map(caller))
        .join_all()
        .await;
}

/// Stores a campaign as fast as can be, for a row that times something else.
pub async fn fill(service: &Arc<dyn Service>, campaign: &Campaign) {
    if !service.deliver_in_bulk(&campaign.deliveries).await {
        deliver(service, campaign, 8 * CALLERS).await;
    }
}

/// Asks every `pause`, until it is so.
pub async fn until(pause: Duration, is_so: impl AsyncFn() -> bool) {
    let began = Instant::now();
    while !is_so().await {
        assert!(
            began.elapsed() < PATIENCE,
            "the events were not finished in {PATIENCE:?}"
        );
        tokio::time::sleep(pause).await;
    }
}

/// The database is asked only once the handlers have run, so that asking slows nothing.
pub async fn finished(service: &dyn Service, database: &Database, tally: &Tally) {
    let handled = tokio::time::timeout(PATIENCE, tally.all_handled());
    handled.await.expect("not every event reached its handler");
    until(Duration::from_millis(1), async || {
        service.is_finished(database).await
    })
    .await;
}

/// One measurement of one side.
pub struct Trial<'a> {
    pub database: &'a Database,
    pub side: Side,
    pub work: Work,
    pub campaign: Campaign,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Ours,
    /// Our statements alone.
    Bare,
    #[cfg(feature = "peers")]
    Rival(crate::rivals::Tuning),
}

impl<'a> Trial<'a> {
    pub async fn new(database: &'a Database, side: Side, work: Work, campaign: Campaign) -> Self {
        database.run(work::TABLE).await;
        Self {
            database,
            side,
            work,
            campaign,
        }
    }

    async fn open(&self, tally: &Tally) -> Arc<dyn Service> {
        let (database, work, tally) = (self.database, self.work, tally.clone());
        match self.side {
            Side::Ours | Side::Bare => Arc::new(Ours::open(&database.url, work, tally).await),
            #[cfg(feature = "peers")]
            Side::Rival(tuning) => crate::rivals::open(database, tuning, work, tally).await,
        }
    }

    async fn end(&self, service: &dyn Service, tally: &Tally) {
        service.stop().await;
        tally.check();
        self.work.check(self.database, &self.campaign).await;
    }

    /// Events a second, from the first delivery to the last event's end.
    pub async fn accept_and_drain(self) -> f64 {
        self.accept_and_drain_in(std::slice::from_ref(&self.campaign))
            .await
    }

    /// The same, where each part of the campaign is delivered once the one before is handled.
    async fn accept_and_drain_in(&self, parts: &[Campaign]) -> f64 {
        let tally = Tally::of(self.campaign.len());
        let service = self.open(&tally).await;
        service.start(Role::Both).await;
        let began = Instant::now();
        let mut delivered = 0;
        for part in parts {
            tokio::time::timeout(PATIENCE, tally.reaches(delivered))
                .await
                .unwrap();
            deliver(&service, part, CALLERS).await;
            delivered += part.len();
        }
        finished(&*service, self.database, &tally).await;
        let rate = per_second(self.campaign.len(), began);
        self.end(&*service, &tally).await;
        rate
    }

    /// Events a second, from the start of a worker that finds them all waiting.
    pub async fn drain(self) -> f64 {
        let tally = Tally::of(self.campaign.len());
        let worker = self.open(&tally).await;
        self.store_backlog().await;
        let began = Instant::now();
        worker.start(Role::Worker).await;
        finished(&*worker, self.database, &tally).await;
        let rate = per_second(self.campaign.len(), began);
        self.end(&*worker, &tally).await;
        rate
    }

    async fn store_backlog(&self) {
        let receiver = self.open(&Tally::of(0)).await;
        receiver.start(Role::Receiver).await;
        fill(&receiver, &self.campaign).await;
        receiver.stop().await;
        self.database.settle().await;
    }

    /// The median milliseconds from a delivery to its handler, on another handle that is idle.
    pub async fn latency(self) -> f64 {
        let tally = Tally::of(self.campaign.len());
        let (receiver, worker) = (self.open(&tally).await, self.open(&tally).await);
        receiver.start(Role::Receiver).await;
        worker.start(Role::Worker).await;
        let mut times = Vec::new();
        for (place, delivery) in self.campaign.deliveries.iter().enumerate() {
            // Spread evenly over 100 ms, so that deliveries meet a poll at every phase.
            let pause = 20 + place * 100 / self.campaign.len();
            tokio::time::sleep(Duration::from_millis(pause as u64)).await;
            let handled = tokio::time::timeout(PATIENCE, tally.next_handled());
            let began = Instant::now();
            let (handled, ()) = tokio::join!(handled, receiver.deliver(delivery));
            times.push(crate::rounds::milliseconds(handled.unwrap() - began));
        }
        finished(&*worker, self.database, &tally).await;
        receiver.stop().await;
        self.end(&*worker, &tally).await;
        crate::rounds::median(times)
    }
}
