//! The receiver that runs a handler during the request.

use std::fmt::{self, Display};
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;

use super::admitted::Admitted;
use super::claim::Ids;
use super::gate::Gate;
use super::head::Head;
use super::outcome::Outcome;
use super::pipeline::Genuine;
use super::raw_event::RawEvent;
use super::store::{EventKey, Store, Token};
use crate::event::decode::{Parts, Time};
use crate::run::group::Group;
use crate::{Event, Keys, Provider, SetupError, Verifier};

/// Verifies deliveries and runs a handler once for each event. Clones share everything.
///
/// This is at-least-once delivery with duplicates suppressed. An event is acknowledged only after
/// its handler has succeeded, and is then not handled again for as long as the store remembers it.
/// A crash between the handler's work and the store's mark repeats the event.
///
/// The axum and actix crates serve it over HTTP. A queue consumer calls it directly:
///
/// ```
/// use limbo_verify::{Event, Limbo, MemoryStore, Outcome, Receiver, Secret, Verifier};
///
/// async fn save(event: Event<Limbo>) -> std::io::Result<()> {
///     println!("{}", event.id);
///     Ok(())
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), limbo_verify::SetupError> {
/// # let secret = Secret::new("whsec_example")?;
/// # let body = r#"{"id":"evt_1","type":"a.b","created_at":"2030-01-01T00:00:00Z"}"#;
/// # let now = limbo_verify::Timestamp::now().as_second();
/// # let signature = limbo_verify::sign::<Limbo>(body.as_bytes(), &secret, now);
/// let receiver = Receiver::start(Verifier::<Limbo>::new(secret), MemoryStore::new()).await?;
/// assert_eq!(receiver.receive(body, &signature, save).await, Outcome::Handled);
/// assert_eq!(receiver.receive(body, &signature, save).await, Outcome::Duplicate);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Receiver<P>(Arc<Shared<P>>);

struct Shared<P> {
    gate: Gate<P>,
    ids: Ids,
    health: Group,
}

impl<P: Provider> Receiver<P> {
    /// Starts a receiver with the default [settings](super::Builder).
    ///
    /// The store decides what is promised: [`MemoryStore`](super::MemoryStore) forgets at every
    /// restart and is not shared between replicas, so production wants `limbo-verify-store`.
    pub async fn start(verifier: Verifier<P>, store: impl Store) -> Result<Self, SetupError> {
        Self::builder(verifier).start(store).await
    }

    pub(super) fn new(gate: Gate<P>, store: impl Store) -> Self {
        let ids = Ids::new(store);
        Self(Arc::new(Shared {
            gate,
            ids,
            health: Group::default(),
        }))
    }

    /// Takes a delivery that did not come over HTTP through the whole pipeline.
    ///
    /// Its age is measured now, so a queue that can lag needs a wider
    /// [`max_age`](Verifier::max_age). Dropping the future cancels the handler and frees the id.
    pub async fn receive<F, E>(
        &self,
        body: impl Into<Bytes>,
        signature: &str,
        handler: impl FnOnce(Event<P>) -> F,
    ) -> Outcome
    where
        F: Future<Output = Result<(), E>>,
        E: Display,
    {
        let once = |event| Admitted::new(self, event).once(handler);
        self.0
            .gate
            .deliver_message(None, body.into(), signature, once)
            .await
    }

    /// As [`receive`](Self::receive), for a receiver with tenants; `tenant` goes to the look-up.
    pub async fn receive_for<F, E>(
        &self,
        tenant: &str,
        body: impl Into<Bytes>,
        signature: &str,
        handler: impl FnOnce(Event<P>) -> F,
    ) -> Outcome
    where
        F: Future<Output = Result<(), E>>,
        E: Display,
    {
        let once = |event| Admitted::new(self, event).once(handler);
        self.0
            .gate
            .deliver_message(Some(tenant), body.into(), signature, once)
            .await
    }

    /// Runs `handler` unless `event` is done or in flight: the pipeline from the claim onwards,
    /// for an event that is already trusted. On a receiver with tenants, set its `tenant` first.
    pub async fn once<F, E>(&self, event: Event<P>, handler: impl FnOnce(Event<P>) -> F) -> Outcome
    where
        F: Future<Output = Result<(), E>>,
        E: Display,
    {
        let raw = event.to_raw();
        if let Err(outcome) = self.0.gate.admit_trusted(&raw) {
            return outcome;
        }
        let genuine = Genuine {
            raw,
            checked: None,
            parts: Box::new(Parts {
                id: event.id,
                kind: event.kind,
                time: Time::Calendar(event.time),
                meta: event.meta,
                data: Ok(event.data),
                absent: Vec::new(),
            }),
        };
        Admitted::new(self, genuine).once(handler).await
    }

    /// For [adapters](crate::adapter): reads and verifies a request. `Err` is a delivery that ends here, be it
    /// refused or a challenge.
    pub async fn accept<E: Into<Box<dyn std::error::Error + Send + Sync>>>(
        &self,
        head: impl Head,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Admitted<P>, Outcome> {
        let admit = |event| ready(Admitted::new(self, event));
        self.0.gate.deliver_request(head, chunks, admit).await
    }

    /// Replaces the keys of this receiver and its clones, without pausing deliveries.
    ///
    /// A key that has ended stays ended. Fails on keys from a file that looks half-written, and on
    /// a receiver with tenants, whose keys come from its look-up.
    pub fn replace_keys(&self, keys: impl Into<Keys>) -> Result<(), SetupError> {
        self.0.gate.replace_keys(keys.into())
    }

    /// Refuses new events with a 503, and waits until those being handled are settled.
    ///
    /// Call it before the server stops: a server does not know of handlers whose client has hung
    /// up. It waits no longer than the handler's time limit and two of the store's.
    pub async fn drain(&self) {
        self.0.gate.drain.close_and_wait().await;
    }

    /// Whether it can take events: it is not draining, and its store answers. For a health route.
    ///
    /// However often it is called, the store is asked at most once a second.
    pub async fn is_healthy(&self) -> bool {
        let Shared { gate, ids, health } = &*self.0;
        let Ids::Other(store) = ids else {
            return !gate.drain.is_closed();
        };
        let (store, lease) = (Arc::clone(store), gate.limits.lease);
        // No one holds this lease, so renewing it is a write that changes nothing.
        let key = EventKey::new(P::NAME, None, "");
        let probe = || async move { store.renew(key, Token::random(), lease).await.map(drop) };
        !gate.drain.is_closed() && health.is_healthy(probe).await
    }

    pub(super) fn retention(&self) -> Duration {
        self.0.gate.limits.retention
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    #[inline]
    pub(super) fn under_claim<F: Future>(
        &self,
        event: &RawEvent,
        handler: impl FnOnce() -> F,
        succeeded: impl FnOnce(&F::Output) -> bool,
    ) -> impl Future<Output = Result<F::Output, Outcome>> {
        self.0.gate.handle(&self.0.ids, event, handler, succeeded)
    }
}

impl<P: Provider> fmt::Debug for Receiver<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Receiver")
            .field("provider", &P::NAME)
            .field("limits", &self.0.gate.limits)
            .finish_non_exhaustive()
    }
}
