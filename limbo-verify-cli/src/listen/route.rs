//! One provider's route, with or without an inbox.

use std::sync::Arc;
use std::time::Duration;

use axum::routing::{MethodRouter, post};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use limbo_verify::receiver::Builder;
use limbo_verify::{MemoryStore, Provider, Refusal};
use limbo_verify_axum::{Answer, Webhook};
use limbo_verify_store::{AnyStore, SqlInbox};

use super::handler::Handler;
use crate::failure::Failure;
use crate::store::unusable;

/// Short of the vendors' 10 s, so that they hear the 503.
const SLOT_WAIT: Duration = Duration::from_secs(8);

pub(super) enum Keeper {
    Memory,
    Ids(AnyStore),
    Inbox(SqlInbox),
}

pub(super) struct Route {
    pub(super) service: MethodRouter,
    /// Does nothing until it is awaited.
    pub(super) drain: BoxFuture<'static, ()>,
}

pub(super) async fn start<P: Provider>(
    builder: Builder<P>,
    keeper: &Keeper,
    handler: Arc<Handler>,
) -> Result<Route, Failure> {
    // The handler keeps its own time limit, which this one must not pre-empt.
    let builder = builder.handler_timeout(handler.limit.saturating_mul(2));
    let receiver = match keeper {
        Keeper::Memory => builder.start(MemoryStore::new()).await?,
        Keeper::Ids(store) => builder.start(store.clone()).await?,
        Keeper::Inbox(inbox) => return start_inbox(builder, inbox, handler).await,
    };
    let service = post(move |webhook| answer::<P>(webhook, handler));
    Ok(Route {
        service: service.with_state(receiver.clone()),
        drain: async move { receiver.drain().await }.boxed(),
    })
}

/// Waits for a slot before the claim, so a burst that outruns the programs is sent back to the
/// vendor instead of piling up here.
async fn answer<P: Provider>(webhook: Webhook<P>, handler: Arc<Handler>) -> Answer {
    match tokio::time::timeout(SLOT_WAIT, handler.slot()).await {
        Ok(slot) => webhook.once(|event| slot.handle(event)).await,
        Err(_) => {
            let error = "all --jobs are busy: allow more, or use --inbox";
            let id = webhook.raw().id.as_str();
            tracing::warn!(
                provider = P::NAME,
                id,
                outcome = "unavailable",
                error,
                "delivery"
            );
            Answer(Refusal::Unavailable(error.into()).into())
        }
    }
}

async fn start_inbox<P: Provider>(
    builder: Builder<P>,
    inbox: &SqlInbox,
    handler: Arc<Handler>,
) -> Result<Route, Failure> {
    let receiver = builder.start_inbox(inbox.clone()).await?;
    let worker = (inbox.worker::<P>())
        .concurrency(handler.jobs)
        .handler_timeout(Duration::MAX)
        .start(move |event| Arc::clone(&handler).slot().then(|slot| slot.handle(event)));
    let worker = worker.await.map_err(unusable)?;
    Ok(Route {
        service: limbo_verify_axum::inbox(receiver.clone()),
        drain: Box::pin(async move {
            tokio::join!(receiver.drain(), worker.drain());
        }),
    })
}
