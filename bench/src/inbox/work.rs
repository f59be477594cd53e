//! What handlers do, and the checks that they did it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use limbo_verify_store::sqlx;
use tokio::sync::{Notify, watch};

use super::campaign::Campaign;
use crate::databases::{Database, Pool, either};

pub const TABLE: &str = "
    CREATE TABLE IF NOT EXISTS messages (id text PRIMARY KEY, status text NOT NULL, events bigint NOT NULL)";

/// For a handler that is given the message's current status.
pub const UPSERT: &str = "
    INSERT INTO messages VALUES ($1, $2, 1) ON CONFLICT (id)
    DO UPDATE SET events = messages.events + 1, status = excluded.status";

/// For one that has only the event's own, which may be late.
pub const GUARDED_UPSERT: &str = "
    INSERT INTO messages VALUES ($1, $2, 1) ON CONFLICT (id)
    DO UPDATE SET events = messages.events + 1,
        status = CASE WHEN messages.status = 'delivered' OR excluded.status = 'submitted'
                      THEN messages.status ELSE excluded.status END";

/// The message whose handler never returns.
pub const STUCK: &str = "msg_stuck";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Nothing,
    /// Waits 5 ms, as for another service.
    Wait,
    /// One upsert: ours in the event's transaction, and a rival's in none.
    Upsert,
    /// The same, with ours through `once_in_tx`.
    UpsertOnce,
}

impl Work {
    pub fn upserts(self) -> bool {
        matches!(self, Self::Upsert | Self::UpsertOnce)
    }

    /// Every message must have had each of its events applied once, and be at its last status.
    pub async fn check(self, database: &Database, campaign: &Campaign) {
        if self.upserts() {
            let right = "SELECT count(*) FROM messages WHERE status = 'delivered' AND events = 3";
            assert_eq!(
                database.number(right).await,
                campaign.len() / 3,
                "the table is wrong"
            );
        }
    }
}

/// One statement, which commits by itself.
pub async fn guarded_upsert(pool: &Pool, message: &str, status: &str) -> sqlx::Result<()> {
    either!(pool, pool => _ = sqlx::query(GUARDED_UPSERT).bind(message).bind(status).execute(pool).await?);
    Ok(())
}

/// How often each of a campaign's events has been handled.
#[derive(Clone, Debug)]
pub struct Tally(Arc<Counts>);

#[derive(Debug)]
struct Counts {
    each: Vec<AtomicU8>,
    handled: AtomicUsize,
    all: Notify,
    last_at: watch::Sender<Instant>,
}

impl Tally {
    pub fn of(events: usize) -> Self {
        Self(Arc::new(Counts {
            each: (0..events).map(|_| AtomicU8::new(0)).collect(),
            handled: AtomicUsize::new(0),
            all: Notify::new(),
            last_at: watch::Sender::new(Instant::now()),
        }))
    }

    pub fn mark(&self, id: &str) {
        let (counts, place) = (&self.0, id.rsplit('_').next().unwrap());
        let is_first = counts.each[place.parse::<usize>().unwrap()].fetch_add(1, SeqCst) == 0;
        if is_first && counts.handled.fetch_add(1, SeqCst) + 1 == counts.each.len() {
            counts.all.notify_one();
        }
        if counts.last_at.receiver_count() > 0 {
            counts.last_at.send_replace(Instant::now());
        }
    }

    pub async fn all_handled(&self) {
        self.0.all.notified().await;
    }

    /// When the first event to be handled after this call was.
    pub fn next_handled(&self) -> impl Future<Output = Instant> + use<> {
        let mut last_at = self.0.last_at.subscribe();
        async move {
            last_at.changed().await.unwrap();
            *last_at.borrow()
        }
    }

    /// Waits until `events` have been handled.
    pub async fn reaches(&self, events: usize) {
        let mut last_at = self.0.last_at.subscribe();
        last_at
            .wait_for(|_| self.0.handled.load(SeqCst) >= events)
            .await
            .unwrap();
    }

    pub fn runs(&self) -> usize {
        self.0
            .each
            .iter()
            .map(|count| usize::from(count.load(SeqCst)))
            .sum()
    }

    pub fn check(&self) {
        let wrong = self.0.each.iter().filter(|count| count.load(SeqCst) != 1);
        assert_eq!(
            wrong.count(),
            0,
            "events that were not handled exactly once"
        );
    }
}
