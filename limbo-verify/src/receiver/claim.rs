//! A claim on an id, which is settled whatever becomes of the future that holds it.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::task_tracker::TaskTrackerToken;

use super::builder::Limits;
use super::lease::Lease;
use super::memory::{Digest, MemoryStore, Moment};
use super::outcome::Outcome;
use super::raw_event::RawEvent;
use super::store::{Claim, Store, Token};
use crate::Refusal;
use crate::run::settings::CENTURY;

/// The memory store is held directly, which spares it boxed futures, timers and renewals.
pub(super) enum Ids {
    Memory(MemoryStore),
    Other(Arc<dyn Store>),
}

pub(super) enum Held<'a> {
    Memory(MemoryClaim<'a>),
    Lease(Lease),
}

impl Ids {
    pub(super) fn new(store: impl Store) -> Self {
        match (&store as &dyn Any).downcast_ref::<MemoryStore>() {
            Some(memory) => Self::Memory(memory.clone()),
            None => Self::Other(Arc::new(store)),
        }
    }

    /// `Err` is the answer for an event that is not ours to handle.
    #[inline]
    pub(super) async fn claim(
        &self,
        event: &RawEvent,
        limits: &Limits,
        under_way: TaskTrackerToken,
    ) -> Result<Held<'_>, Outcome> {
        match self {
            Self::Memory(store) => {
                // This claim dies with its holder, so its lease need never end.
                let (digest, token) = (store.digest(event.event_key()), Token::random());
                let claimed_at = store.now();
                acquired(store.claim_digest(digest, token, claimed_at, CENTURY))?;
                Ok(Held::Memory(MemoryClaim {
                    store,
                    digest,
                    token,
                    claimed_at,
                    retention: limits.retention,
                    succeeded: false,
                    _under_way: under_way,
                }))
            }
            Self::Other(store) => {
                let (claim, lease) =
                    Box::pin(Lease::claim(store, event, limits, under_way)).await?;
                acquired(claim)?;
                Ok(Held::Lease(lease))
            }
        }
    }
}

#[inline]
fn acquired(claim: Claim) -> Result<(), Outcome> {
    match claim {
        Claim::Acquired => Ok(()),
        Claim::InFlight => Err(Refusal::InFlight.into()),
        Claim::Done => Err(Outcome::Duplicate),
    }
}

impl Held<'_> {
    /// Marks the id done or frees it. Dropping the claim frees it too.
    #[inline]
    pub(super) async fn settle(self, succeeded: bool) {
        match self {
            Self::Memory(mut claim) => {
                claim.succeeded = succeeded;
                drop(claim);
            }
            Self::Lease(lease) => Box::pin(lease.settle(succeeded)).await,
        }
    }
}

pub(super) struct MemoryClaim<'a> {
    store: &'a MemoryStore,
    digest: Digest,
    token: Token,
    /// Retention counts from here, which spares a reading of the clock and still covers the window.
    claimed_at: Moment,
    retention: Duration,
    succeeded: bool,
    _under_way: TaskTrackerToken,
}

impl Drop for MemoryClaim<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.succeeded {
            self.store
                .complete_digest(self.digest, self.claimed_at, self.retention);
        } else {
            self.store.release_digest(self.digest, self.token);
        }
    }
}
