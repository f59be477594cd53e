//! One provider's `--jobs`, where there is no inbox to hold the events that must wait.

use std::sync::Arc;
use std::time::Duration;

use limbo_verify::receiver::{Claim, Store, Token};
use limbo_verify::{Provider, RawEvent, Refusal};
use limbo_verify_axum::{Answer, Webhook};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::handler::{Handler, Unfinished};

/// Short of the vendors' 10 s, so that they hear the 503.
const SLOT_WAIT: Duration = Duration::from_secs(8);
/// A burst clears sooner than this, and then costs the store nothing more.
const ASK_AFTER: Duration = Duration::from_millis(250);
const BUSY: &str = "all --jobs are busy: allow more, or use --inbox";

pub(super) struct Jobs<S> {
    handler: Arc<Handler>,
    slots: Arc<Semaphore>,
    store: S,
}

impl<S: Store> Jobs<S> {
    pub(super) fn new(handler: Arc<Handler>, store: S) -> Self {
        Self {
            slots: Arc::new(Semaphore::new(handler.jobs)),
            handler,
            store,
        }
    }

    /// A new event waits for a slot before its claim, so a burst that outruns the jobs is sent back
    /// to the vendor instead of piling up here. A duplicate needs no slot.
    pub(super) async fn answer<P: Provider>(self: Arc<Self>, webhook: Webhook<P>) -> Answer {
        let Some(slot) = self.turn(webhook.raw()).await else {
            let id = webhook.raw().id.as_str();
            tracing::warn!(
                provider = P::NAME,
                id,
                outcome = "unavailable",
                error = BUSY,
                "delivery"
            );
            let labels = [("provider", P::NAME), ("outcome", "unavailable")];
            metrics::counter!("limbo_verify_deliveries_total", &labels).increment(1);
            return Answer(Refusal::Unavailable(BUSY.into()).into());
        };
        let handle = async move |event| {
            // The copy that was in flight may have failed since.
            let slot = slot.or_else(|| Arc::clone(&self.slots).try_acquire_owned().ok());
            let _slot = slot.ok_or_else(|| Unfinished::NotBegun(BUSY.into()))?;
            self.handler.handle::<P>(&event).await
        };
        webhook.once_raw(handle).await
    }

    /// `None` if the wait was too long, and no slot for an event that needs none.
    async fn turn(&self, event: &RawEvent) -> Option<Option<OwnedSemaphorePermit>> {
        let mut slot = std::pin::pin!(timeout(SLOT_WAIT, Arc::clone(&self.slots).acquire_owned()));
        tokio::select! {
            biased;
            slot = &mut slot => return slot.ok().map(Result::ok),
            () = sleep(ASK_AFTER) => {}
        }
        if let Ok(true) = timeout(SLOT_WAIT / 2, self.is_known(event)).await {
            return Some(None);
        }
        slot.await.ok().map(Result::ok)
    }

    /// Whether the event is done or in flight. A store tells that only in answer to a claim.
    async fn is_known(&self, event: &RawEvent) -> bool {
        let (token, lease) = (Token::random(), Duration::from_millis(1));
        let claim = self.store.claim(event.event_key(), token, lease).await;
        if let Ok(Claim::Acquired) = claim {
            let _ = self.store.release(event.event_key(), token).await;
        }
        matches!(claim, Ok(Claim::Done | Claim::InFlight))
    }
}
