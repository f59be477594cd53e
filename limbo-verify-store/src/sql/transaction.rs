//! Handlers in transactions: `once_in_tx`, and a worker's `in_tx`.

use std::ops::DerefMut;
use std::sync::Arc;

use limbo_verify::backend::{
    Attempted, Consumer, Handling, InTx, Queue, Subscription, Ticket, Transactional,
};
use limbo_verify::inbox::Verdict;
use limbo_verify::receiver::{EventKey, async_trait};
use limbo_verify::{Event, Provider, RawEvent};

use super::{SqlStore, on_background};
use crate::driver::{StoredKey, millis};
use crate::inbox::Endpoint;
use crate::{Error, TxError};

/// A database that can lend a handler a transaction.
#[async_trait]
pub trait Transactions: Send + Sync + 'static {
    /// What the handler writes through.
    type Connection: Send + 'static;
    /// Dropping it rolls back.
    type Open: DerefMut<Target = Self::Connection> + Send;

    /// What our tables' names follow in a handler's transaction. Fails if those cannot work.
    async fn qualifier(self: Arc<Self>) -> Result<String, Error>;

    /// Begins, with a `first` statement if there is one. Says whether that gave a row.
    async fn begin(self: Arc<Self>, first: Option<String>) -> Result<(Self::Open, bool), Error>;

    /// Commits durably, unless there is an event to `finish` and it has changed.
    async fn commit(open: Self::Open, finish: Option<Finish<'_>>) -> Result<(), CommitError>;
}

/// An event to finish in its handler's transaction.
#[expect(missing_debug_implementations, reason = "no user can name it")]
pub struct Finish<'a> {
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) ticket: Ticket,
    /// It is not finished if `once_in_tx` has left a record with this key.
    pub(crate) effect: Vec<u8>,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub(crate) qualifier: &'a str,
}

#[derive(Debug)]
pub enum CommitError {
    /// The event has changed since it was taken.
    Superseded,
    Failed(Error),
    /// It shared its commit with other handlers, and one of them may be why it failed.
    #[cfg_attr(not(feature = "sqlite"), allow(dead_code))]
    Shared(Error),
}

impl<D: Transactions, S> SqlStore<D, S> {
    /// Runs `handler` in a transaction that also records the event, so that its writes happen
    /// exactly once. If the event is already recorded, it succeeds without running `handler`.
    ///
    /// Use it under a [`Receiver`](limbo_verify::Receiver), or for part of a worker's handler. For
    /// all of one, [`in_tx`](limbo_verify::inbox::WorkerBuilder::in_tx) is simpler and faster.
    /// A second call in one run of a handler is an error, unless the first was rolled back.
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
    ) -> impl Future<Output = Result<(), TxError<E>>> + use<D, S, P, H, E>
    where
        P: Provider,
        H: AsyncFnOnce(Event<P>, &mut D::Connection) -> Result<(), E>,
    {
        let store = self.with_state(());
        async move {
            let run = Handling::of(&event).cloned();
            let retention = run.as_ref().map_or(P::RETENTION, |run| run.retention());
            let run = run.unwrap_or_default();
            let mut turn = store.turn(&run).await?;

            let sql = store.endpoint().sql;
            let (key, text) = store.effect(event.event_key(), event.replay());
            // A record can be visible although its commit never reached a synchronous standby. A
            // conflict locks it, and that makes our commit wait before we vouch for a repeat.
            let record = format!(
                "INSERT INTO {}limbo_verify_effects (key, event, expires_at) VALUES ({}, {}, {})
                 ON CONFLICT (key) DO UPDATE SET event = excluded.event WHERE false RETURNING 1",
                turn.tables.qualifier,
                sql.bytes(key),
                sql.bytes(text.as_bytes()),
                sql.after(millis(retention)),
            );
            let (mut tx, is_new) = store.begin(&run, Some(record)).await?;
            if is_new {
                handler(event, &mut tx).await.map_err(TxError::Handler)?;
            } else {
                let (provider, id) = (P::NAME, event.id.as_str());
                tracing::info!(
                    provider,
                    id,
                    "once_in_tx has committed before, and is skipped"
                );
            }
            run.wait_for(D::commit(tx, None))
                .await
                .map_err(|error| blame(error, &run))?;
            turn.has_committed = true;
            Ok(())
        }
    }

    pub(super) async fn tables(&self) -> Result<&Tables, Error> {
        let find = async {
            let place = self.inbox().prepare_tables().await?;
            let qualifier = on_background(Arc::clone(&self.database).qualifier()).await?;
            let identity = format!("{place} {}", self.endpoint().name).into();
            Ok(Tables {
                qualifier,
                identity,
            })
        };
        self.tables.get_or_try_init(|| find).await
    }

    async fn turn<'a>(&'a self, run: &'a Handling) -> Result<Turn<'a>, Error> {
        let tables = run
            .wait_for(self.tables())
            .await
            .inspect_err(|_| run.excuse())?;
        if !run.begin_transaction(&tables.identity) {
            return Err(Error::Setup(
                "this handler already has a transaction for the event under this name, and a \
                 second would be skipped: do both steps in one, or give the second a store with \
                 another name"
                    .into(),
            ));
        }
        Ok(Turn {
            run,
            tables,
            has_committed: false,
        })
    }

    async fn begin(&self, run: &Handling, first: Option<String>) -> Result<(D::Open, bool), Error> {
        let begin = run.wait_for(Arc::clone(&self.database).begin(first));
        begin.await.inspect_err(|_| run.excuse())
    }

    /// The key of the event's effect. That of a replay is followed by its number.
    fn effect(&self, key: EventKey<'_>, replay: u32) -> (Vec<u8>, StoredKey) {
        let text = StoredKey::new(&self.endpoint().name, key);
        let suffix = if replay == 0 {
            String::new()
        } else {
            replay.to_string()
        };
        ([&text.digest(), suffix.as_bytes()].concat(), text)
    }
}

