//! Handlers' transactions. They run one after another, each under a savepoint, and those that were
//! waiting together share one commit. A handler that fails undoes only its own savepoint.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use limbo_verify::receiver::async_trait;
use sqlx::{Connection as _, SqliteConnection};
use tokio::sync::{OwnedMutexGuard, oneshot};

use super::Sqlite;
use super::connection::Session;
use crate::Error;
use crate::sql::{
    Column, CommitError, Connection, Fault, Finish, Mode, Table, Transactions, on_background,
};

/// No handler joins a batch that is older, since deliveries are waiting for the write lock.
const BATCH_TIME: Duration = Duration::from_millis(10);
/// How long a handler waits for another connection's write lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Batch {
    session: Option<Session>,
    /// Some errors roll the transaction back. A handler that goes on must not have its next
    /// statements commit by themselves, so SQLite asks this before each commit.
    may_commit: Arc<AtomicBool>,
    /// When the transaction began, if one is open.
    began: Option<Instant>,
    /// Numbers the savepoints, so that one can never be taken for another.
    handlers: u64,
    /// The number of the first in this transaction.
    first: u64,
    /// Ends the last handler's savepoint. It is sent ahead of the next statement.
    pending: String,
    /// The handlers whose work is in the transaction.
    waiting: Vec<oneshot::Sender<Result<(), CommitError>>>,
    has_committer: bool,
    /// After a shared commit has failed, this many more handlers commit alone, to find whose fault
    /// it was.
    alone: usize,
}

impl Batch {
    /// The session is out of its place meanwhile, so cancelling this closes it and rolls back.
    async fn commit(&mut self) {
        let (waiting, pending) = (
            std::mem::take(&mut self.waiting),
            std::mem::take(&mut self.pending),
        );
        let Some(mut session) = self.began.take().and_then(|_| self.session.take()) else {
            return;
        };
        let commit = async {
            session.run(pending, None, Mode::Write).await?;
            self.may_commit.store(true, SeqCst);
            session.run(String::new(), None, Mode::Commit).await
        };
        let result = commit.await.map(drop).map_err(Error::from);
        self.session = result.is_ok().then_some(session);
        // One that failed is not waiting, but may have ended the transaction.
        let is_shared = self.handlers > self.first;
        if result.is_err() && is_shared {
            self.alone = 1024;
        }
        let blame = if is_shared {
            CommitError::Shared
        } else {
            CommitError::Failed
        };
        for handler in waiting {
            let _ = handler.send(result.clone().map_err(blame));
        }
    }

    /// Says whether `sql` gave a row. After a failure nothing of the transaction can be trusted.
    async fn run(&mut self, sql: String, bound: Option<&Table<'_>>) -> Result<bool, Error> {
        let session = self.session.as_mut().ok_or_else(undone)?;
        let result = session.run(sql, bound, Mode::Write).await;
        if result.is_err() {
            (self.session, self.began, self.alone) =
                (None, None, self.alone.max(self.waiting.len()));
            self.pending.clear();
            self.waiting.clear();
        }
        Ok(!result?.is_empty())
    }
}

fn undone() -> Error {
    Error::database("the transaction was undone by the failure of another that shared it")
}

/// A handler's turn at the connection.
#[derive(Debug)]
pub struct Open(OwnedMutexGuard<Batch>);

#[async_trait]
impl Transactions for Sqlite {
    type Connection = SqliteConnection;
    type Open = Open;

    async fn qualifier(self: Arc<Self>) -> Result<String, Error> {
        Ok(String::new())
    }

