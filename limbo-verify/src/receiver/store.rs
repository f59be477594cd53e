use std::any::Any;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use async_trait::async_trait;

use crate::run::group::Group;

/// Any failure of a store. It is logged, so it must hold no password and no payload.
pub type StoreError = Box<dyn std::error::Error + Send + Sync>;

/// Remembers which events are being handled and which are done.
///
/// Every method is atomic across all who share the store, reads the store's own clock, and may be
/// cancelled at any `await`. Receivers call them on [a thread of their own](crate::backend::spawn),
/// which they must not block. A store shared by several services also scopes keys by an endpoint
/// name of its own. `limbo-verify-store` has durable stores, and a suite to test yours with.
#[async_trait]
pub trait Store: Any + Send + Sync {
    /// Runs when a receiver starts: connects, and creates whatever is missing.
    async fn prepare(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Where a receiver that starts on it is noted, for a handle that drains all that it started.
    fn group(&self) -> Option<&Group> {
        None
    }

    /// Takes the id for `token` until `lease` has passed, unless it is done or under a live lease.
    async fn claim(
        &self,
        key: EventKey<'_>,
        token: Token,
        lease: Duration,
    ) -> Result<Claim, StoreError>;

    /// Makes the lease end `lease` from now if `token` holds it, and says whether it did.
    async fn renew(
        &self,
        key: EventKey<'_>,
        token: Token,
        lease: Duration,
    ) -> Result<bool, StoreError>;

    /// Marks the id done for `retention`, whoever holds it, and even if no one does.
    async fn complete(&self, key: EventKey<'_>, retention: Duration) -> Result<(), StoreError>;

    /// Frees the id if `token` holds it. Never removes a done mark.
    async fn release(&self, key: EventKey<'_>, token: Token) -> Result<(), StoreError>;
}

/// A store's answer to a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// The caller holds the lease, and handles the event.
    Acquired,
    /// Someone else holds a live lease.
    InFlight,
    /// The event has been handled.
    Done,
}

/// What makes two deliveries the same event. Tenant and id are any text, of any length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct EventKey<'a> {
    /// The provider's [name](crate::Provider::NAME).
    pub provider: &'a str,
    /// The tenant, in a receiver that has them.
    pub tenant: Option<&'a str>,
    /// The signed id from the body.
    pub id: &'a str,
}

impl<'a> EventKey<'a> {
    /// A key from its parts.
    pub fn new(provider: &'a str, tenant: Option<&'a str>, id: &'a str) -> Self {
        Self {
            provider,
            tenant,
            id,
        }
    }
}

/// Tells the owner of a lease from whoever claims the id after that lease has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(u64);

impl Token {
    /// A new token.
    #[inline]
    pub fn random() -> Self {
        Self(RandomState::new().hash_one(()))
    }

    /// The number for a store to keep.
    pub fn get(self) -> u64 {
        self.0
    }
}
