//! What a worker asks of the place where its events are kept.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::Verdict;
use crate::receiver::{Inbox, StoreError};
use crate::record::Change;
#[cfg(doc)]
use crate::record::History;
use crate::run::handling::Handling;
use crate::{Provider, RawEvent, SetupError};

/// An [`Inbox`] that workers can take events from. Implement it, and
/// [`WorkerBuilder::new`](crate::inbox::WorkerBuilder::new) gives you the rest.
///
/// Its `put` adds each new event's [change](RawEvent::change) to that record's [`History`] in the
/// same commit. `limbo-verify-store` has a suite to test it with.
#[async_trait]
pub trait Queue: Inbox + Clone {
    /// Why a worker cannot start.
    type Error: From<SetupError>;

    /// Connects one worker.
    async fn consumer(&self, worker: Subscription) -> Result<Box<dyn Consumer>, Self::Error>;
}

/// What a worker is for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Subscription {
    /// The [name](crate::Provider::NAME) of the provider whose events it takes.
    pub provider: &'static str,
    /// Reads the change in a body, for an event that was stored without one.
    pub change_in: fn(Bytes) -> Option<Change>,
    /// Whether its handler runs through [`Transactional::finish_in_tx`].
    pub is_transactional: bool,
}

impl Subscription {
    /// For the events of provider `P`.
    pub fn new<P: Provider>(is_transactional: bool) -> Self {
        Self {
            provider: P::NAME,
            change_in: super::change_in::<P>,
            is_transactional,
        }
    }
}

/// One worker's side of a [`Queue`]. It is called on the thread of [`spawn`](crate::backend::spawn).
///
/// A worker has one lease, on all the events that it holds and on their records. While that lasts,
/// and until it is [reaped](Exchange::reap), no other worker is given any event of theirs.
#[async_trait]
pub trait Consumer: Send {
    /// Does all that `exchange` says in one durable step, which must be safe to repeat. It gives up
    /// by itself on a database that is silent.
    async fn exchange(&mut self, exchange: &Exchange) -> Result<Reply, StoreError>;

    /// Changes when there may be new events. Workers also poll, so it may miss some.
    fn arrivals(&self) -> watch::Receiver<()>;
}

/// A worker's call on its queue: record the endings, replace the lease, and then take more.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// Attempts that have ended.
    pub endings: Vec<Ending>,
    /// All that the lease is now to cover, each with whether its handler has begun. The lease ends
    /// only when there are neither these nor endings, so that a repeat does not find it `lost`.
    pub held: Vec<(Ticket, bool)>,
    /// How long the lease is to last.
    pub lease: Duration,
    /// If not, nothing needs writing unless there are events to take.
    pub must_write: bool,
    /// Ends the leases that have run out, and notes a [`Crash`] on each of their events.
    pub reap: bool,
    /// The most events to take: those that are due, oldest first, and replays last. None may be in
    /// any lease, or of a record in any lease, this worker's included.
    pub wanted: usize,
    /// Replays are taken only to bring the number up to this.
    pub wanted_with_replays: usize,
    /// The most bytes of bodies to take, though one event may always be taken.
    pub bytes: usize,
}

/// The answer to an [`Exchange`].
#[derive(Debug, Default)]
pub struct Reply {
    /// The events added to the lease, in the order to run them in. Taking spends no attempt.
    pub taken: Vec<Taken>,
    /// The numbers of endings that are not written yet. They stay in the lease, and are given again.
    pub unrecorded: HashSet<u64>,
    /// The worker had events or endings, but no lease: that had been reaped.
    pub lost: bool,
    /// Some lease has run out.
    pub can_reap: bool,
    /// Another exchange may find events at once, although this one took too few.
    pub more: bool,
}

impl Reply {
    /// The size of the bodies taken.
    pub fn bytes(&self) -> usize {
        self.taken.iter().map(|taken| taken.event.body.len()).sum()
    }
}

/// Names an event as it was when a worker took it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// The event's number.
    pub number: u64,
    /// Changes with every write to the event.
    pub version: u64,
    /// How often it has been replayed.
    pub replay: u32,
    /// The same for all events of one record, and seldom for any others.
    pub record_lock: Option<u64>,
    /// Changes when that record gains an event.
    pub record_version: u64,
}

/// An event that a worker has been given.
#[derive(Debug)]
pub struct Taken {
    /// What its ending is recorded under.
    pub ticket: Ticket,
    /// The event.
    pub event: RawEvent,
    /// The attempts that it has spent.
    pub attempts: u32,
    /// What it has had to do with a dead worker.
    pub crash: Crash,
    /// How long its id is kept.
    pub retention: Duration,
    /// The name of its record, and the [bytes](History::to_bytes) of that record's history now.
    pub record: Option<(String, Vec<u8>)>,
    /// What a [`Store`](crate::receiver::Store) of the same name says of it, unless it is a replay.
    pub elsewhere: crate::receiver::Claim,
}

/// What an event has had to do with a worker whose lease ran out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Crash {
    /// Nothing.
    #[default]
    None = 0,
    /// It was in the lease, but not marked as begun. A reap sets this only in place of `None`.
    Held = 1,
    /// It was marked as begun, and that attempt is yet to be counted.
    Begun = 2,
    /// Its last attempt has been counted as one that died.
    Counted = 3,
}

/// What becomes of an event after an attempt.
///
/// It is written only if the ticket's `version` still holds, except that [`Next::Done`] needs only
/// the same `replay`: success counts even when the lease was lost.
#[derive(Clone, Debug)]
pub struct Ending {
    /// The event.
    pub ticket: Ticket,
    /// Its next state.
    pub next: Next,
    /// The attempts that it has now spent.
    pub attempts: u32,
    /// Replaces the event's.
    pub crash: Crash,
    /// Replaces the event's last error, if there is one.
    pub error: Option<String>,
}

/// An event's state after an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Finished.
    Done,
    /// Due again after this long.
    Retry(Duration),
    /// Parked.
    Parked,
    /// It was done by a worker that had lost its lease, whose handler may therefore have written a
    /// status over a newer one. If the ticket's `record_version` no longer holds, and the event is
    /// done with the same `replay` and has its body, it is due again now. Nothing else changes.
    Recheck,
}

/// A [`Queue`] that can finish an event in the same commit as its handler's writes.
#[async_trait]
pub trait Transactional: Queue {
    /// What a handler writes through.
    type Connection: Send + 'static;

    /// Runs `handler` in a transaction. On [`Verdict::Done`] it marks the event done there and
    /// commits, unless the ticket's `version` no longer holds. On anything else it rolls back.
    async fn finish_in_tx(
        &self,
        event: &RawEvent,
        ticket: Ticket,
        handling: &Arc<Handling>,
        handler: InTx<Self::Connection>,
    ) -> Attempted;
}

/// A handler with its event, ready for a transaction.
pub type InTx<C> = Box<dyn for<'c> FnOnce(&'c mut C) -> BoxFuture<'c, Attempted> + Send>;

/// How an attempt ended.
#[derive(Debug)]
pub enum Attempted {
    /// The handler returned `Ok`.
    Verdict(Verdict),
    /// It returned `Err`, or its commit failed.
    Failed(String),
    /// It succeeded, and its transaction has finished the event.
    Committed,
    /// It was cut off, or its lease was lost, and it left nothing to record.
    Interrupted,
}
