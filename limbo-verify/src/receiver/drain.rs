use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Notify;

use crate::Refusal;

/// Counts deliveries between claim and settlement, and stops admitting them on request.
#[derive(Debug, Default)]
pub(super) struct Drain {
    closed: AtomicBool,
    active: AtomicUsize,
    idle: Notify,
}

/// One delivery that a drain waits for.
pub(super) struct Active(Arc<Drain>);

impl Drain {
    #[inline]
    pub(super) fn enter(self: &Arc<Self>) -> Result<Active, Refusal> {
        // Counted before the check, so a drain either sees this delivery or is seen by it.
        self.active.fetch_add(1, SeqCst);
        let active = Active(Arc::clone(self));
        if self.closed.load(SeqCst) {
            return Err(Refusal::Unavailable("the receiver is draining".into()));
        }
        Ok(active)
    }

    pub(super) async fn close_and_wait(&self, limit: Duration) {
        self.closed.store(true, SeqCst);
        let idle = async {
            loop {
                let notified = self.idle.notified();
                if self.active.load(SeqCst) == 0 {
                    return;
                }
                notified.await;
            }
        };
        if tokio::time::timeout(limit, idle).await.is_err() {
            let unsettled = self.active.load(SeqCst);
            tracing::warn!(
                unsettled,
                "drain gave up waiting; these events may be handled again"
            );
        }
    }
}

impl Drop for Active {
    #[inline]
    fn drop(&mut self) {
        if self.0.active.fetch_sub(1, SeqCst) == 1 && self.0.closed.load(SeqCst) {
            self.0.idle.notify_waiters();
        }
    }
}
