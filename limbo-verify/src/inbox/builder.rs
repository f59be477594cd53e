//! A worker's settings, and the calls that start it.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::attempt::Work;
use super::handler::{Handler, HandlerFuture, TxHandler, Verdict};
use super::queue::{Attempted, InTx, Queue, Subscription, Transactional};
use super::worker::Worker;
use crate::receiver::{self, Inbox};
use crate::run::settings::{MILLISECOND, MIN_LEASE, at_least, not_zero};
use crate::{Event, InboxReceiver, Provider, RawEvent, SetupError};

/// A worker for the events of provider `P` in queue `Q`, with state `S`, before it starts. `R` is
/// the receiver that starts with it, if there is one. Settings are checked at the start.
///
/// From a handler, `Ok(())` finishes an event. `Err`, a panic or running out of time has it tried
/// again later, and a [`Verdict`] can park it. An event whose `data` does not decode is parked
/// without reaching any handler but that of [`start_raw`](Self::start_raw).
#[must_use = "call `handle` or `in_tx`"]
pub struct WorkerBuilder<P, Q, S = (), R = ()> {
    queue: Q,
    state: S,
    receiver: R,
    settings: Settings,
    provider: PhantomData<P>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) concurrency: usize,
    pub(super) max_attempts: u32,
    pub(super) first_retry: Duration,
    pub(super) longest_retry: Duration,
    pub(super) lease: Duration,
    pub(super) handler_timeout: Duration,
    pub(super) drain_timeout: Duration,
    pub(super) poll_interval: Duration,
}

impl<P: Provider, Q: Queue> WorkerBuilder<P, Q> {
    /// Begins a worker on a queue of your own. Those of `limbo-verify-store` have `worker`.
    pub fn new(queue: Q) -> Self {
        let settings = Settings {
            concurrency: 16,
            max_attempts: 15,
            first_retry: Duration::from_secs(5),
            longest_retry: Duration::from_secs(3600),
            lease: Duration::from_secs(30),
            handler_timeout: Duration::from_secs(3600),
            drain_timeout: Duration::from_secs(20),
            poll_interval: Duration::from_millis(100),
        };
        Self {
            queue,
            state: (),
            receiver: (),
            settings,
            provider: PhantomData,
        }
    }
}

impl<P: Provider, Q: Queue, S> WorkerBuilder<P, Q, S> {
    /// Also starts a receiver that fills the queue, from a [`Verifier`](crate::Verifier) or a
    /// receiver's [`Builder`](receiver::Builder).
    pub fn receive(
        self,
        receiver: impl Into<receiver::Builder<P>>,
    ) -> WorkerBuilder<P, Q, S, receiver::Builder<P>> {
        self.with(|state, ()| (state, receiver.into()))
    }
}

impl<P: Provider, Q: Queue, S> WorkerBuilder<P, Q, S, receiver::Builder<P>> {
    /// Starts only the receiver, for a service whose workers run in other processes.
    pub async fn without_worker(self) -> Result<InboxReceiver<P>, Q::Error> {
        Ok(self.receiver.start_inbox(self.queue).await?)
    }
}

impl<P: Provider, Q: Queue, S, R: Starts<P>> WorkerBuilder<P, Q, S, R> {
    /// A clone of `state` is the first argument of a handler that asks for one.
    pub fn state<T>(self, state: T) -> WorkerBuilder<P, Q, T, R> {
        self.with(|_, receiver| (state, receiver))
    }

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

    /// How long a drain waits for handlers before it cancels them. The default is 20 s.
    pub fn drain_timeout(mut self, limit: Duration) -> Self {
        self.settings.drain_timeout = limit;
        self
    }

