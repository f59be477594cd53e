//! The receiver that commits each event, and then acknowledges it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::Stream;
use futures_util::future::{OptionFuture, join};

use super::gate::Gate;
use super::head::Head;
use super::in_request::Receiver;
use super::outcome::Outcome;
use super::pipeline::Genuine;
use super::raw_event::RawEvent;
use super::store::StoreError;
use crate::inbox::{Worker, change_in};
use crate::run::group::Group;
use crate::{Keys, Provider, SetupError, Verifier};

/// Keeps events durably until a worker has handled them. `limbo-verify-store` has two.
#[async_trait]
pub trait Inbox: Send + Sync + 'static {
    /// Runs when a receiver starts: connects, and creates whatever is missing.
    async fn prepare(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Runs next, with the provider whose events the receiver will store.
    async fn expect(&self, provider: &'static str) -> Result<(), StoreError> {
        let _ = provider;
        Ok(())
    }

    /// Where a receiver or worker that starts on it is noted, for a handle that drains all that it started.
    fn group(&self) -> Option<&Group> {
        None
    }

    /// Stores the event unless its [key](RawEvent::event_key) is known, and keeps that key for at least
    /// `retention`. Either answer promises that the event is durably committed.
    async fn put(&self, event: &RawEvent, retention: Duration) -> Result<Put, StoreError>;
}

/// An inbox's answer to [`Inbox::put`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Put {
    /// This call stored the event.
    Stored,
    /// An earlier call did.
    Duplicate,
}

/// Verifies deliveries and acknowledges each once it is in an [`Inbox`]. Clones share everything.
///
/// Every genuine, fresh body with an id is stored, even if it does not decode. For settings, key files and
/// tenants, end a [`Builder`](super::Builder) with `start_inbox`.
#[derive(Clone)]
pub struct InboxReceiver<P>(Arc<Shared<P>>, Option<Worker>);

struct Shared<P> {
    gate: Gate<P>,
    inbox: Box<dyn Inbox>,
}

impl<P: Provider> InboxReceiver<P> {
    /// Starts a receiver with the default settings.
    pub async fn start(verifier: Verifier<P>, inbox: impl Inbox) -> Result<Self, SetupError> {
        Receiver::builder(verifier).start_inbox(inbox).await
    }

    pub(super) fn new(gate: Gate<P>, inbox: impl Inbox) -> Self {
        let inbox = Box::new(inbox);
        Self(Arc::new(Shared { gate, inbox }), None)
    }

    pub(crate) fn with_worker(self, worker: Worker) -> Self {
        Self(self.0, Some(worker))
    }

    /// Verifies and stores a delivery that did not come over HTTP.
    pub async fn receive(&self, body: impl Into<Bytes>, signature: &str) -> Outcome {
        let store = |event| self.store(event);
        self.0
            .gate
            .deliver_message(None, body.into(), signature, store)
            .await
    }

    /// As [`receive`](Self::receive), for a receiver with tenants; `tenant` goes to the look-up.
    pub async fn receive_for(
        &self,
        tenant: &str,
        body: impl Into<Bytes>,
        signature: &str,
    ) -> Outcome {
        let store = |event| self.store(event);
        self.0
            .gate
            .deliver_message(Some(tenant), body.into(), signature, store)
            .await
    }

    /// Stores an event that is already trusted. On a receiver with tenants, set its `tenant` first.
    pub async fn put(&self, event: &RawEvent) -> Outcome {
        if let Err(outcome) = self.0.gate.admit_trusted(event) {
            return outcome;
        }
        let mut event = event.clone();
        event.change = change_in::<P>(event.body.clone()).map(Arc::new);
        self.0.gate.store(&*self.0.inbox, event, None).await
    }

    /// For [adapters](crate::adapter): reads, verifies and stores a request.
    pub async fn accept<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
        &self,
        head: impl Head,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> Outcome {
        let delivery = self
            .0
            .gate
            .deliver_request(head, chunks, |event| self.store(event));
        let (Ok(outcome) | Err(outcome)) = delivery.await;
        outcome
    }

    /// As [`Receiver::replace_keys`].
    pub fn replace_keys(&self, keys: impl Into<Keys>) -> Result<(), SetupError> {
        self.0.gate.replace_keys(keys.into())
    }

    /// Refuses new events with a 503, and waits for the commits under way. If a worker was started
    /// with it, [drains](Worker::drain) that too.
    pub async fn drain(&self) {
        let worker = OptionFuture::from(self.1.as_ref().map(Worker::drain));
        join(self.0.gate.drain.close_and_wait(), worker).await;
    }

    fn store(&self, event: Genuine<P>) -> impl Future<Output = Outcome> {
        let Genuine {
            mut raw,
            checked,
            parts,
        } = event;
        let event = raw.with_parts(*parts).ok();
        raw.change = event.as_ref().and_then(P::change).map(Arc::new);
        self.0.gate.store(&*self.0.inbox, raw, checked)
    }
}

impl<P: Provider> fmt::Debug for InboxReceiver<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InboxReceiver")
            .field("provider", &P::NAME)
            .finish_non_exhaustive()
    }
}
