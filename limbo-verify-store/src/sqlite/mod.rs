//! SQLite: one file, shared by any number of processes on one machine.

mod ids;
mod inbox;
mod session;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use limbo_verify::{Event, Provider};
use sqlx::error::DatabaseError;
use sqlx::sqlite::{SqliteConnectOptions, SqliteError, SqliteJournalMode};
use sqlx::{Connection, SqliteConnection, SqlitePool};
use tokio::sync::Mutex;

use self::session::{File, Session, now};
use crate::driver::{Backend, Fault, IdSession, Ids, Link, millis, store_by_ids};
use crate::inbox::session::InboxSession;
use crate::sql::{database, log_skipped};
use crate::{Error, TxError};

/// How long `once_in_tx` waits for another connection's write lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);
/// Other connections try for the lock every millisecond, so a gap this long lets one in.
const GAP: Duration = Duration::from_millis(2);

/// Ids in an SQLite file, which the processes of one machine can share. Clones share a connection.
///
/// ```no_run
/// use limbo_verify::{Limbo, Receiver, Verifier};
/// use limbo_verify_store::SqliteStore;
///
/// # async fn open() -> Result<(), Box<dyn std::error::Error>> {
/// let store = SqliteStore::connect("sqlite:webhooks.db", "billing").await?;
/// let receiver = Receiver::start(Verifier::<Limbo>::from_env()?, store).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SqliteStore {
    pub(crate) ids: Ids,
    file: File,
    /// SQLite has one writer at a time, so one connection serves every `once_in_tx`.
    transactions: Arc<Mutex<Option<Session>>>,
}

impl SqliteStore {
    /// The SQL that creates the tables, for those who apply it themselves.
    pub const SCHEMA: &str = include_str!("../../sql/sqlite.sql");

    /// A store in the file that `pool` opens. `name` is the endpoint's.
    ///
    /// The store opens its own connections with the pool's settings, and makes their commits
    /// durable whatever those say. It leaves the file's journal mode alone; WAL suits it best.
    pub fn new(pool: SqlitePool, name: &str) -> Self {
        let file = File::new(pool);
        let link = file.link(|session| Box::new(session) as Box<dyn IdSession>);
        Self {
            ids: Ids::new(name, link),
            file,
            transactions: Arc::default(),
        }
    }

    /// Opens `sqlite:PATH` in WAL mode, and creates the file and tables if they are missing.
    pub async fn connect(url: &str, name: &str) -> Result<Self, Error> {
        let store = Self::new(pool(url)?, name);
        store.ids.prepare().await?;
        Ok(store)
    }

    /// Runs `handler` in a transaction that also records the event, so that its writes happen
    /// exactly once. If the event is already recorded, it succeeds without running `handler`.
    ///
    /// The transaction holds the file's only write lock: keep it short, and write through the
    /// connection given and no other.
    ///
    /// ```no_run
    /// use limbo_verify::{Event, Limbo};
    /// use limbo_verify_store::sqlx::{self, SqliteConnection};
    ///
    /// async fn count(event: Event<Limbo>, tx: &mut SqliteConnection) -> sqlx::Result<()> {
    ///     sqlx::query("INSERT INTO seen (id) VALUES (?)").bind(event.id).execute(tx).await?;
    ///     Ok(())
    /// }
    ///
    /// # async fn work(inbox: limbo_verify_store::SqlInbox, store: limbo_verify_store::SqliteStore) {
    /// let worker = inbox.worker().start(move |event| store.once_in_tx(event, count)).await;
    /// # }
    /// ```
    pub fn once_in_tx<P, H, E>(
        &self,
        event: Event<P>,
        handler: H,
    ) -> impl Future<Output = Result<(), TxError<E>>> + use<P, H, E>
    where
        P: Provider,
        H: AsyncFnOnce(Event<P>, &mut SqliteConnection) -> Result<(), E>,
    {
        let store = self.clone();
        async move {
            let mut slot = store.transactions.lock().await;
            // Out of its slot, the connection closes and rolls back if this future is dropped.
            let mut session = match slot.take() {
                Some(session) => session,
                None => {
                    store.ids.prepare().await?;
                    store.file.clone().open().await.map_err(Error::from)?
                }
            };
            let locked =
                |_| Error::Database(format!("the file stayed locked for {LOCK_PATIENCE:?}"));
            let begin = tokio::time::timeout(LOCK_PATIENCE, session.begin());
            let mut tx = begin.await.map_err(locked)?.map_err(database)?;
            let began = Instant::now();

            let key = store.ids.key(event.key());
            let record = sqlx::query(concat!(
                "INSERT INTO limbo_verify_effects (key, event, expires_at) VALUES (?, ?, ",
                now!(),
                " + ?) ON CONFLICT DO NOTHING"
            ));
            let record = record.bind(key.digest().to_vec()).bind(key.as_bytes());
            let record = record.bind(millis(P::RETENTION)).execute(&mut *tx);
            let is_new = record.await.map_err(database)?.rows_affected() == 1;
            let result = {
                // This tells sqlx of the transaction, so that a `begin` in the handler nests.
                let mut tx = tx.begin_with("SAVEPOINT handler").await.map_err(database)?;
                let result = match is_new {
                    true => handler(event, &mut tx).await,
                    false => {
                        log_skipped(event.key());
                        Ok(())
                    }
                };
                if result.is_ok() {
                    tx.commit().await.map_err(database)?;
                } else if tx.rollback().await.is_err() {
                    return result.map_err(TxError::Handler);
                }
                result
            };
            drop(tx);
            *slot = Some(session);
            if began.elapsed() > 5 * GAP {
                tokio::time::sleep(GAP).await;
            }
            result.map_err(TxError::Handler)
        }
    }
}

store_by_ids!(SqliteStore);

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqliteStore").field(&self.ids).finish()
    }
}

pub(crate) fn inbox(pool: SqlitePool) -> Link<dyn InboxSession> {
    File::new(pool).link(|session| Box::new(session) as Box<dyn InboxSession>)
}

pub(crate) fn pool(url: &str) -> Result<SqlitePool, Error> {
    let options = SqliteConnectOptions::from_str(&Backend::Sqlite.url(url)?)
        .map_err(|cause| Backend::Sqlite.bad_url(cause))?
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal);
    Ok(SqlitePool::connect_lazy_with(options))
}

pub(crate) fn cure(error: &(dyn DatabaseError + 'static)) -> Option<fn(Error) -> Fault> {
    const TOO_BIG: i32 = 18;
    const CONSTRAINT: i32 = 19;
    matches!(result_code(error)?, TOO_BIG | CONSTRAINT).then_some(Fault::Row)
}

fn result_code(error: &(dyn DatabaseError + 'static)) -> Option<i32> {
    error.try_downcast_ref::<SqliteError>()?;
    Some(error.code()?.parse::<i32>().ok()? & 0xff)
}
