//! The sandbox's state, and the task that makes its attempts.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use limbo_verify::{Labyrinthe, LimAi, Limbo, Provider, Secret, Timestamp};
use tokio::sync::{Notify, watch};

use super::fault::Faults;
use super::queue::{Job, Queue, Slot};
use super::settings::{AttemptRecord, Settings};
use super::vendors::outgoing::Outgoing;
use super::vendors::{labyrinthe, limai, limbo};
use crate::deliver::clock::after;
use crate::deliver::transport::{self, Transport};
use crate::{Attempt, Error, Sample, TestClock, Vendor};

pub(super) struct State {
    pub(super) limbo: limbo::Account,
    pub(super) labyrinthe: labyrinthe::Account,
    pub(super) limai: limai::Project,
    pub(super) faults: Faults,
    pub(super) calls: u64,
    queue: Queue,
    rng: Rng,
}

pub(super) struct Engine {
    pub(super) settings: Settings,
    pub(super) clock: TestClock,
    state: Mutex<State>,
    transport: Transport,
    /// Tells the task that the queue has changed.
    work: Notify,
    /// Tells whoever waits that the task has got further, or has stopped.
    stopped: watch::Sender<bool>,
}

impl Engine {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            clock: TestClock::starting_at(settings.start_time.unwrap_or_else(Timestamp::now)),
            state: Mutex::new(State {
                limbo: limbo::Account::default(),
                labyrinthe: labyrinthe::Account::default(),
                limai: limai::Project::default(),
                faults: Faults::default(),
                calls: 0,
                queue: Queue::default(),
                rng: Rng::with_seed(settings.seed),
            }),
            settings,
            transport: Transport::default(),
            work: Notify::new(),
            stopped: watch::Sender::new(false),
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn register_labyrinthe(&self, url: &str, secret: Secret) -> Result<(), Error> {
        let url = self.settings.target(url)?;
        self.lock().labyrinthe.register(url, secret);
        Ok(())
    }

    pub(super) fn emit<P: Vendor>(&self, sample: Sample<P>) -> Result<usize, Error> {
        check_envelope(&sample)?;
        let mut state = self.lock();
        let now = self.clock.now();
        let stamp = self.stamps().map_or_else(Timestamp::now, |_| now);
        Ok(match P::NAME {
            Limbo::NAME => {
                let jobs = state.limbo.emit(sample.cast(), None, now)?;
                self.enqueue(&mut state, jobs, Job::Limbo)
            }
            Labyrinthe::NAME => {
                let jobs = state.labyrinthe.emit(sample.cast());
                self.enqueue(&mut state, jobs, Job::Labyrinthe)
            }
            LimAi::NAME => {
                let jobs = state.limai.emit(sample.with_time(stamp)?.cast(), now)?;
                self.enqueue(&mut state, jobs, Job::LimAi)
            }
            other => return Err(Error::Event(format!("the sandbox has no vendor {other}"))),
        })
    }

    pub(super) fn emit_missed(&self, sample: Sample<Limbo>) -> Result<usize, Error> {
        check_envelope(&sample)?;
        self.lock().limbo.emit_missed(sample, self.clock.now())
    }

    /// Queues one vendor's jobs, and says how many they were.
    pub(super) fn enqueue<J>(&self, state: &mut State, jobs: Vec<J>, of: fn(J) -> Job) -> usize {
        let (due, count) = (state.queue.soonest(self.clock.now()), jobs.len());
        for job in jobs {
            state.queue.push(due, of(job));
        }
        self.work.notify_one();
        count
    }

    pub(super) fn pending(&self) -> usize {
        let state = self.lock();
        let live = state.queue.jobs().filter(|job| match job {
            Job::Limbo(job) => state.limbo.is_pending(*job),
            Job::Labyrinthe(_) => true,
            Job::LimAi(job) => state.limai.is_pending(*job),
        });
        live.count()
    }

    pub(super) async fn advance(&self, by: Duration) {
        let end = {
            let queue = &mut self.lock().queue;
            let end = after(queue.soonest(self.clock.now()), by);
            *queue.advance_end.insert(end)
        };
        self.work.notify_one();
        let mut progress = self.stopped.subscribe();
        while !*progress.borrow_and_update()
            && (self.clock.now() < end || !self.lock().queue.is_done_to(end))
        {
            let _ = progress.changed().await;
        }
    }

