//! One provider's route, with or without an inbox.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use axum::routing::{MethodRouter, post};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use limbo_verify::backend::Group;
use limbo_verify::receiver::{Builder, Inbox, Put, Store, StoreError, async_trait};
use limbo_verify::{MemoryStore, Provider, RawEvent};
use limbo_verify_store::{AnyStore, SqlInbox};

use super::handler::Handler;
use super::health::{Check, check};
use super::jobs::Jobs;
use crate::failure::Failure;
use crate::store::unusable;

pub(super) enum Keeper {
    Memory,
    Ids(AnyStore),
    Inbox(SqlInbox),
}

pub(super) struct Route {
    pub(super) service: MethodRouter,
    pub(super) is_healthy: Check,
    /// Does nothing until it is awaited.
    pub(super) drain: BoxFuture<'static, ()>,
}

pub(super) async fn start<P: Provider>(
    builder: Builder<P>,
    keeper: &Keeper,
    handler: Arc<Handler>,
) -> Result<Route, Failure> {
    match keeper {
        Keeper::Memory => with_ids(builder, MemoryStore::new(), handler).await,
        Keeper::Ids(store) => with_ids(builder, store.clone(), handler).await,
        Keeper::Inbox(inbox) => with_inbox(builder, inbox, handler).await,
    }
}

async fn with_ids<P: Provider>(
    builder: Builder<P>,
    store: impl Store + Clone,
    handler: Arc<Handler>,
) -> Result<Route, Failure> {
    // The handler keeps its own time limit, which this one must not pre-empt.
    let builder = builder.handler_timeout(handler.limit + Duration::from_secs(60));
    let receiver = builder.start(store.clone()).await?;
    let jobs = Arc::new(Jobs::new(handler, store));
    let service = post(move |webhook| jobs.answer::<P>(webhook));
    Ok(Route {
        service: service.with_state(receiver.clone()),
        is_healthy: check(receiver.clone(), |receiver| async move {
            receiver.is_healthy().await
        }),
        drain: async move { receiver.drain().await }.boxed(),
    })
}

async fn with_inbox<P: Provider>(
    builder: Builder<P>,
    inbox: &SqlInbox,
    handler: Arc<Handler>,
) -> Result<Route, Failure> {
    let receiver = if handler.work.is_some() {
        let receiver = builder.start_inbox(inbox.clone()).await?;
        let worker = (inbox.worker::<P>())
            .concurrency(handler.jobs)
            .handler_timeout(Duration::MAX)
            .start_raw(move |event| {
                let handler = Arc::clone(&handler);
                async move { handler.attempt::<P>(&event).await }
            });
        // The inbox drains it.
        let _ = worker.await.map_err(unusable)?;
        receiver
    } else {
        let watched = Watched::<P>(inbox.clone(), handler, PhantomData);
        builder.start_inbox(watched).await?
    };
    let inbox = inbox.clone();
    Ok(Route {
        service: limbo_verify_axum::inbox(receiver),
        is_healthy: check(
            inbox.clone(),
            |inbox| async move { inbox.is_healthy().await },
        ),
        drain: async move { inbox.drain().await }.boxed(),
    })
}

/// Prints each event as it is stored, and leaves it for whoever works the inbox.
struct Watched<P>(SqlInbox, Arc<Handler>, PhantomData<P>);

#[async_trait]
impl<P: Provider> Inbox for Watched<P> {
    async fn prepare(&self) -> Result<(), StoreError> {
        self.0.prepare().await
    }

    async fn expect(&self, provider: &'static str) -> Result<(), StoreError> {
        self.0.expect(provider).await
    }

    fn group(&self) -> Option<&Group> {
        self.0.group()
    }

    async fn put(&self, event: &RawEvent, retention: Duration) -> Result<Put, StoreError> {
        let put = self.0.put(event, retention).await?;
        if put == Put::Stored {
            self.1.print::<P>(event).await;
        }
        Ok(put)
    }
}
