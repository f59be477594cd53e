//! A worker's settings.

use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use limbo_verify::{Event, Provider, RawEvent};

use super::SqlInbox;
use super::attempt::{Ending, Handler, Verdict};
use super::worker::Worker;
use crate::Error;
use crate::driver::check_name;

/// The settings of a [`Worker`], which are checked when it starts. See [`SqlInbox::worker`].
#[derive(Debug)]
#[must_use = "call `start` or `start_raw`"]
pub struct WorkerBuilder<P> {
    inbox: SqlInbox,
    settings: Settings,
    provider: PhantomData<P>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) provider: &'static str,
    pub(super) concurrency: usize,
    pub(super) max_attempts: u32,
    pub(super) first_retry: Duration,
    pub(super) longest_retry: Duration,
    pub(super) lease: Duration,
    pub(super) handler_timeout: Duration,
    pub(super) drain_timeout: Duration,
    pub(super) poll_interval: Duration,
}

impl SqlInbox {
    /// Begins a worker for the events of provider `P`.
    ///
    /// ```no_run
    /// use limbo_verify::{Event, Limbo};
    /// use limbo_verify_store::{Error, SqlInbox};
    ///
    /// async fn save(event: Event<Limbo>) -> std::io::Result<()> {
    ///     println!("{}", event.id);
    ///     Ok(())
    /// }
    ///
    /// # async fn work(inbox: SqlInbox) -> Result<(), Error> {
    /// let worker = inbox.worker().concurrency(4).start(save).await?;
    /// // At shutdown:
    /// worker.drain().await;
    /// # Ok(()) }
    /// ```
    pub fn worker<P: Provider>(&self) -> WorkerBuilder<P> {
        WorkerBuilder {
            inbox: self.clone(),
            settings: Settings {
                provider: P::NAME,
                concurrency: 16,
                max_attempts: 15,
                first_retry: Duration::from_secs(5),
                longest_retry: Duration::from_secs(3600),
                lease: Duration::from_secs(30),
                handler_timeout: Duration::from_secs(3600),
                drain_timeout: Duration::from_secs(20),
                poll_interval: Duration::from_millis(100),
            },
            provider: PhantomData,
        }
    }
}

impl<P: Provider> WorkerBuilder<P> {
    /// How many events are handled at once. The default is 16.
    pub fn concurrency(mut self, events: usize) -> Self {
        self.settings.concurrency = events;
        self
    }

    /// After how many failed attempts an event is parked. The default is 15.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.settings.max_attempts = attempts;
        self
    }

    /// The wait after a first failure, which doubles up to `longest`. Each wait is then stretched
    /// at random, to as much as twice its length. The defaults are 5 s and an hour.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        (self.settings.first_retry, self.settings.longest_retry) = (first, longest);
        self
    }

    /// How long an event stays with a worker that has died. It is renewed while the handler runs.
    /// The default is 30 s, and the least is 100 ms.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// How long a handler may run before it is cancelled as a failure. The default is an hour.
    pub fn handler_timeout(mut self, limit: Duration) -> Self {
        self.settings.handler_timeout = limit;
        self
    }

    /// How long [`Worker::drain`] waits for handlers before it cancels them. The default is 20 s.
    pub fn drain_timeout(mut self, limit: Duration) -> Self {
        self.settings.drain_timeout = limit;
        self
    }

    /// How often an idle worker looks for retries and for events that another process stored. The
    /// default is 100 ms. An event stored through a clone of this inbox wakes it at once.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.settings.poll_interval = interval;
        self
    }

    /// Starts handling events in the background.
    ///
    /// `Ok(())` finishes an event. `Err`, a panic or running out of time has it tried again later,
    /// and `Ok(Verdict::GiveUp(reason))` parks it. An event whose `data` does not decode is parked
    /// without reaching `handler`.
    pub async fn start<F, T, E>(
        self,
        handler: impl Fn(Event<P>) -> F + Send + Sync + 'static,
    ) -> Result<Worker, Error>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: Into<Verdict> + 'static,
        E: Display + 'static,
    {
        self.launch(Arc::new(move |raw| match Event::from_trusted(raw.body) {
            Ok(mut event) => {
                event.tenant = raw.tenant;
                handler(event).map(Ending::of).boxed()
            }
            Err(refusal) => std::future::ready(Ending::GaveUp(refusal.to_string())).boxed(),
        }))
        .await
    }

    /// As [`start`](Self::start) with the bytes, so it runs even when `data` does not decode.
    pub async fn start_raw<F, T, E>(
        self,
        handler: impl Fn(RawEvent) -> F + Send + Sync + 'static,
    ) -> Result<Worker, Error>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: Into<Verdict> + 'static,
        E: Display + 'static,
    {
        self.launch(Arc::new(move |raw| handler(raw).map(Ending::of).boxed()))
            .await
    }

    async fn launch(self, handler: Handler) -> Result<Worker, Error> {
        check_name(&self.inbox.0.name)?;
        Worker::start(self.inbox, self.settings.checked()?, handler).await
    }
}

impl Settings {
    fn checked(mut self) -> Result<Self, Error> {
        if self.concurrency == 0 || self.max_attempts == 0 {
            return Err(Error::Setup(
                "a worker's concurrency and max_attempts must each be at least 1".into(),
            ));
        }
        let (instant, first_retry) = (Duration::from_millis(1), self.first_retry);
        for (name, value, least) in [
            ("the first backoff", &mut self.first_retry, instant),
            ("the longest backoff", &mut self.longest_retry, first_retry),
            ("lease", &mut self.lease, Duration::from_millis(100)),
            ("handler_timeout", &mut self.handler_timeout, instant),
            ("drain_timeout", &mut self.drain_timeout, Duration::ZERO),
            ("poll_interval", &mut self.poll_interval, instant),
        ] {
            if *value < least {
                return Err(Error::Setup(format!(
                    "{name} is {value:?}, but must be at least {least:?}"
                )));
            }
            // Keeps `Duration::MAX`, meant as no limit, from overflowing a deadline.
            *value = Duration::from_millis(crate::driver::millis(*value).unsigned_abs());
        }
        Ok(self)
    }
}
