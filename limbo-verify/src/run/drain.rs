use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::Refusal;

/// A worker whose queue has failed it for this long is stalled.
const STALL: Duration = Duration::from_secs(3);

/// What a receiver or a worker has under way, and the means to stop it.
#[derive(Debug)]
pub(crate) struct Drain {
    under_way: TaskTracker,
    /// The longest that any of it can take.
    limit: Duration,
    pub(crate) stop: CancellationToken,
    /// When a worker made the first call that its queue has not answered well since.
    unanswered_since: Mutex<Option<Instant>>,
}

impl Drain {
    pub(crate) fn new(limit: Duration) -> Self {
        Self {
            under_way: TaskTracker::new(),
            limit,
            stop: CancellationToken::new(),
            unanswered_since: Mutex::default(),
        }
    }

    /// A drain waits until what this gives is dropped.
    #[inline]
    pub(crate) fn enter(&self) -> Result<TaskTrackerToken, Refusal> {
        // Counted before the check, so a drain either sees this delivery or is seen by it.
        let token = self.under_way.token();
        match self.under_way.is_closed() {
            true => Err(Refusal::Unavailable("the receiver is draining".into())),
            false => Ok(token),
        }
    }

    pub(crate) async fn close_and_wait(&self) {
        self.under_way.close();
        self.stop.cancel();
        let wait = tokio::time::timeout(self.limit, self.under_way.wait());
        if wait.await.is_err() {
            tracing::warn!(
                unsettled = self.under_way.len(),
                "drain gave up waiting; these events may be handled again"
            );
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.under_way.is_closed()
    }

    pub(crate) fn set_unanswered(&self, unanswered: bool) {
        let since = self.unanswered_since.lock();
        let mut since = since.unwrap_or_else(PoisonError::into_inner);
        *since = unanswered.then(|| since.unwrap_or_else(Instant::now));
    }

    pub(crate) fn is_stalled(&self) -> bool {
        let since = self.unanswered_since.lock();
        since.is_ok_and(|since| since.is_some_and(|since| since.elapsed() > STALL))
    }
}
