use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use limbo_verify::receiver::{Claim, EventKey, Store, StoreError, Token, async_trait};

use super::Backend;
use crate::Error;

/// The store that a URL names, for a program that leaves the choice to its configuration.
///
/// ```no_run
/// # async fn open() -> Result<(), Box<dyn std::error::Error>> {
/// let url = std::env::var("STORE_URL")?;
/// let store = limbo_verify_store::AnyStore::connect(&url, "billing").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct AnyStore {
    store: Arc<dyn Store>,
}

impl AnyStore {
    /// Connects to `sqlite:PATH`, `postgres://…`, `redis://…` or `rediss://…`, as the `connect` of
    /// that backend's own store does. `name` is the endpoint's.
    pub async fn connect(url: &str, name: &str) -> Result<Self, Error> {
        let store: Arc<dyn Store> = match Backend::of(url)?.0 {
            #[cfg(feature = "sqlite")]
            Backend::Sqlite => Arc::new(crate::SqliteStore::connect(url, name).await?),
            #[cfg(feature = "postgres")]
            Backend::Postgres => Arc::new(crate::PostgresStore::connect(url, name).await?),
            #[cfg(feature = "redis")]
            Backend::Redis => Arc::new(crate::RedisStore::connect(url, name).await?),
            #[allow(unreachable_patterns, reason = "reachable when a feature is off")]
            backend => return Err(backend.not_built()),
        };
        Ok(Self { store })
    }
}

#[async_trait]
impl Store for AnyStore {
    async fn prepare(&self) -> Result<(), StoreError> {
        self.store.prepare().await
    }

    fn group(&self) -> Option<&limbo_verify::backend::Group> {
        self.store.group()
    }

    async fn claim(
        &self,
        key: EventKey<'_>,
        token: Token,
        lease: Duration,
    ) -> Result<Claim, StoreError> {
        self.store.claim(key, token, lease).await
    }

    async fn renew(
        &self,
        key: EventKey<'_>,
        token: Token,
        lease: Duration,
    ) -> Result<bool, StoreError> {
        self.store.renew(key, token, lease).await
    }

    async fn complete(&self, key: EventKey<'_>, retention: Duration) -> Result<(), StoreError> {
        self.store.complete(key, retention).await
    }

    async fn release(&self, key: EventKey<'_>, token: Token) -> Result<(), StoreError> {
        self.store.release(key, token).await
    }
}

impl fmt::Debug for AnyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyStore").finish_non_exhaustive()
    }
}
