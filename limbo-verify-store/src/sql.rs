//! What SQLite and PostgreSQL share.

use limbo_verify::receiver::EventKey;
use sqlx::{Database, Pool};

use crate::Error;
use crate::driver::Fault;

/// The first half of the SHA-256 of a [`StoredKey`](crate::driver::StoredKey).
pub(crate) type Digest = [u8; 16];

/// How many expired rows of each table one sweep removes.
pub(crate) const SWEEP_ROWS: i64 = 500;

/// Opens a connection as `pool` would, its `after_connect` included, but outside its limit.
pub(crate) async fn open_beside<DB: Database>(
    pool: &Pool<DB>,
    options: <DB::Connection as sqlx::Connection>::Options,
) -> Result<DB::Connection, sqlx::Error> {
    let settings = pool.options().clone().min_connections(0);
    let twin = settings.connect_lazy_with(options);
    Ok(twin.acquire().await?.detach())
}

/// Says so when `once_in_tx` finds its event recorded, which a second call in one handler does too.
pub(crate) fn log_skipped(key: EventKey<'_>) {
    let EventKey { provider, id, .. } = key;
    tracing::warn!(
        provider,
        id,
        "once_in_tx has already committed for this event, and is skipped"
    );
}

pub(crate) fn database(error: sqlx::Error) -> Error {
    Error::Database(error.to_string())
}

impl From<sqlx::Error> for Fault {
    fn from(error: sqlx::Error) -> Self {
        let cure: fn(Error) -> Self = match error.as_database_error() {
            Some(refusal) => {
                #[cfg(feature = "sqlite")]
                let cure = crate::sqlite::cure(refusal);
                #[cfg(not(feature = "sqlite"))]
                let cure = None;
                #[cfg(feature = "postgres")]
                let cure = cure.or(crate::postgres::cure(refusal));
                cure.unwrap_or(Self::Other)
            }
            None => Self::Other,
        };
        cure(database(error))
    }
}
