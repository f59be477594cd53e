//! A claim in a store that can be slow or down: renewed while it is held, and settled in the
//! background when it cannot be settled at once.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::builder::Limits;
use super::drain::Active;
use super::guard::ask;
use super::raw_event::RawEvent;
use super::store::{Claim, Store, Token};
use crate::Refusal;

/// How long a done mark is retried for. Past it the lease ends and a duplicate would be handled.
const MARK_PATIENCE: Duration = Duration::from_secs(86_400);

pub(super) struct Lease {
    terms: Arc<Terms>,
    succeeded: bool,
    /// Present until the store is known to need nothing more from us.
    unsettled: Option<Unsettled>,
}

struct Terms {
    store: Arc<dyn Store>,
    event: RawEvent,
    token: Token,
    limits: Limits,
}

struct Unsettled {
    renewal: Option<AbortHandle>,
    _active: Active,
}

impl Drop for Unsettled {
    fn drop(&mut self) {
        if let Some(renewal) = &self.renewal {
            renewal.abort();
        }
    }
}

impl Lease {
    pub(super) fn new(
        store: &Arc<dyn Store>,
        event: &RawEvent,
        limits: &Limits,
        active: Active,
    ) -> Self {
        let mut event = event.clone();
        event.body = Bytes::new();
        Self {
            terms: Arc::new(Terms {
                store: Arc::clone(store),
                event,
                token: Token::random(),
                limits: *limits,
            }),
            succeeded: false,
            unsettled: Some(Unsettled {
                renewal: None,
                _active: active,
            }),
        }
    }

    /// A claim that failed may still have reached the store, so it stays unsettled and is released.
    pub(super) async fn claim(&mut self) -> Result<Claim, Refusal> {
        let claim = self.terms.claim().await.map_err(Refusal::Unavailable)?;
        match (claim, &mut self.unsettled) {
            (Claim::Acquired, Some(unsettled)) => {
                // A task, so that renewal does not wait for the handler to yield.
                let renewal = tokio::spawn(Arc::clone(&self.terms).keep_renewed());
                unsettled.renewal = Some(renewal.abort_handle());
            }
            _ => self.unsettled = None,
        }
        Ok(claim)
    }

    pub(super) async fn settle(mut self, succeeded: bool) {
        self.succeeded = succeeded;
        if !succeeded && let Some(renewal) = self.unsettled.as_mut().and_then(|u| u.renewal.take())
        {
            renewal.abort();
        }
        match self.terms.settle(succeeded).await {
            Ok(()) => self.unsettled = None,
            Err(error) => self.terms.warn(&error, "settling the id in the background"),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (Some(unsettled), Ok(runtime)) = (self.unsettled.take(), Handle::try_current()) else {
            return;
        };
        let (terms, succeeded) = (Arc::clone(&self.terms), self.succeeded);
        runtime.spawn(async move {
            if succeeded {
                terms.keep_marking().await;
            } else {
                // One try is enough: the lease ends by itself.
                let _ = terms.settle(false).await;
            }
            drop(unsettled);
        });
    }
}

impl Terms {
    async fn claim(&self) -> Result<Claim, String> {
        let claim = self
            .store
            .claim(self.event.key(), self.token, self.limits.lease);
        ask("store", self.limits.store_timeout, claim).await
    }

    async fn settle(&self, succeeded: bool) -> Result<(), String> {
        let request = if succeeded {
            self.store.complete(self.event.key(), self.limits.retention)
        } else {
            self.store.release(self.event.key(), self.token)
        };
        ask("store", self.limits.store_timeout, request).await
    }

    async fn keep_renewed(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.limits.lease / 4).await;
            let renew = self
                .store
                .renew(self.event.key(), self.token, self.limits.lease);
            let held = match ask("store", self.limits.store_timeout, renew).await {
                Ok(true) => continue,
                // The lease ran out, as in an outage, but no one else may have come for the id.
                Ok(false) => self.claim().await,
                Err(error) => Err(error),
            };
            match held {
                Ok(Claim::Acquired) => {}
                Ok(Claim::Done) => return,
                Ok(Claim::InFlight) => self.warn("another holder has the id", "the lease was lost"),
                Err(error) => self.warn(&error, "the lease was not renewed"),
            }
        }
    }

    async fn keep_marking(&self) {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_secs(2))
            .with_jitter()
            .without_max_times();
        let marking = (|| self.settle(true)).retry(backoff);
        if tokio::time::timeout(MARK_PATIENCE, marking).await.is_err() {
            self.warn(
                "the store stayed down",
                "a handled event was never marked done",
            );
        }
    }

    fn warn(&self, error: &str, message: &'static str) {
        let RawEvent { provider, id, .. } = &self.event;
        tracing::warn!(provider, id, error, "{message}");
    }
}