    pub(super) async fn run_until(self: Arc<Self>, stop: impl Future<Output = ()>) {
        // An observer may panic, and whoever waits must not then wait for ever.
        let run = AssertUnwindSafe(self.run()).catch_unwind();
        tokio::select! {
            _ = run => {}
            () = stop => {}
        }
        self.stopped.send_replace(true);
    }

    async fn run(&self) {
        let mut in_flight = FuturesUnordered::new();
        loop {
            let (now, next, advance_end) = {
                let queue = &mut self.lock().queue;
                let now = self.clock.now();
                while in_flight.len() < self.settings.concurrency
                    && let Some((slot, job)) = queue.start_due(now)
                {
                    in_flight.push(self.run_job(slot, job));
                }
                (now, queue.next_due(), queue.soonest(now))
            };
            // An attempt in flight may yet queue a retry that comes before `next`.
            if in_flight.is_empty() && now < advance_end {
                let stop = next.map_or(advance_end, |next| next.min(advance_end));
                self.clock.skip_to(stop).await;
                continue;
            }
            self.stopped.send_replace(false);
            let next = next.filter(|_| in_flight.len() < self.settings.concurrency);
            let idle = next.map(|next| next.duration_since(now).unsigned_abs());
            tokio::select! {
                Some(()) = in_flight.next() => {}
                () = self.work.notified() => {}
                () = tokio::time::sleep(idle.unwrap_or(Duration::MAX)) => {}
            }
        }
    }

    async fn run_job(&self, slot: Slot, mut job: Job) {
        let attempt = match &job {
            Job::Limbo(job) => self.attempt(|state| state.limbo.outgoing(*job)).await,
            Job::Labyrinthe(job) => self.attempt(|state| state.labyrinthe.outgoing(job)).await,
            Job::LimAi(job) => self.attempt(|state| state.limai.outgoing(*job)).await,
        };
        let state = &mut *self.lock();
        let (now, rng) = (self.clock.now(), &mut state.rng);
        let wait = attempt.and_then(|attempt| match &mut job {
            Job::Limbo(job) => state.limbo.record(*job, &attempt, now, rng),
            Job::Labyrinthe(job) => job.record(&attempt, rng),
            Job::LimAi(job) => state.limai.record(*job, &attempt, now, rng),
        });
        state.queue.end(slot);
        if let Some(wait) = wait {
            state.queue.push(after(now, wait), job);
        }
    }

    /// Makes no attempt for a job that was dropped while it waited.
    async fn attempt<P: Vendor>(
        &self,
        find: impl FnOnce(&State) -> Option<Outgoing<P>>,
    ) -> Option<Attempt> {
        let outgoing = find(&self.lock())?;
        Some(self.send(&outgoing).await)
    }

    pub(super) async fn send<P: Vendor>(&self, outgoing: &Outgoing<P>) -> Attempt {
        let Outgoing {
            sample,
            url,
            secret,
        } = outgoing;
        let (at, deadline) = (self.clock.now(), self.settings.deadline);
        let post = |signed| {
            self.transport
                .post(url, signed, deadline.unwrap_or(P::DEADLINE))
        };
        let attempt = transport::attempt(sample, secret, self.stamps(), post).await;
        if let Some(observer) = &self.settings.observer {
            observer(&AttemptRecord {
                provider: P::NAME,
                id: sample.id().to_owned(),
                kind: sample.kind().to_owned(),
                at,
                attempt: attempt.clone(),
            });
        }
        attempt
    }

    /// The clock for the times that receivers check, unless it is the real one.
    fn stamps(&self) -> Option<&TestClock> {
        self.settings.stamp_with_clock.then_some(&self.clock)
    }
}

fn check_envelope<P: Vendor>(sample: &Sample<P>) -> Result<(), Error> {
    if sample.id().is_empty() || sample.kind().is_empty() {
        let (id, kind) = (P::ENVELOPE.id, P::ENVELOPE.kind);
        return Err(Error::Event(format!(
            "it needs {id:?} and {kind:?} as text"
        )));
    }
    Ok(())
}
