//! PostgreSQL. Every write is one statement that commits by itself, so a replica that freezes
//! holds no lock, and each takes its row locks in the order of the keys, so none can deadlock.

mod ids;
mod inbox;
mod session;
mod url;

use std::fmt;
use std::sync::Arc;

use limbo_verify::{Event, Provider};
use sqlx::error::DatabaseError;
use sqlx::postgres::PgDatabaseError;
use sqlx::{PgConnection, PgPool};
use tokio::sync::OnceCell;

use self::session::{durably, link};
use crate::driver::{Fault, IdSession, Ids, Link, millis, store_by_ids};
use crate::inbox::session::InboxSession;
use crate::sql::{database, log_skipped};
use crate::{Error, TxError};

/// Ids in PostgreSQL, for any number of replicas. Clones share a connection.
///
/// ```no_run
/// use limbo_verify::{Limbo, Receiver, Verifier};
/// use limbo_verify_store::{PostgresStore, sqlx::PgPool};
///
/// # async fn open(pool: PgPool) -> Result<(), limbo_verify::SetupError> {
/// let store = PostgresStore::new(pool, "billing");
/// let receiver = Receiver::start(Verifier::<Limbo>::from_env()?, store).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PostgresStore {
    pub(crate) ids: Ids,
    pool: PgPool,
    prepared: Arc<OnceCell<()>>,
}

impl PostgresStore {
    /// The SQL that creates the tables, for those who apply it themselves.
    pub const SCHEMA: &str = include_str!("../../sql/postgres.sql");

    /// A store in the database that `pool` connects to. `name` is the endpoint's.
    ///
    /// The store opens one connection beyond the pool's limit, with the pool's settings, so that
    /// busy handlers cannot hold up a claim. Its commits are durable even where
    /// `synchronous_commit` is off.
    pub fn new(pool: PgPool, name: &str) -> Self {
        let link = link(pool.clone(), |session| {
            Box::new(session) as Box<dyn IdSession>
        });
        Self {
            ids: Ids::new(name, link),
            pool,
            prepared: Arc::default(),
        }
    }

    /// Connects to `postgres://…`, and creates the tables if they are missing. For TLS add
    /// `?sslmode=verify-full`, and `&sslrootcert=PATH` for a private authority.
    pub async fn connect(url: &str, name: &str) -> Result<Self, Error> {
        let store = Self::new(pool(url)?, name);
        store.ids.prepare().await?;
        Ok(store)
    }

    /// Runs `handler` in a transaction that also records the event, so that its writes happen
    /// exactly once. If the event is already recorded, it succeeds without running `handler`.
    ///
    /// The transaction comes from the pool. A second copy of the event waits for it to end.
    ///
    /// ```no_run
    /// use limbo_verify::{Event, Limbo};
    /// use limbo_verify_store::sqlx::{self, PgConnection};
    ///
    /// async fn count(event: Event<Limbo>, tx: &mut PgConnection) -> sqlx::Result<()> {
    ///     sqlx::query("INSERT INTO seen (id) VALUES ($1)").bind(event.id).execute(tx).await?;
    ///     Ok(())
    /// }
    ///
    /// # async fn work(inbox: limbo_verify_store::SqlInbox, store: limbo_verify_store::PostgresStore) {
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
        H: AsyncFnOnce(Event<P>, &mut PgConnection) -> Result<(), E>,
    {
        let store = self.clone();
        async move {
            store
                .prepared
                .get_or_try_init(|| store.ids.prepare())
                .await?;
            let mut tx = store.pool.begin().await.map_err(database)?;

            let key = store.ids.key(event.key());
            let record = sqlx::query(
                "INSERT INTO limbo_verify_effects (key, event, expires_at)
                 VALUES ($1, $2, now() + $3 * interval '1 millisecond') ON CONFLICT DO NOTHING",
            );
            let record = record.bind(key.digest()).bind(key.as_bytes());
            let record = record.bind(millis(P::RETENTION)).execute(&mut *tx);
            if record.await.map_err(database)?.rows_affected() == 1 {
                handler(event, &mut tx).await.map_err(TxError::Handler)?;
            } else {
                log_skipped(event.key());
            }

            // After an error that the handler ignored, COMMIT would roll back and report success.
            // This statement fails instead.
            let check = concat!(
                "SELECT FROM limbo_verify_effects WHERE key = $1 AND ",
                durably!()
            );
            let check = sqlx::query(check).bind(key.digest()).fetch_one(&mut *tx);
            check.await.map_err(database)?;
            Ok(tx.commit().await.map_err(database)?)
        }
    }
}

store_by_ids!(PostgresStore);

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PostgresStore").field(&self.ids).finish()
    }
}

pub(crate) fn inbox(pool: PgPool) -> Link<dyn InboxSession> {
    link(pool, |session| Box::new(session) as Box<dyn InboxSession>)
}

pub(crate) fn pool(url: &str) -> Result<PgPool, Error> {
    Ok(PgPool::connect_lazy_with(url::options(url)?))
}

pub(crate) fn cure(error: &(dyn DatabaseError + 'static)) -> Option<fn(Error) -> Fault> {
    let code = error.try_downcast_ref::<PgDatabaseError>()?.code();
    match code.get(..2)? {
        // Bad data, a constraint, a size limit, a trigger's exception.
        "22" | "23" | "54" | "P0" => Some(Fault::Row),
        // Possible where the default isolation is stricter than read committed.
        "40" => Some(Fault::Conflict),
        _ => None,
    }
}