    /// How often an idle worker looks for retries, and for events of which it was not told. The
    /// default is 100 ms.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.settings.poll_interval = interval;
        self
    }

    /// Starts running `handler` on each event, in the background. Gives the receiver if there is
    /// one, and otherwise the [`Worker`].
    // This and `in_tx` are boxed since an `async fn` would report a wrong handler three times.
    pub fn handle<Shape: 'static>(
        self,
        handler: impl Handler<P, S, Shape, Future: HandlerFuture<'static>>,
    ) -> BoxFuture<'static, Result<R::Started, Q::Error>>
    where
        S: Send + Sync + 'static,
    {
        self.launch(false, |_, state| {
            Box::new(move |raw, _, _| typed(raw, |event| handler.call(&state, event).attempt()))
        })
        .boxed()
    }

    /// As [`handle`](Self::handle), in a transaction that also finishes the event. What the handler
    /// writes there happens exactly once: anything but `Ok(())` or `Verdict::Done` rolls it back.
    pub fn in_tx<Shape: 'static>(
        self,
        handler: impl for<'c> TxHandler<'c, P, S, Q::Connection, Shape, Future: HandlerFuture<'c>>,
    ) -> BoxFuture<'static, Result<R::Started, Q::Error>>
    where
        Q: Transactional,
        S: Send + Sync + 'static,
    {
        self.launch(true, |queue, state| {
            let (queue, bound) = (Arc::new(queue), Arc::new((handler, state)));
            Box::new(move |raw, ticket, handling| {
                let (queue, bound) = (Arc::clone(&queue), Arc::clone(&bound));
                typed(raw, |event| {
                    let handler: InTx<_> =
                        Box::new(move |tx| bound.0.call(&bound.1, event, tx).attempt());
                    async move { queue.finish_in_tx(raw, ticket, handling, handler).await }.boxed()
                })
            })
        })
        .boxed()
    }

    /// As [`handle`](Self::handle) for a closure, whose argument's type need not be written out.
    pub async fn start<F, T, E>(
        self,
        handler: impl Fn(Event<P>) -> F + Send + Sync + 'static,
    ) -> Result<R::Started, Q::Error>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: Into<Verdict> + 'static,
        E: Display + 'static,
    {
        self.state(()).handle::<()>(handler).await
    }

    /// As [`start`](Self::start) with the bytes, so it runs even when `data` does not decode.
    pub async fn start_raw<F, T, E>(
        self,
        handler: impl Fn(RawEvent) -> F + Send + Sync + 'static,
    ) -> Result<R::Started, Q::Error>
    where
        F: Future<Output = Result<T, E>> + Send + 'static,
        T: Into<Verdict> + 'static,
        E: Display + 'static,
    {
        self.launch(false, |_, _| {
            Box::new(move |raw, _, _| handler(raw.clone()).attempt())
        })
        .await
    }

    async fn launch(
        self,
        is_transactional: bool,
        work: impl FnOnce(Q, S) -> Work,
    ) -> Result<R::Started, Q::Error> {
        let (queue, settings) = (self.queue, self.settings.checked()?);
        let receiver = self.receiver.start(queue.clone()).await?;
        let subscription = Subscription::new::<P>(is_transactional);
        let consumer = queue.consumer(subscription).await?;
        let work = work(queue.clone(), self.state);
        let worker = Worker::start::<P>(consumer, settings, work, queue.group());
        Ok(R::started(receiver, worker))
    }

    fn with<T, U>(self, change: impl FnOnce(S, R) -> (T, U)) -> WorkerBuilder<P, Q, T, U> {
        let (state, receiver) = change(self.state, self.receiver);
        WorkerBuilder {
            queue: self.queue,
            state,
            receiver,
            settings: self.settings,
            provider: PhantomData,
        }
    }
}

fn typed<'a, P: Provider>(
    raw: &RawEvent,
    handler: impl FnOnce(Event<P>) -> BoxFuture<'a, Attempted>,
) -> BoxFuture<'a, Attempted> {
    let give_up = |reason| std::future::ready(Attempted::Verdict(Verdict::GiveUp(reason))).boxed();
    raw.decode()
        .map_or_else(|refusal| give_up(refusal.to_string()), handler)
}

/// What starts beside a worker: nothing, or a receiver.
pub trait Starts<P: Provider>: Send + 'static {
    /// What the call that starts them gives: the [`Worker`], or the [`InboxReceiver`].
    type Started;
    #[doc(hidden)]
    type Receiver: Send;
    #[doc(hidden)]
    fn start(self, inbox: impl Inbox) -> BoxFuture<'static, Result<Self::Receiver, SetupError>>;
    #[doc(hidden)]
    fn started(receiver: Self::Receiver, worker: Worker) -> Self::Started;
}

impl<P: Provider> Starts<P> for () {
    type Started = Worker;
    type Receiver = ();

    fn start(self, _: impl Inbox) -> BoxFuture<'static, Result<(), SetupError>> {
        std::future::ready(Ok(())).boxed()
    }

    fn started((): (), worker: Worker) -> Worker {
        worker
    }
}

impl<P: Provider> Starts<P> for receiver::Builder<P> {
    type Started = InboxReceiver<P>;
    type Receiver = InboxReceiver<P>;

    fn start(self, inbox: impl Inbox) -> BoxFuture<'static, Result<Self::Receiver, SetupError>> {
        self.start_inbox(inbox).boxed()
    }

    fn started(receiver: InboxReceiver<P>, worker: Worker) -> InboxReceiver<P> {
        receiver.with_worker(worker)
    }
}

impl Settings {
    fn checked(mut self) -> Result<Self, SetupError> {
        not_zero("concurrency", self.concurrency)?;
        not_zero("max_attempts", self.max_attempts as usize)?;
        // More than any process can run, and little enough to add to.
        self.concurrency = self.concurrency.min(1 << 24);
        let first_retry = self.first_retry;
        for (name, value, least) in [
            ("the first backoff", &mut self.first_retry, MILLISECOND),
            ("the longest backoff", &mut self.longest_retry, first_retry),
            ("lease", &mut self.lease, MIN_LEASE),
            ("handler_timeout", &mut self.handler_timeout, MILLISECOND),
            ("drain_timeout", &mut self.drain_timeout, Duration::ZERO),
            ("poll_interval", &mut self.poll_interval, MILLISECOND),
        ] {
            *value = at_least(name, *value, least)?;
        }
        Ok(self)
    }
}

impl<P: Provider, Q, S, R> fmt::Debug for WorkerBuilder<P, Q, S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerBuilder")
            .field("provider", &P::NAME)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
