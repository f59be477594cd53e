//! A worker's loop, which takes events, keeps their lease and records their endings.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::select;
use tokio::time::{sleep, sleep_until, timeout};

use super::attempt::Work;
use super::builder::Settings;
use super::queue::{Consumer, Exchange, Reply};
use super::slots::Slots;
use crate::Provider;
use crate::run::background;
use crate::run::drain::Drain;
use crate::run::group::Group;

/// The most that one exchange takes, so that a slow link to the database delays no renewal.
const TAKE_EVENTS: usize = 2048;
const TAKE_BYTES: usize = 1 << 20;
/// After an exchange that moved more events than this, the next waits a moment to gather more.
const BUSY: usize = 8;
const GATHER: Duration = Duration::from_millis(5);
/// The longest pause after the queue has failed, or has left an ending unrecorded.
const PAUSE: Duration = Duration::from_secs(1);
/// How long a draining worker tries to record its last endings.
const FINAL_WRITES: Duration = Duration::from_secs(5);

/// A running worker. It goes on if this handle is dropped, until its runtime is shut down.
#[derive(Clone, Debug)]
pub struct Worker(Arc<Drain>);

impl Worker {
    pub(super) fn start<P: Provider>(
        consumer: Box<dyn Consumer>,
        settings: Settings,
        work: Work,
        group: Option<&Group>,
    ) -> Self {
        let drain = Arc::new(Drain::new(settings.drain_timeout + 2 * FINAL_WRITES));
        group.inspect(|group| group.join(&drain));
        // The loop is on another thread, and learns from this task's drop that the runtime is gone.
        let stop = drain.stop.clone();
        let guard = stop.clone().drop_guard();
        tokio::spawn(stop.cancelled_owned().map(|()| drop(guard)));

        let now = Instant::now();
        let worker = Loop {
            consumer,
            slots: Slots::new(settings, work, Arc::clone(&drain)),
            poll_at: now,
            renew_at: None,
            not_before: now,
            has_backlog: false,
            reap_after: Some(now),
            can_reap: false,
        };
        let under_way = drain.enter();
        background::spawn(worker.run::<P>().map(|()| drop(under_way)));
        Self(drain)
    }

    /// Stops taking events, and waits until those being handled are recorded.
    ///
    /// Handlers that outlast the [`drain_timeout`](super::WorkerBuilder::drain_timeout) are
    /// cancelled. Their events go back to the inbox with no attempt spent.
    pub async fn drain(&self) {
        self.0.close_and_wait().await;
    }
}

struct Loop {
    consumer: Box<dyn Consumer>,
    slots: Arc<Slots>,
    poll_at: Instant,
    /// None while the queue knows of nothing that we hold.
    renew_at: Option<Instant>,
    not_before: Instant,
    /// The last take got all that it asked for, so the next has nothing to wait for.
    has_backlog: bool,
    /// An outage ends everyone's lease. So after one, others get time to renew theirs before we
    /// reap. None while the outage lasts.
    reap_after: Option<Instant>,
    can_reap: bool,
}

impl Loop {
    async fn run<P: Provider>(mut self) {
        let slots = Arc::clone(&self.slots);
        let give_up = async {
            slots.drain.stop.cancelled().await;
            slots.tasks.close();
            let _ = timeout(slots.settings.drain_timeout, slots.tasks.wait()).await;
            slots.cancel.cancel();
            sleep(FINAL_WRITES).await;
        };
        let serve = async {
            while (AssertUnwindSafe(self.serve::<P>()).catch_unwind().await).is_err() {
                tracing::error!(provider = P::NAME, "the worker panicked, and starts again");
                slots.drain.set_unanswered(true);
                sleep(PAUSE).await;
            }
        };
        select(pin!(serve), pin!(give_up)).await;
        if !slots.state().holding.is_empty() {
            tracing::error!(
                provider = P::NAME,
                "the worker stopped with events unrecorded; they will be tried again"
            );
        }
    }

    async fn serve<P: Provider>(&mut self) {
        let (slots, mut arrivals) = (Arc::clone(&self.slots), self.consumer.arrivals());
        let (stop, mut was_told) = (&slots.drain.stop, false);
        loop {
            let (now, is_stopping) = (Instant::now(), stop.is_cancelled());
            if arrivals.has_changed().unwrap_or(false) {
                arrivals.mark_unchanged();
                (self.poll_at, was_told) = (now, true);
            }
            match self.next_exchange(now, is_stopping) {
                Some(moment) if moment <= now => {
                    self.exchange::<P>(is_stopping).await;
                    // A queue may announce only the first of several arrivals.
                    if std::mem::take(&mut was_told) {
                        self.poll_at = self.poll_at.min(Instant::now() + GATHER);
                    }
                }
                None if is_stopping && self.renew_at.is_none() => return,
                moment => tokio::select! {
                    () = sleep_until(moment.unwrap_or(now).into()), if moment.is_some() => {}
                    () = slots.changed.notified() => {}
                    () = stop.cancelled(), if !is_stopping => {}
                    Ok(()) = arrivals.changed(), if self.poll_at > now => arrivals.mark_changed(),
                },
            }
        }
    }

