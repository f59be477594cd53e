//! Recording many successes over another connection, while the worker's own takes and reads more.
//!
//! They stay in the lease until the exchange after, so nothing can take them in between.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::FutureExt;
use limbo_verify::backend::{self, Ending, Next};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::consumer::Place;
use super::leases;
use crate::sql::Link;

/// So many successes are worth a commit of their own.
const MANY: usize = 256;

pub(super) struct Recording {
    pub(super) numbers: HashSet<u64>,
    has_committed: AbortOnDropHandle<bool>,
}

impl Recording {
    /// Starts on the successes among `endings`, if they are many and `link` is free.
    pub(super) fn start(
        place: &Place,
        link: &Arc<Mutex<Link>>,
        endings: &[&Ending],
    ) -> Option<Self> {
        let done = || {
            endings
                .iter()
                .copied()
                .filter(|ending| ending.next == Next::Done)
        };
        done().nth(MANY - 1)?;
        let mut link = Arc::clone(link).try_lock_owned().ok()?;
        let script = leases::endings(place, done());
        let commit = async move {
            let commit = link.call(&script, |c, script| c.commit(script.clone()).boxed());
            commit.await.is_ok()
        };
        Some(Self {
            numbers: done().map(|ending| ending.ticket.number).collect(),
            has_committed: AbortOnDropHandle::new(backend::spawn(commit)),
        })
    }

    /// The numbers of the events that it has recorded, unless it failed.
    pub(super) async fn end(self) -> Option<HashSet<u64>> {
        self.has_committed.await.ok()?.then_some(self.numbers)
    }
}
