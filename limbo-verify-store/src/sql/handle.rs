//! The one handle for a database.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use limbo_verify::backend::Group;
use limbo_verify::inbox::WorkerBuilder;
use limbo_verify::receiver::{
    Builder, Claim, EventKey, Inbox, Put, Store, StoreError, Token, async_trait,
};
use limbo_verify::{Provider, RawEvent};
use tokio::sync::OnceCell;

use super::ids::{Action, IdRequest};
use super::transaction::Tables;
use super::{Database, Transactions};
use crate::driver::{StoredKey, millis};
use crate::{Error, SqlInbox};

/// One endpoint in one SQL database: its inbox, its ids and its transactions. Clones share them.
/// Use it as `PostgresStore` or `SqliteStore`.
///
/// It gives receivers and workers, and [`drain`](SqlInbox::drain) stops them all. It is also the
/// [`Store`] of a [`Receiver`](limbo_verify::Receiver) that handles events during the request.
/// Everything that needs no transaction is a method of the [`SqlInbox`] that it dereferences to.
///
/// It opens connections of its own, with the pool's settings and outside its limit, so that busy
/// handlers hold up neither deliveries nor leases.
pub struct SqlStore<D, S = ()> {
    inbox: SqlInbox,
    pub(super) database: Arc<D>,
    pub(super) tables: Arc<OnceCell<Tables>>,
    state: S,
}

impl<D> SqlStore<D> {
    pub(crate) fn on(database: D, name: &str) -> Self
    where
        D: Database,
    {
        let database = Arc::new(database);
        Self {
            inbox: SqlInbox::on(database.clone(), name),
            database,
            tables: Arc::default(),
            state: (),
        }
    }
}

impl<D: Transactions, S> SqlStore<D, S> {
    /// A handle whose workers give a clone of `state` to each handler that asks for one.
    pub fn with_state<T>(&self, state: T) -> SqlStore<D, T> {
        SqlStore {
            inbox: self.inbox.clone(),
            database: Arc::clone(&self.database),
            tables: Arc::clone(&self.tables),
            state,
        }
    }

    /// As [`SqlInbox::keep_bodies`].
    #[must_use]
    pub fn keep_bodies(mut self, time: Duration) -> Self {
        self.inbox = self.inbox.keep_bodies(time);
        self
    }

    /// As [`SqlInbox::receive`], with this handle's state, and transactions.
    pub fn receive<P: Provider>(
        &self,
        receiver: impl Into<Builder<P>>,
    ) -> WorkerBuilder<P, SqlStore<D>, S, Builder<P>>
    where
        S: Clone,
    {
        self.worker().receive(receiver)
    }

    /// As [`SqlInbox::worker`], with this handle's state, and transactions.
    pub fn worker<P: Provider>(&self) -> WorkerBuilder<P, SqlStore<D>, S>
    where
        S: Clone,
    {
        WorkerBuilder::new(self.with_state(())).state(self.state.clone())
    }

    /// The same endpoint, as a type that does not name the database.
    pub fn inbox(&self) -> &SqlInbox {
        &self.inbox
    }

    async fn ask(
        &self,
        action: Action,
        key: EventKey<'_>,
        token: Option<Token>,
        span: Duration,
    ) -> Result<Claim, Error> {
        let event = StoredKey::new(&self.endpoint().name, key);
        let request = IdRequest {
            action,
            key: event.digest(),
            queue: self.endpoint().queue(key.provider),
            event,
            token: token.map(|token| token.get().cast_signed()),
            millis: millis(span).max(1),
        };
        self.inbox.ids().ask(request).await
    }
}

impl<D, S> Deref for SqlStore<D, S> {
    type Target = SqlInbox;

    fn deref(&self) -> &SqlInbox {
        &self.inbox
    }
}

impl<D: Transactions, S: Clone> Clone for SqlStore<D, S> {
    fn clone(&self) -> Self {
        self.with_state(self.state.clone())
    }
}

impl<D, S> fmt::Debug for SqlStore<D, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqlStore")
            .field(&self.endpoint().name)
            .finish()
    }
}

#[async_trait]
impl<D: Transactions, S: Send + Sync + 'static> Store for SqlStore<D, S> {
    async fn prepare(&self) -> Result<(), StoreError> {
        self.inbox.prepare_tables().await?;
        Ok(())
    }

    fn group(&self) -> Option<&Group> {
        self.inbox.group()
    }

    async fn claim(
        &self,
        key: EventKey<'_>,
        token: Token,
        lease: Duration,
    ) -> Result<Claim, StoreError> {
        Ok(self.ask(Action::Claim, key, Some(token), lease).await?)
    }

    async fn renew(
        &self,
        key: EventKey<'_>,
        token: Token,
        lease: Duration,
    ) -> Result<bool, StoreError> {
        Ok(self.ask(Action::Renew, key, Some(token), lease).await? == Claim::Acquired)
    }

    async fn complete(&self, key: EventKey<'_>, retention: Duration) -> Result<(), StoreError> {
        self.ask(Action::Complete, key, None, retention).await?;
        Ok(())
    }

    async fn release(&self, key: EventKey<'_>, token: Token) -> Result<(), StoreError> {
        self.ask(Action::Release, key, Some(token), Duration::ZERO)
            .await?;
        Ok(())
    }
}

#[async_trait]
impl<D: Transactions, S: Send + Sync + 'static> Inbox for SqlStore<D, S> {
    async fn prepare(&self) -> Result<(), StoreError> {
        self.inbox.prepare().await
    }

    async fn expect(&self, provider: &'static str) -> Result<(), StoreError> {
        self.inbox.expect(provider).await
    }

    fn group(&self) -> Option<&Group> {
        self.inbox.group()
    }

    async fn put(&self, event: &RawEvent, retention: Duration) -> Result<Put, StoreError> {
        self.inbox.put(event, retention).await
    }
}
