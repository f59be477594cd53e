//! A worker outlives whatever its queue does.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use limbo_verify::RawEvent;
use limbo_verify::backend::{Consumer, Exchange, Group, Queue, Reply, Subscription};
use limbo_verify::inbox::WorkerBuilder;
use limbo_verify::receiver::{Inbox, Put, StoreError, async_trait};
use limbo_verify_store::{Error, SqlInbox};
use tokio::sync::watch;
use tracing::instrument::WithSubscriber;

use super::ids;
use super::service::Runs;
use crate::db::Db;
use crate::events::{put, settled};

on!(sql: a_panic_is_logged_and_costs_no_event_an_attempt, a_lost_reply_spends_no_attempt);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mishap {
    PanicAtStart,
    PanicBeforeCall,
    /// The next two strike only when events were taken.
    PanicAfterCall,
    LostReply,
    Stall,
}

/// A queue, or its consumer, that has its mishap for as long as there are any `left`.
#[derive(Clone)]
pub(super) struct Faulty<T> {
    inner: T,
    mishap: Mishap,
    pub(super) left: Arc<AtomicUsize>,
}

impl<T> Faulty<T> {
    pub(super) fn new(inner: T, mishap: Mishap, times: usize) -> Self {
        let left = Arc::new(times.into());
        Self {
            inner,
            mishap,
            left,
        }
    }

    fn has(&self, mishap: Mishap) -> bool {
        let one_less = |left: usize| left.checked_sub(1);
        self.mishap == mishap && self.left.fetch_update(SeqCst, SeqCst, one_less).is_ok()
    }
}

#[async_trait]
impl Inbox for Faulty<SqlInbox> {
    fn group(&self) -> Option<&Group> {
        self.inner.group()
    }

    async fn put(&self, event: &RawEvent, retention: Duration) -> Result<Put, StoreError> {
        self.inner.put(event, retention).await
    }
}

#[async_trait]
impl Queue for Faulty<SqlInbox> {
    type Error = Error;

    async fn consumer(&self, worker: Subscription) -> Result<Box<dyn Consumer>, Error> {
        Ok(Box::new(Faulty {
            inner: self.inner.consumer(worker).await?,
            mishap: self.mishap,
            left: self.left.clone(),
        }))
    }
}

#[async_trait]
impl Consumer for Faulty<Box<dyn Consumer>> {
    async fn exchange(&mut self, exchange: &Exchange) -> Result<Reply, StoreError> {
        assert!(!self.has(Mishap::PanicBeforeCall));
        while self.has(Mishap::Stall) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let reply = self.inner.exchange(exchange).await?;
        if !reply.taken.is_empty() {
            assert!(!self.has(Mishap::PanicAfterCall));
            if self.has(Mishap::LostReply) {
                return Err("the reply was lost".into());
            }
        }
        Ok(reply)
    }

    fn arrivals(&self) -> watch::Receiver<()> {
        assert!(!self.has(Mishap::PanicAtStart));
        self.inner.arrivals()
    }
}

/// Has 20 events handled once each through a mishap, and gives the worker's log.
async fn work_through(db: &Db, mishap: Mishap) -> String {
    let (inbox, runs) = (db.inbox().await, Runs::default());
    let ids = ids(&format!("{mishap:?}"), 20);
    for id in &ids {
        put(&inbox, id).await;
    }
    let log = db.dir.path().join("log");
    let logger = tracing_subscriber::fmt().with_writer(std::fs::File::create(&log).unwrap());
    let queue = Faulty::new(inbox.clone(), mishap, 1);
    let worker = WorkerBuilder::new(queue.clone()).state(runs.clone());
    let worker = worker.max_attempts(1).handle(Runs::handle);
    let worker = worker.with_subscriber(logger.finish()).await.unwrap();
    settled(&inbox).await;
    worker.drain().await;

    assert_eq!(queue.left.load(SeqCst), 0);
    assert_eq!(runs.begun(), ids);
    assert_eq!(db.count("limbo_verify_inbox WHERE attempts <> 1").await, 0);
    std::fs::read_to_string(log).unwrap()
}

async fn a_panic_is_logged_and_costs_no_event_an_attempt(db: Db) {
    use Mishap::{PanicAfterCall, PanicAtStart, PanicBeforeCall};
    for mishap in [PanicBeforeCall, PanicAfterCall, PanicAtStart] {
        let log = work_through(&db, mishap).await;
        let is_it = |line: &str| line.contains("ERROR") && line.contains("panicked");
        assert!(log.lines().any(is_it), "{mishap:?}: {log}");
    }
}

async fn a_lost_reply_spends_no_attempt(db: Db) {
    work_through(&db, Mishap::LostReply).await;
}
