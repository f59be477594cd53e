use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::record::{Current, Records};
use crate::{Event, Provider};

/// One run of a handler, as the event that it is given and every clone of that event know it.
#[derive(Debug, Default)]
pub struct Handling {
    pub(crate) retention: Duration,
    /// Only a worker has these.
    pub(crate) attempt: Option<u32>,
    pub(crate) replay: u32,
    pub(crate) current: Option<Current>,
    pub(crate) notes: Mutex<Notes>,
}

#[derive(Debug, Default)]
pub(crate) struct Notes {
    transactions: Vec<Arc<str>>,
    waiting_since: Option<Instant>,
    waited: Duration,
    excused: bool,
}

impl Handling {
    /// The run that `event` belongs to, if it came from a receiver or a worker.
    pub fn of<P: Provider>(event: &Event<P>) -> Option<&Arc<Self>> {
        event.handling.as_ref()
    }

    /// How long the event's id is kept.
    pub fn retention(&self) -> Duration {
        self.retention
    }

    /// Notes the run's transaction in `store`. `false` means that it has one there already.
    pub fn begin_transaction(&self, store: &Arc<str>) -> bool {
        let mut notes = self.notes();
        let is_first = !notes.transactions.contains(store);
        notes.transactions.extend(is_first.then(|| store.clone()));
        is_first
    }

    /// Forgets a transaction that was rolled back, so that the handler may try again.
    pub fn undo_transaction(&self, store: &str) {
        self.notes().transactions.retain(|other| **other != *store);
    }

    /// Awaits a connection or a commit. A worker does not count the time against the handler's limit.
    pub async fn wait_for<T>(&self, connection: impl Future<Output = T>) -> T {
        struct Waiting<'a>(&'a Handling);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                let mut notes = self.0.notes();
                let waited = notes.waiting_since.take().map(|since| since.elapsed());
                notes.waited += waited.unwrap_or_default();
            }
        }
        self.notes().waiting_since = self.attempt.map(|_| Instant::now());
        let _waiting = Waiting(self);
        connection.await
    }

    /// Says that if this run fails, the fault is the store's. A worker then spends no attempt.
    pub fn excuse(&self) {
        self.notes().excused = true;
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.notes().waiting_since.is_some()
    }

    pub(crate) fn is_excused(&self) -> bool {
        self.notes().excused
    }

    /// The time spent waiting since this was last asked, if any.
    pub(crate) fn take_time_waited(&self) -> Option<Duration> {
        let (mut notes, now) = (self.notes(), Instant::now());
        let waited = std::mem::take(&mut notes.waited);
        match &mut notes.waiting_since {
            Some(since) => Some(waited + (now - std::mem::replace(since, now))),
            None => Some(waited).filter(|waited| !waited.is_zero()),
        }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<P: Provider> Event<P> {
    /// Which attempt an inbox worker is making, counted from 1. Elsewhere it is 1.
    pub fn attempt(&self) -> u32 {
        Handling::of(self).and_then(|run| run.attempt).unwrap_or(1)
    }

    /// 0, unless the event had finished and is being run again on purpose: then 1 for its first
    /// replay, 2 for its second, and so on.
    pub fn replay(&self) -> u32 {
        Handling::of(self).map_or(0, |run| run.replay)
    }

    /// The status of the event's record, from all of that record's events in the inbox.
    ///
    /// `None` for an event that has no record, and outside an inbox worker.
    pub fn current(&self) -> Option<Current<P::Status>>
    where
        P: Records,
    {
        Some(Handling::of(self)?.current.clone()?.typed::<P>())
    }
}
