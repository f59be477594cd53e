use super::{Backend, Ids, store_by_ids};
use crate::Error;

/// The store that a URL names, for a program that leaves the choice to its configuration.
///
/// ```no_run
/// # async fn open() -> Result<(), Box<dyn std::error::Error>> {
/// let url = std::env::var("STORE_URL")?;
/// let store = limbo_verify_store::AnyStore::connect(&url, "billing").await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct AnyStore {
    ids: Ids,
}

impl AnyStore {
    /// Connects to `sqlite:PATH`, `postgres://…`, `redis://…` or `rediss://…`, as the `connect` of
    /// that backend's own store does. `name` is the endpoint's.
    pub async fn connect(url: &str, name: &str) -> Result<Self, Error> {
        let ids = match Backend::of(url)?.0 {
            #[cfg(feature = "sqlite")]
            Backend::Sqlite => crate::SqliteStore::connect(url, name).await?.ids,
            #[cfg(feature = "postgres")]
            Backend::Postgres => crate::PostgresStore::connect(url, name).await?.ids,
            #[cfg(feature = "redis")]
            Backend::Redis => crate::RedisStore::connect(url, name).await?.ids,
            #[allow(unreachable_patterns, reason = "reachable when a feature is off")]
            backend => return Err(backend.not_built()),
        };
        Ok(Self { ids })
    }
}

store_by_ids!(AnyStore);