    /// When there is next something to write or to take.
    fn next_exchange(&self, now: Instant, is_stopping: bool) -> Option<Instant> {
        let mut state = self.slots.state();
        let give_back_at = state.holding.give_back_at();
        let give_back_at = give_back_at.map(|at| if is_stopping { now } else { at });
        let is_done = is_stopping && state.holding.is_empty();
        let renew_at = self.renew_at.map(|at| if is_done { now } else { at });
        let has_room = !is_stopping && state.holding.wanted(now).0 > 0;
        let poll_at = has_room.then_some(self.poll_at);
        if has_room && self.has_backlog {
            return Some(now);
        }
        let moments = [state.write_at, renew_at, give_back_at, poll_at];
        Some(moments.into_iter().flatten().min()?.max(self.not_before))
    }

    async fn exchange<P: Provider>(&mut self, is_stopping: bool) {
        let (slots, began) = (Arc::clone(&self.slots), Instant::now());
        let lease = slots.settings.lease;
        let exchange = self.prepare(began, is_stopping);
        let announcing = std::mem::take(&mut slots.state().announcing);

        slots.drain.set_unanswered(true);
        let call = AssertUnwindSafe(self.consumer.exchange(&exchange)).catch_unwind();
        match call.await {
            Ok(Ok(reply)) => {
                slots.drain.set_unanswered(false);
                if !reply.lost {
                    announcing.into_iter().for_each(|slot| _ = slot.send(()));
                }
                self.accept(exchange, reply, began);
                return slots.fill::<P>();
            }
            Ok(Err(error)) => {
                let (provider, error) = (P::NAME, format!("{error:#}"));
                tracing::warn!(provider, error, "the worker cannot use its inbox");
            }
            Err(_) => tracing::error!(provider = P::NAME, "the worker panicked, and starts again"),
        }
        // The call may have taken events that we never heard of. The next write gives them back.
        let mut state = slots.state();
        state.holding.endings.extend(exchange.endings);
        state.write_at = Some(began);
        self.not_before = Instant::now() + PAUSE.min(lease / 4);
        (self.reap_after, self.has_backlog) = (None, false);
    }

    fn prepare(&mut self, now: Instant, is_stopping: bool) -> Exchange {
        let mut state = self.slots.state();
        let overdue = |at| is_stopping || at <= now;
        let gives_back = state.holding.give_back_at().is_some_and(overdue);
        if gives_back {
            state.holding.give_back();
            self.poll_at = now;
        }
        // What a slow take brought cannot start before a renewal, which another take would outlast.
        let must_renew = state.lease_end <= now && state.holding.startable() > 0;
        let (wanted, with_replays) = match is_stopping || must_renew {
            true => (0, 0),
            false => state.holding.wanted(now),
        };
        let reap = self.can_reap && self.reap_after.is_some_and(|at| at <= now);
        let must_write = state.write_at.take().is_some() || gives_back || reap || is_stopping;
        Exchange {
            endings: std::mem::take(&mut state.holding.endings),
            held: state.holding.tickets(),
            lease: self.slots.settings.lease,
            must_write: must_write || self.renew_at.is_some_and(|at| at <= now),
            reap,
            wanted: wanted.min(TAKE_EVENTS),
            wanted_with_replays: with_replays.min(TAKE_EVENTS),
            bytes: TAKE_BYTES,
        }
    }

    fn accept(&mut self, exchange: Exchange, reply: Reply, began: Instant) {
        let (settings, now) = (&self.slots.settings, Instant::now());
        let (lease, taken) = (settings.lease, reply.taken.len());
        let is_full =
            taken > 0 && (taken >= exchange.wanted_with_replays || reply.bytes() > TAKE_BYTES / 2);
        if exchange.wanted > 0 {
            self.has_backlog = is_full;
        }
        let is_busy = taken + exchange.endings.len() > BUSY;
        self.not_before = if is_busy { now + GATHER } else { now };

        if self.reap_after.is_none() || now - began > PAUSE.max(lease / 4) {
            self.reap_after = Some(now + lease / 2);
        }
        self.can_reap = reply.can_reap;
        let reaps = reply.can_reap && self.reap_after.is_some_and(|at| at <= now);
        if is_full || reply.more || reaps || exchange.reap {
            self.poll_at = now;
        } else if taken > 0 {
            self.poll_at = now + GATHER;
        } else if exchange.wanted > 0 {
            self.poll_at = now + settings.poll_interval;
        }

        let mut state = self.slots.state();
        if exchange.must_write || taken > 0 {
            let holds = taken + exchange.held.len() + exchange.endings.len() > 0;
            self.renew_at = holds.then(|| began + lease / 4);
            state.lease_end = began + lease;
        }
        if reply.lost {
            state.holding.lose(&exchange.endings);
            state.write_at = Some(now);
        }
        for ending in exchange.endings {
            match reply.unrecorded.contains(&ending.ticket.number) {
                true => state.holding.endings.push(ending),
                false => state.holding.recorded(ending),
            }
        }
        if !state.holding.endings.is_empty() {
            let pause = if reply.unrecorded.is_empty() {
                Duration::ZERO
            } else {
                PAUSE
            };
            state.write_at.get_or_insert(now + pause.min(lease / 4));
        }
        for taken in reply.taken {
            match taken.without_running(settings) {
                Some(ending) => {
                    state.holding.endings.push(ending);
                    state.write_at = Some(now);
                }
                None => state.holding.add(taken, now),
            }
        }
    }
}