    async fn begin(self: Arc<Self>, first: Option<String>) -> Result<(Open, bool), Error> {
        let mut open = Open(Arc::clone(&self.batch).lock_owned().await);
        let batch = &mut *open.0;
        if batch.alone > 0
            || batch
                .began
                .is_some_and(|began| began.elapsed() > BATCH_TIME)
        {
            batch.alone = batch.alone.saturating_sub(1);
            batch.commit().await;
        }
        if batch.began.is_none() {
            batch.may_commit.store(false, SeqCst);
            let may_commit = Arc::clone(&batch.may_commit);
            let begin = on_background(begin(self, batch.session.take(), may_commit));
            let locked =
                |_| Error::database(format!("the file stayed locked for {LOCK_PATIENCE:?}"));
            batch.session = Some(
                tokio::time::timeout(LOCK_PATIENCE, begin)
                    .await
                    .map_err(locked)??,
            );
            (batch.began, batch.first) = (Some(Instant::now()), batch.handlers + 1);
        }
        batch.handlers += 1;
        let name = format!("event_{}", batch.handlers);
        let pending = std::mem::replace(
            &mut batch.pending,
            format!("ROLLBACK TO {name}; RELEASE {name};"),
        );
        let first = first.unwrap_or_default();
        let gave_a_row = batch
            .run(
                format!("{pending} SAVEPOINT {name}; {first}; SAVEPOINT handler"),
                None,
            )
            .await?;
        Ok((open, gave_a_row))
    }

    async fn commit(mut open: Open, finish: Option<Finish<'_>>) -> Result<(), CommitError> {
        let batch = &mut *open.0;
        // The release fails if something that the handler did has ended the transaction.
        let ended = match finish {
            None => batch.run("RELEASE handler; SELECT 1".into(), None).await,
            // With parameters it is compiled only once.
            Some(finish) => {
                let sql = format!(
                    "RELEASE handler; UPDATE limbo_verify_inbox SET {}, attempts = attempts + 1
                     WHERE number = ? AND version = ? AND state = 'queued'
                       AND NOT EXISTS (SELECT 1 FROM limbo_verify_effects WHERE key = ?) RETURNING 1",
                    finish.endpoint.finish()
                );
                let int = |value: u64| Column::Ints(vec![Some(value.cast_signed())]);
                let values = Table(vec![
                    ("number", int(finish.ticket.number)),
                    ("version", int(finish.ticket.version)),
                    ("effect", Column::Bytes(vec![Some(&finish.effect)])),
                ]);
                batch.run(sql, Some(&values)).await
            }
        };
        let explain = |error: Error| match error.to_string().contains("no such savepoint") {
            true => Error::database("the handler went on after its transaction was rolled back"),
            false => error,
        };
        if !ended.map_err(explain).map_err(CommitError::Failed)? {
            return Err(CommitError::Superseded);
        }
        batch.pending = format!("RELEASE event_{};", batch.handlers);
        let (handler, committed) = oneshot::channel();
        batch.waiting.push(handler);
        drop(open);
        committed
            .await
            .unwrap_or_else(|_| Err(CommitError::Shared(undone())))
    }
}

async fn begin(
    database: Arc<Sqlite>,
    session: Option<Session>,
    may_commit: Arc<AtomicBool>,
) -> Result<Session, Error> {
    let mut session = match session {
        Some(session) => session,
        None => {
            let mut session = database.session().await?;
            let handle = session.connection.lock_handle().await;
            (handle.map_err(Fault::from)?).set_commit_hook(move || may_commit.load(SeqCst));
            session
        }
    };
    session.run(String::new(), None, Mode::Write).await?;
    if !session.connection.is_in_transaction() {
        // This tells sqlx of the transaction, so that a `begin` in a handler nests. We end it.
        let transaction = session.connection.begin_with("SAVEPOINT batch").await;
        std::mem::forget(transaction.map_err(Fault::from)?);
    }
    Ok(session)
}

impl Deref for Open {
    type Target = SqliteConnection;

    fn deref(&self) -> &SqliteConnection {
        &self
            .0
            .session
            .as_ref()
            .expect("there until the commit")
            .connection
    }
}

impl DerefMut for Open {
    fn deref_mut(&mut self) -> &mut SqliteConnection {
        &mut self
            .0
            .session
            .as_mut()
            .expect("there until the commit")
            .connection
    }
}

/// The commit queues behind the handlers that are waiting by now, however this one ended.
impl Drop for Open {
    fn drop(&mut self) {
        if !std::mem::replace(&mut self.0.has_committer, true) {
            let batch = Arc::clone(OwnedMutexGuard::mutex(&self.0));
            limbo_verify::backend::spawn(async move {
                let mut batch = batch.lock().await;
                batch.has_committer = false;
                batch.commit().await;
            });
        }
    }
}
