//! A durable connection to the file, and its turn at the write lock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use limbo_verify::receiver::async_trait;
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{AssertSqlSafe, Executor, SqliteConnection};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::Sqlite;
use super::file::File;
use crate::Error;
use crate::sql::{Column, Connection, Fault, Mode, Row, Table, beside, failure};

/// Others try for the write lock every millisecond, so a gap this long lets one in. We leave one
/// whenever we have kept the lock for a spell.
const GAP: Duration = Duration::from_millis(2);
const SPELL: Duration = Duration::from_millis(100);

/// One handle's connections queue for this, which is fairer and quicker than polling the file.
#[derive(Debug, Default)]
pub(super) struct Turns {
    /// When this spell began, and when the lock was last let go.
    spell: Option<(Instant, Instant)>,
    /// The file has been found deleted or replaced, which only a restart puts right.
    lost: Option<Error>,
}

#[derive(Debug)]
pub(super) struct Session {
    pub(super) connection: SqliteConnection,
    pub(super) file: File,
    turns: Arc<Mutex<Turns>>,
    /// Held while a transaction is open.
    turn: Option<OwnedMutexGuard<Turns>>,
}

impl Session {
    pub(super) async fn open(
        database: &Sqlite,
        options: SqliteConnectOptions,
    ) -> Result<Self, Fault> {
        let options = options.shared_cache(false).row_buffer_size(2048);
        let mut connection = loop {
            // Processes that turn WAL on together are refused at once, not made to wait.
            match beside(&database.pool, options.clone())
                .acquire()
                .await
                .map_err(fault)
            {
                Err(Fault::Locked(_)) => tokio::time::sleep(GAP).await,
                Err(fault) => {
                    let (path, error) = (options.get_filename(), Error::from(fault));
                    let code = error.sqlstate().map(Into::into);
                    return Err(Error::caused(
                        format!("cannot open {path:?}: {error}"),
                        code,
                        error,
                    )
                    .into());
                }
                Ok(connection) => break connection.detach(),
            }
        };
        Ok(Self {
            file: File::at(make_durable(&mut connection).await?),
            connection,
            turns: Arc::clone(&database.turns),
            turn: None,
        })
    }

    /// Waits for the write lock for as long as the caller does.
    ///
    /// SQLite's own waiting backs off to ten tries a second, which can miss every gap that a busy
    /// neighbour leaves. This tries every millisecond.
    async fn begin(&mut self) -> Result<(), Fault> {
        const BEGIN: &str = "PRAGMA busy_timeout = 1; BEGIN IMMEDIATE; PRAGMA busy_timeout = 5000";
        let mut turn = Arc::clone(&self.turns).lock_owned().await;
        turn.lost.clone().map_or(Ok(()), Err)?;
        match turn.spell {
            Some((began, ended)) if ended.elapsed() < GAP && began.elapsed() < SPELL => {}
            spell => {
                if spell.is_some_and(|(_, ended)| ended.elapsed() < GAP) {
                    tokio::time::sleep(GAP).await;
                }
                turn.spell = Some((Instant::now(), Instant::now()));
            }
        }
        while let Err(fault) = self.connection.execute(BEGIN).await.map_err(fault) {
            if !matches!(fault, Fault::Locked(_)) {
                return Err(fault);
            }
        }
        self.turn = Some(turn);
        Ok(())
    }

    /// A commit to a file that the path no longer names is lost at the next start.
    fn end_turn(&mut self) -> Result<(), Error> {
        let Some(mut turn) = self.turn.take() else {
            return Ok(());
        };
        turn.spell = turn.spell.map(|(began, _)| (began, Instant::now()));
        self.file
            .check()
            .inspect_err(|error| turn.lost = Some(error.clone()))
    }
}

#[async_trait]
impl Connection for Session {
    async fn run(
        &mut self,
        sql: String,
        bound: Option<&Table<'_>>,
        mode: Mode,
    ) -> Result<Vec<Row>, Fault> {
        if mode != Mode::Read && self.turn.is_none() {
            self.begin().await?;
        }
        let sql = AssertSqlSafe(if mode == Mode::Commit {
            sql + "; COMMIT"
        } else {
            sql
        });
        let rows: Vec<SqliteRow> = match bound {
            None => self.connection.fetch_all(sqlx::raw_sql(sql)).await,
            Some(table) => {
                let cells = (0..table.rows())
                    .flat_map(|row| table.0.iter().map(move |(_, column)| (column, row)));
                let query = cells.fold(sqlx::query(sql), |query, (column, row)| match column {
                    Column::Ints(values) => query.bind(values[row]),
                    Column::Bytes(values) => query.bind(values[row]),
                });
                query.fetch_all(&mut self.connection).await
            }
        }
        .map_err(fault)?;
        if mode == Mode::Commit {
            self.end_turn()?;
        }
        Ok(rows.into_iter().map(Row::sqlite).collect())
    }

    async fn roll_back(&mut self) -> Result<(), Fault> {
        if self.turn.is_some() {
            // Some errors end the transaction by themselves, and a ROLLBACK with none open fails.
            self.connection
                .execute("SAVEPOINT any_open; ROLLBACK")
                .await?;
        }
        Ok(self.end_turn()?)
    }
}

/// Gives the file's path.
async fn make_durable(connection: &mut SqliteConnection) -> Result<String, Fault> {
    // `secure_delete` overwrites a body that is removed, which would otherwise stay in the file.
    let settings = "PRAGMA busy_timeout = 5000; PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON;
                    PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -16384";
    connection.execute(settings).await?;
    let (path, journal, encoding): (String, String, String) = sqlx::query_as(
        "SELECT file, journal_mode, encoding FROM pragma_database_list, pragma_journal_mode, pragma_encoding
         WHERE name = 'main'",
    )
    .fetch_one(&mut *connection)
    .await?;
    if path.is_empty() {
        let advice = "an SQLite database in memory loses everything at exit: give a file's path";
        return Err(Error::Setup(advice.into()).into());
    }
    // Our statements pass between bytes and text, which is only the same in UTF-8.
    if encoding != "UTF-8" {
        let advice = format!(
            "{path:?} is in {encoding}: copy it to a UTF-8 file with `sqlite3 OLD .dump | sqlite3 NEW`"
        );
        return Err(Error::Setup(advice).into());
    }
    if matches!(&*journal, "off" | "memory") {
        connection.execute("PRAGMA journal_mode = DELETE").await?;
    }
    // A process killed in mid-commit can leave a row that is readable but not yet on disk, and we
    // would vouch for it as a duplicate. A checkpoint syncs the log first, even if it then fails.
    let _ = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").await;
    Ok(path)
}

fn fault(error: sqlx::Error) -> Fault {
    const BUSY: u8 = 5;
    const TOO_BIG: u8 = 18;
    const CONSTRAINT: u8 = 19;
    let error = failure(error);
    match error
        .sqlstate()
        .and_then(|code| code.parse::<u32>().ok())
        .map(|code| code as u8)
    {
        Some(BUSY) => Fault::Locked(error),
        Some(TOO_BIG | CONSTRAINT) => Fault::Refused(error),
        _ => Fault::Broken(error),
    }
}