/// Where a handler's transaction finds our tables.
pub(super) struct Tables {
    qualifier: String,
    identity: Arc<str>,
}

/// The one transaction that a run of a handler may have under a name.
struct Turn<'a> {
    run: &'a Handling,
    tables: &'a Tables,
    has_committed: bool,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if !self.has_committed {
            self.run.undo_transaction(&self.tables.identity);
        }
    }
}

fn blame(error: CommitError, run: &Handling) -> Error {
    match error {
        CommitError::Superseded => Error::database("the event was changed by another"),
        CommitError::Failed(error) => error,
        CommitError::Shared(error) => {
            run.excuse();
            error
        }
    }
}

#[async_trait]
impl<D: Transactions> Queue for SqlStore<D> {
    type Error = Error;

    async fn consumer(&self, worker: Subscription) -> Result<Box<dyn Consumer>, Error> {
        if worker.is_transactional {
            self.tables().await?;
        }
        self.inbox().consumer(worker).await
    }
}

#[async_trait]
impl<D: Transactions> Transactional for SqlStore<D> {
    type Connection = D::Connection;

    async fn finish_in_tx(
        &self,
        event: &RawEvent,
        ticket: Ticket,
        run: &Arc<Handling>,
        handler: InTx<D::Connection>,
    ) -> Attempted {
        let attempt = async {
            let turn = self.turn(run).await?;
            let (mut tx, _) = self.begin(run, None).await?;
            match handler(&mut tx).await {
                Attempted::Verdict(Verdict::Done) => {}
                unfinished => return Ok(unfinished),
            }
            let finish = Finish {
                endpoint: self.endpoint(),
                ticket,
                effect: self.effect(event.event_key(), ticket.replay).0,
                qualifier: &turn.tables.qualifier,
            };
            match run.wait_for(D::commit(tx, Some(finish))).await {
                Ok(()) => Ok(Attempted::Committed),
                Err(CommitError::Superseded) => Ok(Attempted::Interrupted),
                Err(error) => Err(blame(error, run)),
            }
        };
        let failed = |error: Error| Attempted::Failed(TxError::<Error>::Store(error).to_string());
        attempt.await.unwrap_or_else(failed)
    }
}
