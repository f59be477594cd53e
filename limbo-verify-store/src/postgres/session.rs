//! A connection of our own. It sets nothing for the session, which a pooler would pass to others.

use sqlx::{ConnectOptions, Connection, Executor, PgConnection, PgPool};

use super::PostgresStore;
use crate::driver::{Fault, Link, check_format};
use crate::sql::{SWEEP_ROWS, open_beside};

/// A condition that is always true, and makes this transaction's commit wait for the disk.
macro_rules! durably {
    () => {
        "(SELECT CASE current_setting('synchronous_commit')
                 WHEN 'off' THEN set_config('synchronous_commit', 'on', true) = 'on' ELSE true END)"
    };
}
pub(super) use durably;

const CREATED: &str = "SELECT EXISTS (SELECT FROM pg_catalog.pg_class
                       WHERE relname = 'limbo_verify_format' AND pg_table_is_visible(oid))";
/// The lock's number is "limbover" in ASCII.
const BEGIN_CREATION: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(7811895310389372274)";

const SWEEPS: [&str; 3] = [
    "DELETE FROM limbo_verify_ids WHERE key = ANY (ARRAY(
         SELECT key FROM limbo_verify_ids WHERE expires_at <= now()
         ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED))",
    "DELETE FROM limbo_verify_inbox WHERE key = ANY (ARRAY(
         SELECT key FROM limbo_verify_inbox WHERE state = 'done' AND due_at <= now()
         ORDER BY due_at LIMIT $1 FOR UPDATE SKIP LOCKED))",
    "DELETE FROM limbo_verify_effects WHERE key = ANY (ARRAY(
         SELECT key FROM limbo_verify_effects AS effect WHERE expires_at <= now()
         AND NOT EXISTS (SELECT FROM limbo_verify_inbox WHERE key = effect.key AND state <> 'done')
         ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED))",
];

pub(super) struct Session {
    connection: PgConnection,
    uses: u64,
}

pub(super) fn link<S: ?Sized + Send + 'static>(
    pool: PgPool,
    boxed: fn(Session) -> Box<S>,
) -> Link<S> {
    Link::new(move || {
        let session = Session::open(pool.clone());
        async move { session.await.map(boxed) }
    })
}

impl Session {
    async fn open(pool: PgPool) -> Result<Self, Fault> {
        let options = (*pool.connect_options()).clone();
        // A pool retries a refused connection until its time is up, and then hides the cause.
        options.connect().await?.close().await?;
        let mut connection = open_beside(&pool, options).await?;

        if !is_created(&mut connection).await? {
            connection.execute(BEGIN_CREATION).await?;
            if !is_created(&mut connection).await? {
                connection.execute(PostgresStore::SCHEMA).await?;
            }
            connection.execute("COMMIT").await?;
        }
        let found = "SELECT coalesce(max(version), 0), current_setting('fsync')::bool
                     FROM limbo_verify_format";
        let (format, syncs): (i64, bool) = sqlx::query_as(found).fetch_one(&mut connection).await?;
        check_format(format)?;
        if !syncs {
            tracing::warn!("PostgreSQL runs with fsync off, so a power cut can lose events");
        }
        Ok(Self {
            connection,
            uses: 0,
        })
    }

    /// A plan made while a table was small scans all of it, and PostgreSQL would keep that plan
    /// until it next analyses the table. So statements are planned afresh as their use grows.
    pub(super) async fn connection(&mut self) -> sqlx::Result<&mut PgConnection> {
        self.uses += 1;
        if self.uses >= 16 && (self.uses.is_power_of_two() || self.uses.is_multiple_of(1024)) {
            self.connection.clear_cached_statements().await?;
        }
        Ok(&mut self.connection)
    }

    pub(super) async fn remove_expired(&mut self) -> Result<bool, Fault> {
        let mut more = false;
        for sweep in SWEEPS {
            let sweep = sqlx::query(sweep).bind(SWEEP_ROWS);
            let swept = sweep.execute(self.connection().await?).await?;
            more |= swept.rows_affected() == SWEEP_ROWS.unsigned_abs();
        }
        Ok(more)
    }
}

async fn is_created(connection: &mut PgConnection) -> sqlx::Result<bool> {
    sqlx::query_scalar(CREATED).fetch_one(connection).await
}

/// One field of every row, as an array for `unnest`.
pub(super) fn column<'a, R, T>(rows: &'a [R], field: impl Fn(&'a R) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}
