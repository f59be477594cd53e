//! Bounds on futures that we do not control.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;

/// Why a future gave no result.
#[derive(Clone, Copy, Debug)]
pub(crate) enum NoResult {
    Panicked,
    TimedOut(Duration),
}

impl fmt::Display for NoResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panicked => f.write_str("panicked"),
            Self::TimedOut(limit) => write!(f, "did not finish within {limit:?}"),
        }
    }
}

/// Runs `work` for at most `limit`.
#[inline]
pub(crate) fn within<F: Future>(
    limit: Duration,
    work: Pin<&mut F>,
) -> impl Future<Output = Result<F::Output, NoResult>> {
    within_extended(limit, work, || None)
}

/// The same, asking for an `extension` whenever the time is up. Most work is ready at once, and so
/// never pays for a timer.
#[inline]
pub(crate) async fn within_extended<F: Future>(
    limit: Duration,
    work: Pin<&mut F>,
    extension: impl Fn() -> Option<Duration>,
) -> Result<F::Output, NoResult> {
    let mut work = AssertUnwindSafe(work).catch_unwind();
    let mut result = std::future::poll_fn(|context| Poll::Ready(work.poll_unpin(context))).await;
    let mut left = limit;
    loop {
        if let Poll::Ready(result) = result {
            return result.map_err(|_| NoResult::Panicked);
        }
        match tokio::time::timeout(left, &mut work).await {
            Ok(output) => result = Poll::Ready(output),
            Err(_) => left = extension().ok_or(NoResult::TimedOut(limit))?,
        }
    }
}

/// Asks the store or the key look-up, and puts any kind of failure in words.
pub(crate) async fn ask<T, E: fmt::Display>(
    whom: &str,
    limit: Duration,
    question: impl Future<Output = Result<T, E>>,
) -> Result<T, String> {
    match within(limit, pin!(question)).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(error)) => Err(format!("the {whom} failed: {error:#}")),
        Err(why) => Err(format!("the {whom} {why}")),
    }
}
