//! A durable connection to the file, and its turn at the write lock.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use sqlx::{Executor, SqliteConnection, SqlitePool};
use tokio::sync::{Mutex, MutexGuard};

use super::{SqliteStore, result_code};
use crate::Error;
use crate::driver::{Fault, Link, check_format};
use crate::sql::{SWEEP_ROWS, open_beside};

/// SQL for the time in milliseconds. It is the same throughout a statement.
macro_rules! now {
    () => {
        "CAST(unixepoch('subsec') * 1000 AS INTEGER)"
    };
}
pub(super) use now;

#[derive(Clone)]
pub(super) struct File {
    pool: SqlitePool,
    /// Our own connections queue here, which is fairer and quicker than polling the file's lock.
    turn: Arc<Mutex<()>>,
}

pub(super) struct Session {
    pub(super) connection: SqliteConnection,
    turn: Arc<Mutex<()>>,
}

/// A transaction that holds the write lock. Unless it is ended, its session must be dropped.
pub(super) struct Writing<'a> {
    connection: &'a mut SqliteConnection,
    _turn: MutexGuard<'a, ()>,
}

impl File {
    pub(super) fn new(pool: SqlitePool) -> Self {
        let turn = Arc::default();
        Self { pool, turn }
    }

    pub(super) fn link<S: ?Sized + Send + 'static>(&self, boxed: fn(Session) -> Box<S>) -> Link<S> {
        let file = self.clone();
        Link::new(move || {
            let session = file.clone().open();
            async move { session.await.map(boxed) }
        })
    }

    pub(super) async fn open(self) -> Result<Session, Fault> {
        let options = (*self.pool.connect_options()).clone().shared_cache(false);
        let mut connection = loop {
            // Processes that turn WAL on together are refused at once, not made to wait.
            match open_beside(&self.pool, options.clone()).await {
                Err(error) if is_busy(&error) => tokio::time::sleep(Duration::from_millis(5)).await,
                Err(error) => {
                    let path = options.get_filename();
                    return Err(Error::Database(format!("cannot open {path:?}: {error}")).into());
                }
                Ok(connection) => break connection,
            }
        };
        make_durable(&mut connection).await?;
        let mut session = Session {
            connection,
            turn: self.turn,
        };
        session.create_tables().await?;
        Ok(session)
    }
}

async fn make_durable(connection: &mut SqliteConnection) -> Result<(), Fault> {
    // `secure_delete` overwrites a finished event's body, which would otherwise stay in the file.
    let settings = "PRAGMA busy_timeout = 5000; PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON;
                    PRAGMA secure_delete = ON";
    connection.execute(settings).await?;
    let (path, journal): (String, String) = sqlx::query_as(
        "SELECT file, journal_mode FROM pragma_database_list, pragma_journal_mode
         WHERE name = 'main'",
    )
    .fetch_one(&mut *connection)
    .await?;
    if path.is_empty() {
        let advice = "an SQLite database in memory loses everything at exit: give a file's path";
        return Err(Error::Setup(advice.into()).into());
    }
    if matches!(&*journal, "off" | "memory") {
        connection.execute("PRAGMA journal_mode = DELETE").await?;
    }
    // A process killed in mid-commit can leave a row that is readable but not yet on disk, and we
    // would vouch for it as a duplicate. A checkpoint syncs the log first, even if it then fails.
    let _ = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").await;
    Ok(())
}

impl Session {
    async fn create_tables(&mut self) -> Result<(), Fault> {
        let created = "SELECT count(*) FROM sqlite_schema WHERE name = 'limbo_verify_format'";
        let created = sqlx::query_scalar::<_, bool>(created);
        if !created.fetch_one(&mut self.connection).await? {
            let mut tx = self.begin().await?;
            tx.execute(SqliteStore::SCHEMA).await?;
            tx.commit().await?;
        }
        let format = sqlx::query_scalar("SELECT max(version) FROM limbo_verify_format");
        Ok(check_format(format.fetch_one(&mut self.connection).await?)?)
    }

    /// Waits for the write lock for as long as the caller does.
    ///
    /// SQLite's own waiting backs off to ten tries a second, which can miss every gap that a busy
    /// neighbour leaves. This tries every millisecond.
    pub(super) async fn begin(&mut self) -> sqlx::Result<Writing<'_>> {
        const BEGIN: &str = "PRAGMA busy_timeout = 1; BEGIN IMMEDIATE; PRAGMA busy_timeout = 5000";
        let turn = self.turn.lock().await;
        while let Err(error) = self.connection.execute(BEGIN).await {
            if !is_busy(&error) {
                return Err(error);
            }
        }
        Ok(Writing {
            connection: &mut self.connection,
            _turn: turn,
        })
    }

    pub(super) async fn remove_expired(&mut self) -> Result<bool, Fault> {
        const SWEEPS: [&str; 3] = [
            concat!(
                "DELETE FROM limbo_verify_ids WHERE key IN (
                     SELECT key FROM limbo_verify_ids WHERE expires_at <= ",
                now!(),
                " LIMIT ?)"
            ),
            concat!(
                "DELETE FROM limbo_verify_inbox WHERE number IN (
                     SELECT number FROM limbo_verify_inbox WHERE state = 'done' AND due_at <= ",
                now!(),
                " LIMIT ?)"
            ),
            concat!(
                "DELETE FROM limbo_verify_effects WHERE key IN (
                     SELECT key FROM limbo_verify_effects AS effect WHERE expires_at <= ",
                now!(),
                " AND NOT EXISTS (
                     SELECT 1 FROM limbo_verify_inbox WHERE key = effect.key AND state <> 'done')
                 LIMIT ?)"
            ),
        ];
        let mut tx = self.begin().await?;
        let mut more = false;
        for sweep in SWEEPS {
            let swept = sqlx::query(sweep)
                .bind(SWEEP_ROWS)
                .execute(&mut *tx)
                .await?;
            more |= swept.rows_affected() == SWEEP_ROWS.unsigned_abs();
        }
        tx.commit().await?;
        Ok(more)
    }
}

fn is_busy(error: &sqlx::Error) -> bool {
    const BUSY: i32 = 5;
    error.as_database_error().and_then(result_code) == Some(BUSY)
}

impl Writing<'_> {
    pub(super) async fn commit(self) -> sqlx::Result<()> {
        self.connection.execute("COMMIT").await.map(drop)
    }
}

impl Deref for Writing<'_> {
    type Target = SqliteConnection;

    fn deref(&self) -> &SqliteConnection {
        self.connection
    }
}

impl DerefMut for Writing<'_> {
    fn deref_mut(&mut self) -> &mut SqliteConnection {
        self.connection
    }
}
