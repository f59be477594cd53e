//! The pipeline's other ending: commit the verified bytes, then acknowledge.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::Stream;

use super::delivery::report;
use super::gate::{Admitted, Gate};
use super::guard::ask;
use super::handling::Receiver;
use super::head::Head;
use super::outcome::Outcome;
use super::raw_event::RawEvent;
use super::report::Checked;
use super::store::StoreError;
use crate::{Keys, Provider, Refusal, SetupError, Verifier};

/// Keeps events durably until a worker has handled them. `limbo-verify-store` has two.
#[async_trait]
pub trait Inbox: Send + Sync + 'static {
    /// Runs when a receiver starts: connects, and creates whatever is missing.
    async fn prepare(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Stores the event unless its [key](RawEvent::key) is known, and keeps that key for at least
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
pub struct InboxReceiver<P>(Arc<Shared<P>>);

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
        Self(Arc::new(Shared { gate, inbox }))
    }

    /// Verifies and stores a delivery that did not come over HTTP.
    pub async fn receive(&self, body: impl Into<Bytes>, signature: &str) -> Outcome {
        let admission = self.0.gate.admit_message(None, body.into(), signature);
        self.finish(admission.await).await
    }

    /// As [`receive`](Self::receive), for a receiver with tenants; `tenant` goes to the look-up.
    pub async fn receive_for(
        &self,
        tenant: &str,
        body: impl Into<Bytes>,
        signature: &str,
    ) -> Outcome {
        let admission = self
            .0
            .gate
            .admit_message(Some(tenant), body.into(), signature);
        self.finish(admission.await).await
    }

    /// Stores an event that is already trusted. On a receiver with tenants, set its `tenant` first.
    pub async fn put(&self, event: &RawEvent) -> Outcome {
        match self.0.gate.admit_trusted(event) {
            Ok(()) => self.store(event, None).await,
            Err(outcome) => outcome,
        }
    }

    /// For adapters: reads, verifies and stores a request.
    pub async fn accept<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
        &self,
        head: impl Head,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> Outcome {
        self.finish(self.0.gate.admit_request(head, chunks).await)
            .await
    }

    /// As [`Receiver::replace_keys`].
    pub fn replace_keys(&self, keys: impl Into<Keys>) -> Result<(), SetupError> {
        self.0.gate.replace_keys(keys.into())
    }

    /// Refuses new events with a 503, and waits for the commits under way.
    pub async fn drain(&self) {
        self.0.gate.drain(Duration::ZERO).await;
    }

    async fn finish(&self, admission: Result<Admitted<P>, Outcome>) -> Outcome {
        match admission {
            Ok(Admitted { raw, checked, .. }) => self.store(&raw, checked).await,
            Err(outcome) => outcome,
        }
    }

    async fn store(&self, event: &RawEvent, checked: Option<Checked>) -> Outcome {
        let Shared { gate, inbox } = &*self.0;
        let put = async {
            let _active = gate.drain.enter()?;
            let put = inbox.put(event, gate.limits.retention);
            let put = ask("inbox", gate.limits.store_timeout, put).await;
            put.map_err(Refusal::Unavailable)
        };
        let outcome = match put.await {
            Ok(Put::Stored) => Outcome::Stored,
            Ok(Put::Duplicate) => Outcome::Duplicate,
            Err(refusal) => refusal.into(),
        };
        report(event, checked, None, outcome)
    }
}

impl<P: Provider> fmt::Debug for InboxReceiver<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InboxReceiver")
            .field("provider", &P::NAME)
            .finish_non_exhaustive()
    }
}
