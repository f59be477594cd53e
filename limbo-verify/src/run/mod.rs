//! The one runner. Every handler goes through it, under a receiver and under a worker alike.

pub(crate) mod background;
pub(crate) mod bounds;
pub(crate) mod drain;
pub(crate) mod group;
pub(crate) mod handling;
pub(crate) mod settings;

use std::pin::pin;
use std::time::Duration;

use tracing::Instrument;

use self::bounds::{NoResult, within_extended};
use crate::RawEvent;

/// Runs `handler` on `event` for at most `limit`, in a span that names the event, and catches its
/// panic. The caller holds the event's lease, which is renewed on the [`background`] thread.
///
/// A handler that is out of time has been dropped when this returns, so its lease can be ended.
#[inline]
pub(crate) async fn run<F: Future>(
    event: &RawEvent,
    limit: Duration,
    handler: impl FnOnce() -> F,
) -> Result<F::Output, NoResult> {
    // At the highest level, so that a filter which keeps only warnings keeps their context too.
    let span = tracing::error_span!(
        target: "limbo_verify",
        "event",
        provider = event.provider,
        id = event.id.as_str(),
        "type" = &*event.kind,
        tenant = event.tenant.as_deref(),
        attempt = event.attempt(),
    );
    #[cfg(feature = "metrics")]
    let _timer = Timer(event.provider, tokio::time::Instant::now());
    let handler = pin!(async { handler().await }.instrument(span));
    within_extended(limit, handler, || event.handling()?.take_time_waited()).await
}

/// Records the time until it is dropped as a handler's.
#[cfg(feature = "metrics")]
struct Timer(&'static str, tokio::time::Instant);

#[cfg(feature = "metrics")]
impl Drop for Timer {
    fn drop(&mut self) {
        metrics::histogram!("limbo_verify_handler_seconds", "provider" => self.0)
            .record(self.1.elapsed());
    }
}
