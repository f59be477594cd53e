//! Bounds on futures that we do not control.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;

/// Why a future gave no result.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cut {
    Panicked,
    TimedOut(Duration),
}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Panicked => f.write_str("panicked"),
            Self::TimedOut(limit) => write!(f, "did not finish within {limit:?}"),
        }
    }
}

/// Runs `work` for at most `limit`. Most work is ready at once, and so never pays for a timer.
#[inline]
pub(super) async fn within<F: Future>(
    limit: Duration,
    work: Pin<&mut F>,
) -> Result<F::Output, Cut> {
    let mut work = AssertUnwindSafe(work).catch_unwind();
    let first = std::future::poll_fn(|context| Poll::Ready(work.poll_unpin(context))).await;
    let result = match first {
        Poll::Ready(result) => result,
        Poll::Pending => tokio::time::timeout(limit, work)
            .await
            .map_err(|_| Cut::TimedOut(limit))?,
    };
    result.map_err(|_| Cut::Panicked)
}

/// Asks the store or the key look-up, and puts any kind of failure in words.
pub(super) async fn ask<T, E: fmt::Display>(
    whom: &str,
    limit: Duration,
    question: impl Future<Output = Result<T, E>>,
) -> Result<T, String> {
    match within(limit, pin!(question)).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(error)) => Err(format!("the {whom} failed: {error:#}")),
        Err(cut) => Err(format!("the {whom} {cut}")),
    }
}
