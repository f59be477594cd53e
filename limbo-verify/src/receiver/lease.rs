//! A claim in a store that can be slow or down. It is taken, renewed and settled on the background
//! thread, so it holds whatever a handler does to its own.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use tokio::sync::oneshot;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::builder::Limits;
use super::raw_event::RawEvent;
use super::store::{Claim, EventKey, Store, Token};
use crate::Refusal;
use crate::run::background;
use crate::run::bounds::ask;

/// Dropping it frees the id.
pub(super) struct Lease {
    succeeded: oneshot::Sender<bool>,
    settled: oneshot::Receiver<()>,
}

struct Terms {
    store: Arc<dyn Store>,
    provider: &'static str,
    tenant: Option<String>,
    id: String,
    token: Token,
    limits: Limits,
    _under_way: TaskTrackerToken,
}

impl Lease {
    pub(super) async fn claim(
        store: &Arc<dyn Store>,
        event: &RawEvent,
        limits: &Limits,
        under_way: TaskTrackerToken,
    ) -> Result<(Claim, Self), Refusal> {
        let terms = Terms {
            store: Arc::clone(store),
            provider: event.provider,
            tenant: event.tenant.clone(),
            id: event.id.clone(),
            token: Token::random(),
            limits: *limits,
            _under_way: under_way,
        };
        let (answer, claimed) = oneshot::channel();
        let (succeeded, verdict) = oneshot::channel();
        let (has_settled, settled) = oneshot::channel();
        background::spawn(async move {
            let claim = terms.claim().await;
            // A claim that failed may still have reached the store, and so is released.
            let may_be_ours = !matches!(claim, Ok(Claim::InFlight | Claim::Done));
            let _ = answer.send(claim);
            if may_be_ours {
                terms.hold(verdict, has_settled).await;
            }
        });
        let claim = claimed.await.unwrap_or(Err("the store panicked".into()));
        Ok((
            claim.map_err(Refusal::Unavailable)?,
            Self { succeeded, settled },
        ))
    }

    /// Waits for one try. A done mark that fails is then retried in the background.
    pub(super) async fn settle(self, succeeded: bool) {
        let _ = self.succeeded.send(succeeded);
        let _ = self.settled.await;
    }
}

impl Terms {
    /// Drops `has_settled` after the first try at settling.
    async fn hold(&self, verdict: oneshot::Receiver<bool>, has_settled: oneshot::Sender<()>) {
        let until_marked = async {
            if verdict.await != Ok(true) {
                return Some(has_settled);
            }
            if let Err(error) = self.mark().await {
                self.warn(&error, "settling the id in the background");
                drop(has_settled);
                self.keep_marking().await;
            }
            None
        };
        let unsettled = tokio::select! {
            unsettled = until_marked => unsettled,
            never = self.keep_renewed() => never,
        };
        if let Some(_has_settled) = unsettled {
            // One try is enough: the lease ends by itself.
            let release = self.store.release(self.key(), self.token);
            if let Err(error) = ask("store", self.limits.store_timeout, release).await {
                self.warn(&error, "the id is held until its lease ends");
            }
        }
    }

    async fn claim(&self) -> Result<Claim, String> {
        let claim = self.store.claim(self.key(), self.token, self.limits.lease);
        ask("store", self.limits.store_timeout, claim).await
    }

    async fn mark(&self) -> Result<(), String> {
        let mark = self.store.complete(self.key(), self.limits.retention);
        ask("store", self.limits.store_timeout, mark).await
    }

    async fn keep_renewed<Never>(&self) -> Never {
        loop {
            tokio::time::sleep(self.limits.lease / 4).await;
            let renew = self.store.renew(self.key(), self.token, self.limits.lease);
            let held = match ask("store", self.limits.store_timeout, renew).await {
                Ok(true) => continue,
                // The lease ran out, as in an outage, but no one else may have come for the id.
                Ok(false) => self.claim().await,
                Err(error) => Err(error),
            };
            match held {
                Ok(Claim::Acquired) => {}
                Ok(Claim::Done) => return std::future::pending().await,
                Ok(Claim::InFlight) => self.warn("another holder has the id", "the lease was lost"),
                Err(error) => self.warn(&error, "the lease was not renewed"),
            }
        }
    }

    /// Gives up only when the mark would have expired anyway.
    async fn keep_marking(&self) {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_secs(2))
            .with_jitter()
            .without_max_times();
        let marking = tokio::time::timeout(self.limits.retention, (|| self.mark()).retry(backoff));
        if marking.await.is_err() {
            self.warn(
                "the store stayed down",
                "a handled event was never marked done",
            );
        }
    }

    fn key(&self) -> EventKey<'_> {
        EventKey::new(self.provider, self.tenant.as_deref(), &self.id)
    }

    fn warn(&self, error: &str, message: &'static str) {
        let Self { provider, id, .. } = self;
        tracing::warn!(provider, id, error, "{message}");
    }
}
