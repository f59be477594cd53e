//! Handlers' transactions, on a share of the user's pool.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use limbo_verify::receiver::{Token, async_trait};
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool, Transaction};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Postgres;
use super::connection::{DURABLY, script};
use crate::Error;
use crate::sql::{CommitError, Finish, Transactions, failure};

/// How long a connection is kept for the next handler before it goes back to the pool.
const REUSE: Duration = Duration::from_millis(5);
/// How long a cancelled statement may keep its connection before that is closed.
const ROLLBACK: Duration = Duration::from_secs(3600);
/// How long a statement of ours may wait in a handler's transaction, whose own limit leaves it out.
const PATIENCE: Duration = Duration::from_secs(600);

type Tx = Transaction<'static, sqlx::Postgres>;

/// The part of one pool that handlers may hold, however many stores use that pool.
#[derive(Debug)]
pub(super) struct Share {
    pool: PgPool,
    permits: Arc<Semaphore>,
    pub(super) owner: u32,
    /// Each has begun its next transaction in the message that committed the last. That saves a
    /// round trip, and the two that the pool spends on testing a connection.
    spare: Mutex<Vec<(Tx, Instant)>>,
}

impl Share {
    pub(super) fn of(pool: &PgPool) -> Arc<Self> {
        static SHARES: Mutex<Vec<Weak<Share>>> = Mutex::new(Vec::new());
        let mut shares = SHARES.lock().unwrap_or_else(PoisonError::into_inner);
        shares.retain(|share| share.strong_count() > 0);
        let is_this = |share: &Arc<Self>| std::ptr::eq(share.pool.options(), pool.options());
        shares
            .iter()
            .filter_map(Weak::upgrade)
            .find(is_this)
            .unwrap_or_else(|| {
                let all = pool.options().get_max_connections() as usize;
                let share = Arc::new(Self {
                    pool: pool.clone(),
                    permits: Arc::new(Semaphore::new((all - all.div_ceil(4)).max(1))),
                    owner: (Token::random().get() >> 33) as u32,
                    spare: Mutex::default(),
                });
                shares.push(Arc::downgrade(&share));
                share
            })
    }

    fn begin(&self) -> String {
        format!(
            "BEGIN; SET LOCAL application_name = 'limbo-verify handler {}'",
            self.owner
        )
    }

    fn spare(&self) -> MutexGuard<'_, Vec<(Tx, Instant)>> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn keep(self: &Arc<Self>, tx: Tx) {
        let now = Instant::now();
        self.spare().push((tx, now));
        let expiry = Expiry(Arc::clone(self), now);
        tokio::spawn(async move {
            tokio::time::sleep(REUSE).await;
            drop(expiry);
        });
    }
}

/// Gives back a spare connection that was not used in time, or whose runtime is shutting down.
struct Expiry(Arc<Share>, Instant);

impl Drop for Expiry {
    fn drop(&mut self) {
        self.0.spare().retain(|(_, since)| *since > self.1);
    }
}

/// A handler's transaction.
#[derive(Debug)]
pub struct Open {
    share: Arc<Share>,
    held: Option<(Tx, OwnedSemaphorePermit)>,
}

#[async_trait]
impl Transactions for Postgres {
    type Connection = PgConnection;
    type Open = Open;

    async fn qualifier(self: Arc<Self>) -> Result<String, Error> {
        let (schema, _) = self.schema(true).await?;
        // sqlx names a connection's statements by counting. Where two connections share a backend,
        // or one changes its own, a statement is missing, is there twice, or is the other's. In
        // this order that shows whether a pooler reuses its last backend or takes them in turn.
        let mut pair = [self.open().await?, self.open().await?];
        for turn in [0, 0, 1, 1, 0, 1] {
            let probe = async {
                let mut tx = pair[turn].begin().await?;
                let query = [
                    "SELECT false AS limbo_verify",
                    "SELECT true AS limbo_verify",
                ][turn];
                let is_second: bool = sqlx::query_scalar(query).fetch_one(&mut *tx).await?;
                tx.commit().await?;
                Ok(is_second == (turn == 1))
            };
            let is_its_own = match probe.await.map_err(failure) {
                Err(error) if matches!(error.sqlstate(), Some("42P05" | "26000")) => false,
                result => result?,
            };
            if !is_its_own {
                return Err(Error::Setup(
                    "a pooler in transaction mode, such as PgBouncer, mixes up the prepared \
                     statements of handlers' transactions: use session mode, or have the pooler \
                     track them (`max_prepared_statements`). `statement-cache-capacity=0` in the URL \
                     also works, but only if every query on the pool is inside a transaction"
                        .into(),
                ));
            }
        }
        Ok(format!("{schema}."))
    }

