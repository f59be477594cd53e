//! The tasks that run a worker's handlers on the user's runtime, each one event at a time.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::attempt::Work;
use super::builder::Settings;
use super::holding::Holding;
use super::queue::{Attempted, Crash, Ending, Taken};
use crate::Provider;
use crate::run::background::spawn_on;
use crate::run::drain::Drain;

/// How soon the queue hears of what can wait: that a handler has begun, or that a transaction has
/// finished its event.
const SOON: Duration = Duration::from_millis(25);

/// What the slots share with the worker's loop.
pub(super) struct Slots {
    pub(super) settings: Settings,
    pub(super) drain: Arc<Drain>,
    pub(super) tasks: TaskTracker,
    /// Cancels the handlers.
    pub(super) cancel: CancellationToken,
    /// Tells the loop that [`State::write_at`] has moved.
    pub(super) changed: Notify,
    work: Work,
    runtime: Handle,
    /// Suspects run one at a time. Otherwise an event that kills its worker would be retried beside
    /// those that died with it, until they were all parked.
    suspect: Arc<Semaphore>,
    state: Mutex<State>,
}

pub(super) struct State {
    pub(super) holding: Holding,
    /// When the queue must be told of a change.
    pub(super) write_at: Option<Instant>,
    /// No event starts after this, since it may by then be another worker's.
    pub(super) lease_end: Instant,
    /// Slots that wait for the queue to know that their event has begun.
    pub(super) announcing: Vec<oneshot::Sender<()>>,
    slots: usize,
}

impl Slots {
    pub(super) fn new(settings: Settings, work: Work, drain: Arc<Drain>) -> Arc<Self> {
        Arc::new(Self {
            settings,
            drain,
            tasks: TaskTracker::new(),
            cancel: CancellationToken::new(),
            changed: Notify::new(),
            work,
            runtime: Handle::current(),
            suspect: Arc::new(Semaphore::new(1)),
            state: Mutex::new(State {
                holding: Holding::new(settings.concurrency),
                write_at: None,
                lease_end: Instant::now(),
                announcing: Vec::new(),
                slots: 0,
            }),
        })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Opens a slot for each event that can start, up to the worker's concurrency.
    pub(super) fn fill<P: Provider>(self: &Arc<Self>) {
        let mut state = self.state();
        let count = (self.settings.concurrency - state.slots).min(state.holding.startable());
        state.slots += count;
        drop(state);
        for _ in 0..count {
            let slot = Slot {
                slots: Arc::clone(self),
                event: None,
                turn: None,
                is_open: true,
            };
            let task = self
                .cancel
                .clone()
                .run_until_cancelled_owned(slot.run::<P>());
            spawn_on(&self.runtime, self.tasks.track_future(task));
        }
    }

    fn write_by(&self, state: &mut State, moment: Instant) {
        if state.write_at.is_none_or(|at| moment < at) {
            state.write_at = Some(moment);
            self.changed.notify_one();
        }
    }
}

struct Slot {
    slots: Arc<Slots>,
    event: Option<Taken>,
    /// Held by a suspect until its ending is noted.
    turn: Option<OwnedSemaphorePermit>,
    is_open: bool,
}

impl Slot {
    async fn run<P: Provider>(mut self) {
        while self.take_next() {
            let ending = self.attempt::<P>().await;
            self.end(ending);
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Closes the slot if there is nothing to start, under the lock that [`Slots::fill`] counts by.
    fn take_next(&mut self) -> bool {
        let (mut state, now) = (self.slots.state(), Instant::now());
        if now < state.lease_end && !self.slots.drain.is_closed() {
            self.event = state.holding.start_next();
        }
        self.is_open = self.event.is_some();
        match self.is_open {
            true => self.slots.write_by(&mut state, now + SOON),
            false => state.slots -= 1,
        }
        self.is_open
    }

    async fn attempt<P: Provider>(&mut self) -> Option<Ending> {
        let (slots, taken) = (&self.slots, self.event.as_mut()?);
        let settings = &slots.settings;
        let (ticket, was_near_a_crash) = (taken.ticket, taken.crash != Crash::None);
        if taken.is_suspect(settings) {
            self.turn = Arc::clone(&slots.suspect).try_acquire_owned().ok();
            if self.turn.is_none() {
                return Some(taken.postponed(None, settings));
            }
        } else if taken.is_at_risk(settings) {
            slots.state().holding.set_begun(ticket, false);
            self.turn = Arc::clone(&slots.suspect).acquire_owned().await.ok();
        }
        // It may cause the next crash before it could be reported.
        if was_near_a_crash {
            let (announce, announced) = oneshot::channel();
            {
                let mut state = slots.state();
                state.holding.set_begun(ticket, true);
                state.announcing.push(announce);
                slots.write_by(&mut state, Instant::now());
            }
            announced.await.ok()?;
        }
        let set_waiting = |is_waiting: bool| {
            if !was_near_a_crash {
                let mut state = slots.state();
                state.holding.set_begun(ticket, !is_waiting);
                slots.write_by(&mut state, Instant::now() + SOON);
            }
        };
        let attempted = taken.run::<P>(&slots.work, settings, set_waiting).await;
        taken.end(attempted, settings)
    }

    fn end(&mut self, ending: Option<Ending>) {
        if let Some(taken) = self.event.take() {
            let (mut state, now) = (self.slots.state(), Instant::now());
            let can_wait = ending.is_none() && state.holding.startable() > 0;
            state.holding.end(taken.ticket, ending, now);
            let moment = if can_wait { now + SOON } else { now };
            self.slots.write_by(&mut state, moment);
        }
        self.turn = None;
    }
}

/// Only a slot that was cancelled is still open here.
impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(taken) = &self.event {
            self.end(taken.end(Attempted::Interrupted, &self.slots.settings));
        }
        if self.is_open {
            self.slots.state().slots -= 1;
        }
    }
}
