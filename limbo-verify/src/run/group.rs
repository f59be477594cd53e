use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};

use super::background;
use super::bounds::ask;
use super::drain::Drain;
use crate::receiver::StoreError;

const PROBE_LIMIT: Duration = Duration::from_secs(2);
const PROBE_LIFE: Duration = Duration::from_secs(1);

/// Whether the database answered, and when that was known.
type Answer = (Result<(), String>, Instant);
type Probe = Shared<BoxFuture<'static, Answer>>;

/// The receivers and workers that were started from one handle, to drain and check them together.
#[derive(Debug, Default)]
pub struct Group {
    members: Mutex<Vec<Weak<Drain>>>,
    draining: AtomicBool,
    was_unhealthy: AtomicBool,
    probe: Mutex<Option<Probe>>,
}

impl Group {
    /// Drains every member, all at once.
    pub async fn drain(&self) {
        self.draining.store(true, Relaxed);
        join_all(self.members().iter().map(|member| member.close_and_wait())).await;
    }

    /// Whether the group is not draining, no worker has stalled, and `probe` succeeds within 2 s.
    ///
    /// Callers share one probe, and its result for a second. Each change is logged, with its cause.
    pub async fn is_healthy<F>(&self, probe: impl FnOnce() -> F) -> bool
    where
        F: Future<Output = Result<(), StoreError>> + Send + 'static,
    {
        let shared = {
            let mut last = self.probe.lock().unwrap_or_else(PoisonError::into_inner);
            let is_old = |(_, at): Answer| at.elapsed() > PROBE_LIFE;
            last.take_if(|last| last.clone().now_or_never().is_some_and(is_old));
            let start = || {
                let probe = ask("store", PROBE_LIMIT, probe());
                let task = background::spawn(probe.map(|result| (result, Instant::now())));
                let task = task.map(|result| {
                    result.unwrap_or_else(|error| (Err(error.to_string()), Instant::now()))
                });
                task.boxed().shared()
            };
            last.get_or_insert_with(start).clone()
        };
        let is_stalled = |member: &Arc<Drain>| member.is_stalled() && !member.is_closed();
        if self.draining.load(Relaxed) {
            return false;
        }
        let health = match self.members().iter().any(is_stalled) {
            true => Err("a worker has stalled".into()),
            false => shared.await.0,
        };
        match (&health, self.was_unhealthy.swap(health.is_err(), Relaxed)) {
            (Err(error), false) => tracing::error!(error, "unhealthy"),
            (Ok(()), true) => tracing::info!("healthy again"),
            _ => {}
        }
        health.is_ok()
    }

    pub(crate) fn join(&self, member: &Arc<Drain>) {
        let mut members = self.members.lock().unwrap_or_else(PoisonError::into_inner);
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(member));
        self.draining.store(false, Relaxed);
    }

    fn members(&self) -> Vec<Arc<Drain>> {
        let members = self.members.lock().unwrap_or_else(PoisonError::into_inner);
        members.iter().filter_map(Weak::upgrade).collect()
    }
}