    async fn begin(self: Arc<Self>, first: Option<String>) -> Result<(Open, bool), Error> {
        let share = Arc::clone(&self.share);
        let permit = Arc::clone(&share.permits).acquire_owned().await;
        let permit = permit.map_err(|_| failure(sqlx::Error::PoolClosed))?;
        let spare = share
            .spare()
            .pop()
            .filter(|(_, since)| since.elapsed() < 2 * REUSE);
        let tx = match spare {
            Some((tx, _)) => tx,
            None => share
                .pool
                .begin_with(AssertSqlSafe(share.begin()))
                .await
                .map_err(failure)?,
        };
        let mut open = Open {
            share,
            held: Some((tx, permit)),
        };
        let gave_a_row = match first {
            Some(first) => !open.run(first).await.map_err(failure)?.is_empty(),
            None => false,
        };
        Ok((open, gave_a_row))
    }

    async fn commit(mut open: Open, finish: Option<Finish<'_>>) -> Result<(), CommitError> {
        // After an error that the handler ignored, COMMIT would roll back and report success, so
        // something goes before it. The savepoint fails if the handler ended the transaction itself.
        let all = format!(
            "{}SAVEPOINT limbo_verify; COMMIT; {}",
            finish.map_or(DURABLY.into(), call),
            open.share.begin(),
        );
        match open.run(all).await.map_err(failure) {
            Ok(_) => {
                open.held
                    .take()
                    .into_iter()
                    .for_each(|(tx, _permit)| open.share.keep(tx));
                Ok(())
            }
            Err(error) if error.sqlstate() == Some("LV001") => Err(CommitError::Superseded),
            Err(error) => Err(CommitError::Failed(error)),
        }
    }
}

/// The procedure is in the second migration. It also makes the commit durable.
fn call(finish: Finish<'_>) -> String {
    let (sql, ticket, qualifier) = (finish.endpoint.sql, finish.ticket, finish.qualifier);
    format!(
        "CALL {qualifier}limbo_verify_finish({}, {}, {}, {}, {});",
        sql.bytes(qualifier.trim_end_matches('.')),
        ticket.number,
        ticket.version,
        sql.bytes(&finish.effect),
        finish.endpoint.keep_millis(),
    )
}

impl Open {
    async fn run(&mut self, sql: String) -> sqlx::Result<Vec<sqlx::postgres::PgRow>> {
        let rows = tokio::time::timeout(PATIENCE, script(self, sql)).await;
        rows.map_err(std::io::Error::from)?
    }
}

impl Deref for Open {
    type Target = PgConnection;

    fn deref(&self) -> &PgConnection {
        &self.held.as_ref().expect("taken only at the end").0
    }
}

impl DerefMut for Open {
    fn deref_mut(&mut self) -> &mut PgConnection {
        &mut self.held.as_mut().expect("taken only at the end").0
    }
}

/// A statement that was cancelled here goes on at the server, and its connection stays part of the
/// share until that ends. Otherwise a lock would take the whole pool, one time limit at a time.
impl Drop for Open {
    fn drop(&mut self) {
        if let (Some((tx, permit)), Ok(runtime)) = (self.held.take(), Handle::try_current()) {
            runtime.spawn(async move {
                let _ = tokio::time::timeout(ROLLBACK, tx.rollback()).await;
                drop(permit);
            });
        }
    }
}
